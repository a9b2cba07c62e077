"""Models with random terms and column rules, and rows with every kind of value for them."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from logitflow import AdditiveClassifier
from logitflow.api import LiveModel
from logitflow.estimator.encoding import POOLED_LEVEL
from logitflow.model import terms
from logitflow.model.additive_model import AdditiveModel
from logitflow.model.design import Design
from logitflow.model.features import Feature
from logitflow.model.imputation import GaussianImputer
from logitflow.model.kernels import CELL_STRIDE
from logitflow.model.sparse_terms import CellEffectTerm, RandomEffectTerm
from logitflow.schemas.columns import LearnedColumn
from logitflow.schemas.learned_levels import LearnedLevels
from logitflow.schemas.spec import Spec
from logitflow.scoring.array_scorer import ArrayScorer
from logitflow.scoring.served_model import ServedModel, build_features
from logitflow.stats.profile import (
    FeatureProfile,
    UnivariateAuc,
    summarize_distribution,
)

TRAINING_ROW_COUNT = 200
NAMES = [
    *("age", "select", 'say "hi"', "it's", "back\\slash\\", "a -- b", "/* c */", "50% :d ?"),
    *("größe", "x.y", "[z]", "`t`", "$$", "_source", "column1"),
]
LEVEL_SETS = [
    ["north", "South", "far east", "WEST_END", "ward 4"],
    ["o'brien", 'say "hi"', "back\\", "a -- b", "/* c */", "two\\\nlines", "100%", "x§", "$$"],
    ["a", "A", "b", "a b", "a_b", "NA"],
    ["1", "2", "10", "-3", "2.5"],
    ["01234", "00501", "90210", "77"],
    ["Zürich", "Évry", "Москва", "Gießen", "東京", "izmir"],
    ["(0, 5]", "(5, 10]", "=sum", "<b>"],
    ["true", "false"],
]
NEW_LEVELS = ["never seen", "Novel", "ward 5", "42", "Köln", "Казань", "大阪"]


@dataclass
class Values:
    """The values of one column, by what an export must give for them."""

    scored: list  # the model's probability
    blank: list = field(default_factory=list)  # that too, or none if the model imputes them
    unusual: list = field(default_factory=list)  # either the model's probability, or none
    is_imputed: bool = False


def make_random_model(rng, features, X, pair_count=4):
    """Return random terms and coefficients, with the summary of the training rows `X`."""
    model_terms, curves = [], {}
    for index, feature in enumerate(features):
        main_terms, curves[index] = _make_main_terms(rng, index, feature, X[:, index])
        model_terms += main_terms
    pairs = list(combinations(range(min(len(features), 12)), 2))
    for first, second in rng.permutation(pairs)[:pair_count].tolist():
        if features[second].is_high_cardinality:
            first, second = second, first
        if features[first].is_high_cardinality:
            model_terms.append(_make_cell_term(rng, first, second, features, curves[second]))
        else:
            pair = curves[first], curves[second]
            model_terms.append(terms.TensorProductTerm(*pair, np.arange(4), np.zeros(4)))
    design = Design(features, model_terms)
    coefficients = rng.normal(0, 1.2 / np.sqrt(len(model_terms)), design.coefficient_count)
    attributes = {"design": design, "coefficients": coefficients, "intercept": -0.3, "penalty": 1.0}
    distributions = [
        summarize_distribution(values, len(feature.levels), None, feature.special_values)
        for feature, values in zip(features, X.T, strict=True)
    ]
    contributions = AdditiveModel(**attributes).lookup.compute_contributions(X)
    no_proxies = np.zeros(len(features), dtype=bool)
    return attributes | {
        "covariance": np.zeros((design.coefficient_count + 1,) * 2),
        "imputer": GaussianImputer.from_rows(features, distributions, X, contributions, no_proxies),
        "profiles": {
            feature.name: FeatureProfile(distribution, UnivariateAuc(0.5, 0.5, 0))
            for feature, distribution in zip(features, distributions, strict=True)
        },
    }


def make_live_model(rng, spec, X, pair_count=4):
    attributes = make_random_model(rng, build_features(spec), X, pair_count)
    model = ServedModel(
        **attributes,
        version="20270101T000000Z",
        spec=spec,
        unidentified=[],
        logit_distribution=summarize_distribution(rng.normal(size=50)),
        row_count=len(X),
        event_count=len(X) // 2,
        auc=0.8,
        auc_tested=None,
        unlabeled_fraction=0.0,
    )
    return LiveModel(model)


def make_spec(columns, **keys):
    target = {"column": "outcome", "event": "ill", "non_event": "well"}
    return Spec.model_validate({"name": "random", "target": target, "columns": columns} | keys)


def make_classifier(rng, features, X, pair_count=4):
    classifier = AdditiveClassifier()
    names = np.array([feature.name for feature in features], dtype=object)
    classifier._model = AdditiveModel(**make_random_model(rng, features, X, pair_count))
    classifier._selected_indices, classifier.n_features_in_ = np.arange(len(names)), len(names)
    classifier.feature_names_in_ = classifier.selected_features_ = names
    classifier._scorer = ArrayScorer(classifier._model)
    classifier.classes_ = np.array([0, 1])
    return classifier


def make_stored_example(seed):
    """Return a `LiveModel`, and the `Values` of each column."""
    rng = np.random.default_rng([0, seed])
    columns, values, training_columns = {}, {}, []
    for index, name in enumerate(rng.permutation(NAMES)[:7].tolist()):
        if index < 4:
            column, values[name], training_values = _make_number_column(rng)
        else:
            levels = LEVEL_SETS[(3 * seed + index) % len(LEVEL_SETS)]
            rule = ["pool", "open", "closed", "ordered"][(seed // 2 + index) % 4]
            column, values[name], training_values = _make_level_column(rng, levels, rule)
        columns[name] = column
        training_columns.append(_add_missing_values(rng, training_values, values[name]))
    spec = make_spec(columns | {"shop": {"kind": "category", "missing": ["refused"]}})
    column, values["shop"], training_values = _make_learned_column(rng, spec.columns["shop"], seed)
    training_columns.append(_add_missing_values(rng, training_values, values["shop"]))
    spec = spec.replace_columns({"shop": column})
    model = make_live_model(rng, spec, np.column_stack(training_columns), pair_count=8)
    _add_knots(model.model, values)
    return model, values


def make_estimator_example(seed, level_count=700):
    """Return an `AdditiveClassifier`, and the `Values` of each column."""
    rng = np.random.default_rng([1, seed])
    features, values, training_columns = [], {}, []
    for index, name in enumerate(rng.permutation(NAMES)[:6].tolist()):
        levels = LEVEL_SETS[(3 * seed + index) % len(LEVEL_SETS)]
        if index < 2:
            special_values = (-7.0, -99.9)[: rng.integers(3)]
            feature = Feature(name, special_values=special_values)
            training_values = _draw_numbers(rng)
            values[name] = Values([*training_values[:20], *special_values, 1e9, -1e9], [np.nan])
        else:
            kind = "ordered" if index == 2 else "category"
            if index == 5 or (index == 4 and seed % 2):
                levels = [*levels, *(f"m{number}" for number in range(level_count))]
            levels = (*levels, POOLED_LEVEL) if index >= 4 else tuple(levels)
            feature = Feature(name, kind, levels, is_high_cardinality=len(levels) > level_count)
            training_values = rng.permutation(np.arange(TRAINING_ROW_COUNT) % len(levels)) * 1.0
            new_levels = [*NEW_LEVELS, levels[0] + " ", levels[0].upper() + "!"]
            values[name] = Values(list(levels[:30]), [None], [levels[0] + "§"])
            (values[name].scored if index >= 4 else values[name].blank).extend(new_levels)
        features.append(feature)
        training_columns.append(_add_missing_values(rng, training_values, values[name]))
    classifier = make_classifier(rng, features, np.column_stack(training_columns), pair_count=7)
    _add_knots(classifier._model, values)
    return classifier, values


def make_rows(values, seed, row_count=100):
    """Return a frame, and the masks of the rows that must be scored and that must not be.

    Each value occurs among scored values of the other columns. The other rows mix in blanks.
    """
    rng = np.random.default_rng(seed)

    def draw_row(blank_probability):
        row = {}
        for name, column in values.items():
            is_blank = not column.is_imputed and rng.random() < blank_probability
            choices = column.blank if is_blank else column.scored
            row[name] = choices[rng.integers(len(choices))]
        return row

    first_name = next(iter(values))
    rows = [
        (draw_row(0.3) | {first_name: draw_row(0)[first_name]}, "scored") for _ in range(row_count)
    ]
    for name, column in values.items():
        kinds = {"scored": column.scored, "unusual": column.unusual}
        kinds["imputed" if column.is_imputed else "blank"] = column.blank
        rows += [(draw_row(0) | {name: value}, kind) for kind in kinds for value in kinds[kind]]
    kinds = np.array([kind for _, kind in rows])
    frame = pd.DataFrame([row for row, _ in rows])
    return frame, np.isin(kinds, ["scored", "blank"]), kinds == "imputed"


def predict_probabilities(model, frame):
    if isinstance(model, LiveModel):
        return model.predict(frame).iloc[:, 0].to_numpy()
    return model.predict_proba(frame)[:, 1]


def assert_export_agrees(actual, expected, scored_mask, unscored_mask):
    assert not np.isnan(expected[scored_mask]).any()
    compared_mask = scored_mask | ~np.isnan(actual)
    np.testing.assert_allclose(actual[compared_mask], expected[compared_mask], rtol=0, atol=1e-6)
    assert np.isnan(actual[unscored_mask]).all()


def _draw_numbers(rng):
    center, scale = [(0, 1), (40, 10), (1.7e9, 100), (0, 1e-4)][rng.integers(4)]
    return rng.normal(center, scale, TRAINING_ROW_COUNT)


def _make_number_column(rng):
    column, values = {}, Values([], [np.nan], [np.inf, -np.inf, 1e101, 1.1e101, 1e200])
    training_values = _draw_numbers(rng)
    if rng.random() < 0.6:
        training_values = rng.uniform(30.5, 45, TRAINING_ROW_COUNT)
        fahrenheit = {"unit": "°F", "above": 60.1, "factor": 5 / 9, "offset": -160 / 9}
        tenths = {"unit": "tens", "above": 3, "below": 5, "factor": 10}
        column = {"range": [30.1, 45], "convert": [fahrenheit, tenths]}
        values.scored += [30.1, float(np.float32(30.1)), 45, 98.6, 113, 3.7, 4.5]
        values.unusual += [30.0999, 45.0001, 60.1, 114, 3, 5, -1]
    else:
        values.scored += [1e12, -1e12]
    if rng.random() < 0.5:
        column["special"] = [-7, 37, -99.9]  # 98.6 °F is 37, and not that code
        values.scored += [-7, 37, -99.9, float(np.float32(-99.9))]
    if rng.random() < 0.5:
        column["missing"] = [999, -0.1, "inf"]
        values.blank += [999, -0.1, float(np.float32(-0.1)), np.inf]
    values.scored += training_values[:10].tolist()
    return column, values, training_values


def _make_level_column(rng, levels, rule):
    declared = {level: [] for level in levels} | {levels[0]: ["Code 7"]}
    if len(levels) > 2:
        declared["never trained"] = []
    column = {"kind": "ordered" if rule == "ordered" else "category", "levels": declared}
    column |= {"missing": ["refused"]} | {"pool": {"pool": levels[1]}, "open": {"open": True}}.get(
        rule, {}
    )
    values = Values([*levels, "Code 7", "CODE_7", "code 7"], [None, "", "?", "REFUSED", "n/a"])
    values.scored += [level.lower() for level in levels if level.isascii() and level.isalpha()]
    values.blank += ["never trained"] * (len(levels) > 2)
    {"pool": values.scored, "open": values.blank}.get(rule, values.unusual).extend(NEW_LEVELS)
    for level in levels:
        values.unusual += [level.upper(), level.swapcase(), f" {level} ", f"{level}\t", f"'{level}"]
        values.unusual += [f"{level}.0", f"0{level}", f"+{level}", level + "§", level[:-1]]
        values.unusual += [
            level.replace(" ", "  "),
            level.replace(" ", "_ "),
            level[1:],
            level + "x",
        ]
    values.unusual += [
        "ｎｏｒｔｈ",
        "nroth",
        "far-east",
        "Zurich",
        "ZüRICH",
        "Zu\u0308rich",
        "İZMİR",
    ]
    values.unusual += [
        "Évrx",
        "GIESSEN",
        "1234",
        "501",
        "00077",
        "2,5",
        "2.50",
        "(0.0, 5.0]",
        "1",
        "0",
    ]
    return column, values, rng.integers(len(levels), size=TRAINING_ROW_COUNT).astype(float)


def _make_learned_column(rng, declared_column, seed):
    levels = [" ".join(level.split()) for level in LEVEL_SETS[[0, 1, 3, 4, 5, 6][seed % 6]]]
    _, values, training_values = _make_level_column(rng, levels, "pool")
    rare_names = [f"M-{number}" for number in range(20 if seed % 4 == 3 else 600)]
    values.scored += [*rare_names[:20], "m-1", "never trained"]
    values.blank.remove("never trained")
    learned = LearnedLevels(tuple(levels), tuple(rare_names))
    return LearnedColumn.from_column(declared_column, learned), values, training_values


def _add_missing_values(rng, training_values, values):
    values.is_imputed = rng.random() < 0.3
    return np.r_[training_values[:20] * (1 if values.is_imputed else np.nan), training_values[20:]]


def _add_knots(model, values):
    """Add each knot in the training range, its neighbouring floats, and the midpoints."""
    for term in model.design.terms:
        for index, knots in zip(term.feature_indices, term.get_knots(), strict=True):
            feature = model.design.features[index]
            if feature.kind == "number":
                neighbours = np.nextafter(knots, np.c_[[-np.inf, np.inf]]).ravel()
                midpoints = (knots[1:] + knots[:-1]) / 2
                values[feature.name].scored += np.r_[knots, neighbours, midpoints].tolist()


def _make_main_terms(rng, index, feature, values):
    """Return the feature's own terms, and a curve for its pairs."""

    def make_curve(knots):
        return terms.PiecewiseLinearTerm(index, knots, rng.normal(size=(len(knots), 2)))

    main_terms, level_count = [terms.MissingIndicatorTerm(index, 0.1)], len(feature.levels)
    if feature.is_high_cardinality:
        return [*main_terms, RandomEffectTerm(index, rng.normal(size=level_count))], None
    if level_count:
        fractions = terms.compute_level_fractions(values, level_count)
        if feature.kind == "category":
            curve = make_curve(np.arange(float(level_count)))
            return [*main_terms, terms.OneHotTerm(index, fractions)], curve
        curve = make_curve(np.unique([0.0, level_count // 2, level_count - 1]))
        return [*main_terms, terms.OrdinalTerm.from_fractions(index, fractions)], curve
    present = values[~np.isnan(values)]
    if rng.random() < 0.3:
        main_terms.append(terms.LinearTerm.from_values(index, values))
    else:
        knots = rng.choice(present, rng.integers(1, 9))
        step_end = knots[0] + 1e-4 * present.std()
        main_terms.append(make_curve(np.unique([*knots, step_end])))
    if feature.special_values:
        codes = np.array(feature.special_values)
        main_terms.append(terms.SpecialValueTerm(index, codes, np.zeros(len(codes))))
    return main_terms, make_curve(np.unique(rng.choice(present, 3)))


def _make_cell_term(rng, first, second, features, second_curve):
    knots = np.empty(0) if features[second].kind == "category" else second_curve.knots
    entry_count = len(knots) or min(len(features[second].levels), 30)
    first_levels = rng.integers(min(len(features[first].levels), 30), size=60)
    cells = first_levels * CELL_STRIDE + rng.integers(entry_count, size=60)
    cells = np.unique(cells)
    return CellEffectTerm(first, second, knots, cells, rng.normal(size=len(cells)))
