"""The additive model through the pipeline: spec keys, model.json, the report and `compare`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from simulation import (
    FEATURE_NAMES,
    compute_curved_logits,
    compute_interaction_logits,
    compute_linear_logits,
    get_pairs,
    simulate_frame,
)
from support import (
    evaluate_dataset,
    invoke_command,
    load_data,
    make_numeric_spec,
    read_published_json,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.errors import DataError
from logitflow.evaluation.cross_validation import Experiment, cross_validate_newton, fit_rows
from logitflow.evaluation.summary import build_served_model
from logitflow.model.fit import FitConfig
from logitflow.store.model_file import encode_model
from logitflow.store.serialization import format_json


def write_numeric_dataset(frame, spec_header=""):
    return write_dataset(Path(), frame, spec_header, make_numeric_spec(frame))


def fit_dataset(spec_path):
    data = load_data(spec_path)[0]
    return data, fit_rows(data, np.arange(len(data.outcome)), FitConfig())


def get_curve(model, name):
    """Return the only term of a feature that has no missing values."""
    [(curve, _)] = model.design.terms_by_group[FEATURE_NAMES.index(name),]
    return curve


@pytest.mark.statistical
def test_small_table_is_no_worse_than_a_linear_model():
    ratios = []
    for seed in range(12):
        metrics = evaluate_dataset(
            write_numeric_dataset(simulate_frame(100, compute_linear_logits, seed)), epochs=1
        ).metrics
        ratios.append(
            metrics["newton/additive"].log_loss.mean / metrics["newton/standardised"].log_loss.mean
        )
    assert np.mean(ratios) < 1.02


@pytest.mark.integration
def test_repeated_rows_of_a_group_are_not_memorized():
    patients = simulate_frame(250, compute_linear_logits).assign(patient=range(250))
    visits = patients.loc[patients.index.repeat(10)]
    jitter = np.random.default_rng(1).normal(0, 0.02, (2500, 5))
    visits = visits.assign(**(visits[FEATURE_NAMES] + jitter).round(3))
    spec = write_dataset(
        Path(), visits, 'group = "patient"', make_numeric_spec(visits.drop(columns="patient"))
    )
    evaluation = evaluate_dataset(spec, epochs=1)
    assert (
        evaluation.metrics["newton/additive"].log_loss.mean
        < 1.02 * evaluation.metrics["newton/standardised"].log_loss.mean
    )
    assert not get_pairs(evaluation.model)


@pytest.mark.statistical
@pytest.mark.parametrize("seed", range(5))
def test_random_labels_are_held(store, seed):
    assert (
        train_in_process(
            write_numeric_dataset(simulate_frame(600, lambda x: 0 * x["a"], seed)), store, epochs=1
        ).status
        == "held"
    )


def test_test_rows_affect_neither_knots_nor_smoothness_nor_pairs():
    frame = simulate_frame(1500, compute_interaction_logits)
    before = Experiment.from_data(load_data(write_numeric_dataset(frame))[0])
    frame.loc[before.plan.splits[3].test_indices, FEATURE_NAMES] *= -1.7
    first, second = (
        cross_validate_newton(e, slice(3, 4))[-1]
        for e in (before, Experiment.from_data(load_data(write_numeric_dataset(frame))[0]))
    )
    assert (first.method, first.model.coefficients.tolist()) == (
        "newton/additive",
        second.model.coefficients.tolist(),
    )


def test_shape_and_pairs_override_the_search():
    frame = simulate_frame(3000, compute_interaction_logits)

    def is_linear(model, name):
        curve = get_curve(model, name)
        return np.allclose(
            np.diff(np.diff(curve.knot_basis, axis=0) / np.diff(curve.knots)[:, None], axis=0), 0
        )

    model = fit_dataset(write_numeric_dataset(frame, 'shape = "linear"\npairs = []'))[1]
    assert (is_linear(model, "a"), get_pairs(model)) == (True, [])
    spec = make_numeric_spec(frame).replace("b = {}", 'b = { shape = "linear" }')
    model = fit_dataset(write_dataset(Path(), frame, 'pairs = [["a", "e"]]', spec))[1]
    assert (is_linear(model, "a"), is_linear(model, "b")) == (False, True)
    assert get_pairs(model) == [{"a", "e"}]
    with pytest.raises(DataError, match='"ee" is not a feature; did you mean "e"'):
        load_data(write_numeric_dataset(frame, 'pairs = [["a", "ee"]]'))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("spec_header", "served"),
    [
        ("", "newton/additive"),
        ("penalty = 3", "newton/standardised"),
        ('training.optimizer = "sga"', "sga/standardised"),
    ],
)
def test_numeric_penalty_or_another_optimizer_serves_a_linear_model(store, spec_header, served):
    assert (
        read_published_json(
            train_in_process(
                write_numeric_dataset(simulate_frame(300, compute_curved_logits), spec_header),
                store,
                epochs=20,
            )
        )["served"]
        == served
    )


@pytest.mark.integration
def test_predictions_follow_from_model_json_and_contributions_sum_to_the_logit(store):
    frame = simulate_frame(3000, compute_interaction_logits)
    stored = read_published_json(
        train_in_process(write_numeric_dataset(frame), store, epochs=1), "model.json"
    )
    new = simulate_frame(40, compute_interaction_logits, seed=1).assign(a=np.linspace(-9, 9, 40))

    def evaluate_basis(term):
        if term["kind"] == "pair":
            products = np.einsum(
                "ni,nj->nij", evaluate_basis(term["first"]), evaluate_basis(term["second"])
            )
            return products.reshape(len(new), -1)[:, term["picks"]] - term["centre"]
        return np.column_stack(
            [np.interp(new[term["column"]], term["knots"], t) for t in np.transpose(term["table"])]
        )

    x = np.column_stack([*map(evaluate_basis, stored["terms"]), np.ones(len(new))])
    logits = x @ [*stored["weights"], stored["intercept"]]
    variances = np.diag(x @ stored["covariance"] @ x.T)
    variances = variances + np.hstack([*map(evaluate_basis, stored["lack_of_fit"])]).sum(axis=1)
    margins = 1.959964 * np.sqrt(variances)
    model = logitflow.load("clinic", store)
    expected = expit(np.column_stack([logits, logits - margins, logits + margins]))
    np.testing.assert_allclose(model.predict(new).iloc[:, :3], expected, atol=1e-7)
    contributions = model.explain(new)
    np.testing.assert_allclose(contributions.sum(axis=1), logits, atol=1e-12)
    assert contributions["a"][0] == contributions["a"][5]  # flat beyond the training range


@pytest.mark.integration
def test_no_knot_reveals_a_row_and_a_rare_level_has_no_effect(store):
    frame = simulate_frame(300, compute_curved_logits).assign(
        a=lambda f: f["a"] + np.random.default_rng(0).random(300) / 1e3
    )
    frame["site"] = ["rare"] * 3 + ["x", "y", "z"] * 99
    frame.to_csv("cases.csv", index=False)
    spec = (
        make_numeric_spec(frame.drop(columns="site"))
        + 'site = { kind = "category", levels = ["x", "y", "z", "rare"] }'
    )
    train_in_process(write_dataset(Path(), frame, spec=spec), store, epochs=1)
    model = logitflow.load("clinic", store)
    knots = get_curve(model.model, "a").knots
    assert not np.isin(knots, frame["a"]).any()
    assert min((frame["a"] <= knots[1] + 0.1).sum(), (frame["a"] >= knots[-2] - 0.1).sum()) >= 5
    assert np.array_equal(knots[[0, -1]], knots[[0, -1]].round())
    assert model.explain(frame[:1])["site"][0] == 0


@pytest.mark.statistical
@pytest.mark.parametrize("seed", range(12))
def test_degenerate_features_give_a_finite_converged_fit(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(20, 400))
    frame = simulate_frame(row_count, lambda x: 9 * x["a"], seed).assign(
        b=rng.lognormal(0, 5, row_count) * 10.0 ** rng.integers(-60, 60),
        c=np.where(rng.random(row_count) < 0.9, np.nan, rng.integers(3, size=row_count)),
        d=1e9 + rng.integers(3, size=row_count) * (rng.random(row_count) < 0.1),
        e=np.where(np.arange(row_count) < seed, 1, 0),
    )
    data, fitted = fit_dataset(write_numeric_dataset(frame))
    model = build_served_model(data, fitted, "", 0.5)
    assert fitted.fit_result.converged
    assert np.isfinite([*model.compute_logits(data.values), *model.covariance.flat]).all()
    document = encode_model(model)
    assert b"null" not in format_json([document["terms"], document["moments"]])


@pytest.mark.integration
def test_report_plots_curves_and_pairs_and_states_their_gain(store):
    result = train_in_process(
        write_numeric_dataset(simulate_frame(3000, compute_interaction_logits)),
        store,
        report=True,
        epochs=1,
    )
    text, losses = (
        (Path(result.path) / "report.md").read_text(),
        read_published_json(result)["models"],
    )
    additive_loss, linear_loss = (
        losses[f"newton/{kind}"]["log_loss"]["mean"] for kind in ("additive", "standardised")
    )
    assert f"1 pair gained {1 - additive_loss / linear_loss:.0%} over the linear model" in text
    assert all(
        (Path(result.path) / "plots" / f"{name}.png").exists() for name in ("curves", "pairs")
    )
    assert (
        "Odds ratio"
        in invoke_command(
            "compare", "clinic", "--old", result.version, "--new", result.version
        ).stdout
    )


@pytest.mark.integration
def test_rows_of_one_group_determine_no_knot_or_edge():
    patients = simulate_frame(120, compute_linear_logits).assign(
        patient=range(120), a=lambda f: f["a"].mask(f.index == 0, 9.873)
    )
    visits = patients.loc[patients.index.repeat(12)].assign(e=np.random.default_rng(0).random(1440))
    spec = write_dataset(
        Path(), visits, 'group = "patient"', make_numeric_spec(visits.drop(columns="patient"))
    )
    *_, last_quantile, end = get_curve(evaluate_dataset(spec, epochs=1).model, "a").knots
    assert (last_quantile < 3, end) == (True, np.ceil(patients["a"][1:].max()))
    edges = (
        evaluate_dataset(write_numeric_dataset(patients.drop(columns="patient")), epochs=1)
        .model.profiles["a"]
        .distribution.edges
    )
    assert edges[-1] < 8


@pytest.mark.integration
def test_compare_detects_a_reversed_curve_and_pair(store):
    def make_logit_function(sign):
        return lambda x: x["a"] + sign * (x["b"] ** 2 - 1 + x["c"] * x["d"])

    old, new = (
        train_in_process(
            write_numeric_dataset(simulate_frame(3000, make_logit_function(sign))), store, epochs=1
        )
        for sign in (1, -1)
    )
    output = invoke_command(
        "compare", "clinic", "--old", old.version, "--new", new.version, "--json"
    ).stdout
    changes = json.loads(output)["curves"]
    assert {frozenset(name.split(" × ")) for name in list(changes)[:2]} == {
        frozenset("b"),
        frozenset("cd"),
    }
    assert changes["a"] < 1.3 < 4 < changes["b"]
