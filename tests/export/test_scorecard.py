"""The scorecard's points, its reported accuracy, and its files."""

import math
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from export_engines import run_query
from random_models import make_classifier, make_estimator_example, make_live_model, make_spec
from sklearn.metrics import roc_auc_score

from logitflow import AdditiveClassifier, LogitflowError
from logitflow.export.binning import Binning
from logitflow.export.effects import DenseEffect
from logitflow.export.numbers import NumberInput
from logitflow.model.features import Feature
from logitflow.stats.profile import summarize_distribution

UNSAFE_TEXTS = ["=1+1", "+cmd", "@sum(a)", "<script>alert(1)</script>", "{{ 7 * 7 }}", 'a,"b"']


@pytest.fixture(scope="module")
def loans():
    rng, row_count = np.random.default_rng(0), 3000
    income, age = rng.lognormal(10, 0.5, row_count), rng.integers(18, 80, row_count)
    home, months = rng.choice(["own", "rent"], row_count), rng.integers(0, 24, row_count) * 1.0
    months[rng.random(row_count) < 0.2], months[:200] = -7, np.nan
    logits = -2 * np.log(income / 15_000) + (home == "rent") * (50 - age) / 15 + (months == -7)
    y = rng.random(row_count) < 1 / (1 + np.exp(-logits))
    X = pd.DataFrame({"income": income, "age": age, "home": home, "months": months})
    X["debt"] = income * rng.lognormal(0, 0.1, row_count)
    options = {"special_values": {"months": [-7]}, "monotonic_cst": {"income": -1}}
    return AdditiveClassifier(pairs=[("age", "home")], **options).fit(X, y), X, y


def add_points(points, frame):
    """Apply the table of points as its reader would."""

    def mask_rows(line, prefix):
        name, kind = line[f"{prefix}feature"], line[f"{prefix}kind"]
        if pd.isna(name):
            return np.ones(len(frame), dtype=bool)
        values, lower, upper = frame[name], line[f"{prefix}lower"], line[f"{prefix}upper"]
        if kind == "interval":
            codes = points.query("feature == @name and kind == 'special'")["lower"]
            return ~((values < lower) | (values >= upper) | values.isin(codes) | values.isna())
        if kind == "missing":
            return values.isna()
        return values == (lower if kind == "special" else line[f"{prefix}bin"])

    lines = points.dropna(subset="points").to_dict("records")
    return sum(
        line["points"] * (mask_rows(line, "") & mask_rows(line, "second_")) for line in lines
    )


def test_csv_alone_gives_the_reported_auc_and_largest_error(loans):
    classifier, X, y = loans
    scorecard = classifier.export_scorecard(X, y)
    scorecard.save("card.csv")
    sections = dict(list(pd.read_csv("card.csv").groupby("section")))
    assert (sections["points"]["points"].dropna() % 1 == 0).all()
    totals = add_points(sections["points"], X)
    assert totals.tolist() == scorecard.score(X)["total"].tolist()
    probabilities = totals.map(sections["probabilities"].set_index("total")["probability"])
    expected, accuracy = classifier.predict_proba(X)[:, 1], scorecard.accuracy
    assert accuracy.max_error == pytest.approx(np.abs(probabilities - expected).max())
    assert accuracy.scorecard_auc == pytest.approx(roc_auc_score(y, -totals))
    assert accuracy.model_auc == pytest.approx(roc_auc_score(y, expected))
    assert accuracy.model_auc - accuracy.scorecard_auc < 0.01 and accuracy.mean_error < 0.03


def test_sql_gives_the_totals_of_the_table_of_points(loans, dialect, postgres_url):
    classifier, X, _ = loans
    scorecard = classifier.export_scorecard()
    cuts = scorecard.points.query("feature == 'income'")["upper"].dropna().to_numpy()
    cases = X[150:350].assign(income=np.r_[np.nan, cuts, X["income"][: 199 - len(cuts)]])
    result = run_query(dialect, scorecard.export_sql("cases", dialect), cases, postgres_url)
    expected = add_points(scorecard.points, cases).where(cases["income"].notna())
    assert result.column_names[-1] == "total_points"
    np.testing.assert_array_equal(result.probabilities, expected)


def test_sql_joins_the_points_of_a_high_cardinality_category():
    levels = tuple(f"shop {index}" for index in range(600))
    features = [Feature("shop", "category", levels, is_high_cardinality=True)]
    classifier = make_classifier(np.random.default_rng(0), features, np.c_[:600.0])
    scorecard, cases = classifier.export_scorecard(), pd.DataFrame({"shop": levels})
    totals = run_query("sqlite", scorecard.export_sql(), cases).probabilities
    assert totals.tolist() == scorecard.score(cases)["total"].tolist()


def test_step_between_close_knots_gets_one_cut():
    distribution = summarize_distribution(np.linspace(0, 40_000, 1001))
    knots = np.array([0, 30_000, 35_000, 35_400, 40_000.0])
    effect = DenseEffect((0,), [knots], np.array([0, 0, 0, 2, 2, 0.0]))
    input_ = NumberInput.from_feature(Feature("amount"), False, False)
    [cut] = Binning.from_effects(input_, distribution, [(effect, 0)], 10, 0.01).cuts
    assert 35_000 < cut <= 35_400


def test_label_and_unit_are_shown_beside_the_column_name():
    rng = np.random.default_rng(0)
    spec = make_spec({"dti": {"label": "Debt <ratio>", "unit": "%"}, "age": {}})
    scorecard = make_live_model(rng, spec, rng.normal(size=(60, 2))).export_scorecard()
    labels = scorecard.points.groupby("feature")["label"].first()
    assert labels.dropna().to_dict() == {"dti": "Debt <ratio> (%)"}
    assert "Debt &lt;ratio&gt; (%) <small>dti</small>" in scorecard._repr_html_()


def test_odds_are_the_base_odds_at_the_base_score_and_double_as_asked(loans):
    scorecard = loans[0].export_scorecard(base_score=500, base_odds=4, points_to_double_odds=40)
    probabilities = scorecard.probabilities.set_index("total")["probability"]
    assert probabilities[[460, 500, 540]].tolist() == pytest.approx([1 / 3, 1 / 5, 1 / 9])


def test_monotonic_feature_has_monotonic_points_in_at_most_max_bin_count_bins(loans):
    points = loans[0].export_scorecard(max_bin_count=6).points
    income_points = points.query("feature == 'income' and kind == 'interval'")["points"]
    assert len(income_points) == 6 and income_points.is_monotonic_increasing


def test_simulated_rows_give_about_the_auc_of_the_real_ones(loans):
    classifier, X, y = loans
    accuracy = classifier.export_scorecard().accuracy
    assert accuracy.is_simulated and not accuracy.has_labels
    expected = roc_auc_score(y, classifier.decision_function(X))
    assert accuracy.model_auc == pytest.approx(expected, abs=0.03)


def test_imputed_blank_and_new_level_have_no_score(loans):
    classifier, X, _ = loans
    cases = X[:3].assign(income=[np.nan, 1e4, 1e4], home=["own", "boat", "own"])
    scorecard = classifier.export_scorecard()
    assert scorecard.score(cases)["total"].isna().tolist() == [True, True, False]
    assert (
        scorecard.points.query("feature == 'income' and kind == 'missing'")["points"].isna().all()
    )


@pytest.mark.parametrize(("adverse", "sign"), [("event", -1), ("non-event", 1)])
def test_points_of_levels_are_the_scaled_logit_and_favor_the_other_class(adverse, sign):
    rng, levels = np.random.default_rng(0), ["a", "b", "c"]
    target = {"column": "y", "event": "1", "non_event": "0", "adverse": adverse}
    spec = make_spec({"arm": {"kind": "category", "levels": levels}}, target=target)
    model = make_live_model(rng, spec, rng.integers(3, size=(60, 1)) * 1.0)
    frame = pd.DataFrame({"arm": levels})
    expected = 600 + 20 * (sign * model.explain(frame).sum(axis=1) - math.log(50)) / math.log(2)
    assert (model.export_scorecard().score(frame)["total"] - expected).abs().max() <= 1


def test_names_and_levels_stay_text_in_each_file():
    rng = np.random.default_rng(0)
    features = [Feature(name, "category", tuple(UNSAFE_TEXTS)) for name in UNSAFE_TEXTS[:4]]
    classifier = make_classifier(rng, features, rng.integers(6, size=(100, 4)) * 1.0)
    classifier.classes_ = np.array(["no", UNSAFE_TEXTS[3]])
    scorecard = classifier.export_scorecard()
    for name in ("card.csv", "card.xlsx", "card.html"):
        scorecard.save(name)

    texts = pd.read_csv("card.csv", dtype=str).stack().dropna()
    assert "'=1+1" in set(texts) and not texts.str.match(r"[=+@]|-\D").any()
    cells = [c for sheet in openpyxl.load_workbook("card.xlsx") for row in sheet for c in row]
    assert {c.value for c in cells if c.data_type == "s"} >= set(UNSAFE_TEXTS)
    assert not any(cell.data_type == "f" for cell in cells)
    parser, tags, page_texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), page_texts.append
    parser.feed(Path("card.html").read_text())
    assert "script" not in tags and set(page_texts) >= set(UNSAFE_TEXTS)


def test_pair_with_a_high_cardinality_category_is_refused():
    with pytest.raises(LogitflowError, match="cannot be exported as a scorecard: the pair of"):
        make_estimator_example(0)[0].export_scorecard()


@pytest.mark.parametrize(
    "options",
    [
        {"base_odds": 0},
        {"points_to_double_odds": -20},
        {"base_score": math.nan},
        {"max_bin_count": 1},
    ],
)
def test_invalid_parameter_is_named(loans, options):
    with pytest.raises(LogitflowError, match=f"{next(iter(options))} must be"):
        loans[0].export_scorecard(**options)
