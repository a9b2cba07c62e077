"""The checks' thresholds and the decision, with given statistics instead of data."""

import re
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from logitflow.data.linkage.record_diff import RecordDiff
from logitflow.evaluation.metrics import Interval
from logitflow.gate.checks import (
    CHECKS,
    dataset,
    existing_rows,
    features,
    new_labels,
    performance,
    regions,
)
from logitflow.gate.context import GateContext, ReferenceComparison
from logitflow.gate.decision import DecisionCode, decide_promotion
from logitflow.gate.divergence import PredictionDivergence
from logitflow.gate.event_rate import EventRateTest
from logitflow.gate.new_rows import SlopeTest
from logitflow.gate.regions import RegionTest, ScannedColumn
from logitflow.schemas.columns import Column
from logitflow.schemas.spec import Gate
from logitflow.stats.leakage import Leak
from logitflow.stats.regions import Region, RegionKind
from logitflow.store.check_results import CheckStatus

GOOD_AUC = Interval(0.8, 0.74, 0.86)
CHANCE_AUC = Interval(0.5, 0.43, 0.57)
ZERO_COUNTS = dict.fromkeys(RecordDiff.__dataclass_fields__, 0)
RECORD_DIFF = replace(RecordDiff(**ZERO_COUNTS), kept_count=800, added_count=200)


def make_window(row_count=200, event_count=80, **overrides):
    """Return a stub of `NewRowWindow`, whose baseline event rate is 40%."""
    rate_test = EventRateTest(row_count, event_count, (0.4, 0.4), baseline_row_count=800)
    statistics = {
        "row_count": row_count,
        "row_indices": range(row_count),
        "event_count": event_count,
        "effective_class_counts": (row_count, event_count),
        "has_enough_of_each_class": min(event_count, row_count - event_count) >= 8,
        "rate_test": rate_test,
        "added_rows_rate_test": rate_test,
        "predicted_rate_test": rate_test,
        "excess_loss": Interval(0.0, -0.01, 0.01),
        "candidate_auc": GOOD_AUC,
        "reference_auc": 0.8,
        "flip_gain": -90,
        "standalone_gain": 25,
        "relative_skill": 1.0,
        "slope_tests": [],
    }
    return SimpleNamespace(**statistics | overrides)


@dataclass(frozen=True)
class Scenario:
    """A candidate of 1,000 rows and a reference of 800. The defaults pass every check.

    Both have an event rate of 40%, so the default tolerance is 0.02 × 0.673 = 0.0135.
    """

    config: Gate = field(default_factory=Gate)
    converged: bool = True
    auc: Interval = GOOD_AUC
    gain: float = 120
    has_reference: bool = True
    lost_reference_id: str | None = None
    has_lost_fingerprints: bool = False
    prior_row_count: int = 800
    record_diff: RecordDiff = RECORD_DIFF
    removed_rate_test: EventRateTest | None = None
    removal_loss: float = 0.01
    leaks: dict = field(default_factory=dict)
    region_tests: tuple = ()
    missing_features: tuple = ()
    unit_changes: dict = field(default_factory=dict)
    replaced_levels: tuple = ()
    shifted_features: tuple = ()
    suspect_flip_count: int = 0
    rewrite_loss: float = 0.0
    window: SimpleNamespace | None = field(default_factory=make_window)
    recent_window: SimpleNamespace | None = None
    growth_rate_test: EventRateTest | None = None
    settings_loss: Interval | None = None
    divergence: PredictionDivergence = field(default=PredictionDivergence(0.001, 0.004, 2.0))


def make_context(scenario):
    spec = SimpleNamespace(
        columns={"pulse": Column()},
        gate=scenario.config,
        time=None,
        weight="",
        target=SimpleNamespace(format_class=lambda: "died"),
    )

    def make_model(version_id, row_count):
        return SimpleNamespace(
            version=version_id,
            row_count=row_count,
            event_count=row_count * 2 // 5,
            auc=0.8,
            training_period_offset=0.0,
            time_offset=None,
            unselected_names=frozenset(),
            used_feature_names=[],
            spec=spec,
        )

    fit_result = SimpleNamespace(converged=scenario.converged)
    final_fit = SimpleNamespace(model=SimpleNamespace(fit_result=fit_result))
    evaluation = SimpleNamespace(
        model=make_model("v2", 1000),
        data=SimpleNamespace(
            spec=spec,
            timeline=None,
            outcome=range(1000),
            row_accounting=SimpleNamespace(immature=None),
        ),
        served_method="newton",
        results={"newton": SimpleNamespace(final=final_fit)},
        headline=SimpleNamespace(auc=scenario.auc),
        log_likelihood_gain=scenario.gain,
        event_rate=0.4,
        weight_effect=1.0,
        forward=None,
        leaks=scenario.leaks,
    )
    reference = SimpleNamespace(
        version=SimpleNamespace(manifest=None),
        model=make_model("v1", 800),
        row_count=scenario.prior_row_count,
        event_rate=0.4,
        has_lost_fingerprints=scenario.has_lost_fingerprints,
        logits=(),
        match_failure="",
        is_weighted=False,
        is_resampled=False,
        record_diff=scenario.record_diff,
    )
    comparison = ReferenceComparison(reference, [], evaluation)
    vars(comparison).update(  # fills the cached properties
        windows=list(filter(None, [scenario.window, scenario.recent_window])),
        edited_row_indices=range(700),
        removed_rate_test=scenario.removed_rate_test,
        region_tests=scenario.region_tests,
        shifted_features=scenario.shifted_features,
        adjusted_divergence=scenario.divergence,
        served_divergence=None,
    )
    provenance = SimpleNamespace(dataset="my clinic", version="v2")
    if not scenario.has_reference:
        comparison = None
    return GateContext(evaluation, provenance, {}, comparison, scenario.lost_reference_id)


def decide_scenario(scenario):
    with (
        patch.multiple(regions, find_leaks=lambda *_: {}, _find_accepted_leaks=lambda _: set()),
        patch.multiple(dataset, have_same_files=lambda *_: False),
        patch.multiple(
            existing_rows,
            compute_rate_divergence=lambda *_: scenario.removal_loss,
            _count_suspect_flips=lambda _: scenario.suspect_flip_count,
            _estimate_rewrite_loss=lambda _: scenario.rewrite_loss,
        ),
        patch.multiple(
            features,
            _find_mostly_missing_features=lambda _: scenario.missing_features,
            _describe_replaced_levels=lambda _: scenario.replaced_levels,
            _find_unit_changes=lambda _: scenario.unit_changes,
        ),
        patch.multiple(
            new_labels,
            _build_growth_rate_test=lambda _: scenario.growth_rate_test,
            _compute_flip_gain=lambda window: window.flip_gain,
        ),
        patch.multiple(performance, _measure_settings_loss=lambda *_: scenario.settings_loss),
    ):
        return decide_promotion(make_context(scenario))


def list_failed_ids(decision):
    return [check.check_id for check in decision.checks if check.status == CheckStatus.FAILED]


WITHIN_LIMIT = PredictionDivergence(value=0.021, limit=0.03, rms_points=9.0)
ONLY_EVENTS_REMOVED = EventRateTest(100, 100, (0.4, 0.6), baseline_row_count=800)
SHRUNK = Scenario(prior_row_count=1251)
LEAKING = Scenario(leaks={"pulse": Leak(None, 0.99)})
REGION_TEST = RegionTest(
    column=ScannedColumn("pulse", None, (), is_category=False),
    region=Region(RegionKind.MISSING),
    row_count=60,
    observed_rate=0.8,
    expected_rate=0.4,
    logit_shift=1.8,
    loss_gain=0.007,
    p_value=0.002,
)
WORSE = Scenario(window=make_window(excess_loss=Interval(0.03, 0.014, 0.05)))

# The first failed check, a pattern of the values in its message, and the scenario.
HOLDS = [
    (
        "reference_fingerprints",
        "logitflow promote 'my clinic' --version v2",
        Scenario(has_lost_fingerprints=True),
    ),
    ("removed_rows", "^100 .* export", Scenario(removed_rate_test=ONLY_EVENTS_REMOVED)),
    (
        "removed_rows",
        "^100 .* outcome",
        Scenario(
            removed_rate_test=ONLY_EVENTS_REMOVED,
            record_diff=replace(RECORD_DIFF, removed_count=100, label_removed_count=100),
        ),
    ),
    ("dataset_size", "1,251 .* 1,000", SHRUNK),
    ("target_leakage", "pulse", LEAKING),
    (
        "regional_residuals",
        "60 .* pulse is missing, 80% .* 40%",
        Scenario(region_tests=(REGION_TEST,)),
    ),
    ("missing_values", "pulse", Scenario(missing_features=("pulse",))),
    ("feature_units", r"pulse \(80 to 1.3\)", Scenario(unit_changes={"pulse": "80 to 1.3"})),
    (
        "label_rewrites",
        "401 .* 800",
        Scenario(record_diff=replace(RECORD_DIFF, to_event_count=401)),
    ),
    ("label_rewrites", "800", Scenario(suspect_flip_count=90)),
    ("feature_rewrites", "700", Scenario(rewrite_loss=0.021)),
    (
        "pending_labels",
        "80 .* 120",
        Scenario(
            window=make_window(80, 80), record_diff=replace(RECORD_DIFF, added_unlabeled_count=120)
        ),
    ),
    ("swapped_labels", "v1 .* 200", Scenario(window=make_window(flip_gain=90, reference_auc=0.2))),
    ("event_rate", "200 .* 10% .*died.* 40%", Scenario(window=make_window(200, 20))),
    ("event_rate", "30 .* 0%", Scenario(recent_window=make_window(30, 0))),
    ("event_rate", "500", Scenario(growth_rate_test=EventRateTest(500, 0, (0.4, 0.4), 150))),
    ("level_turnover", "merchant", Scenario(replaced_levels=("merchant",))),
    ("convergence", "", Scenario(converged=False)),
    ("auc", "0.55", Scenario(auc=Interval(0.55, 0.5, 0.6))),
    ("log_loss_gain", "-0.003", Scenario(gain=2.9, has_reference=False)),
    ("log_loss_gain", r"\+0.001", Scenario(gain=-1)),
    ("settings_regression", r"\+0.020", Scenario(settings_loss=Interval(0.02, 0.014, 0.03))),
    ("settings_regression", r"\+0.034", Scenario(settings_loss=Interval(0.034, 0.001, 0.07))),
    (
        "shuffled_labels",
        "0.80 .* 0.50",
        Scenario(window=make_window(reference_auc=0.5, standalone_gain=0)),
    ),
    ("new_row_loss", "v1", WORSE),
    (
        "feature_coding",
        "pulse",
        Scenario(
            shifted_features=("pulse",),
            window=make_window(slope_tests=[SlopeTest("pulse", -1, -9)]),
        ),
    ),
    (
        "prediction_divergence",
        "9.0 .* v1.* 200 .* 3.0",
        Scenario(divergence=PredictionDivergence(0.027, 0.003, 9.0)),
    ),
    (
        "prediction_divergence",
        "pulse",
        Scenario(
            divergence=WITHIN_LIMIT, window=make_window(slope_tests=[SlopeTest("pulse", 0, -5)])
        ),
    ),
    (
        "prediction_divergence",
        "9.0",
        Scenario(
            divergence=WITHIN_LIMIT,
            shifted_features=("pulse",),
            window=make_window(predicted_rate_test=EventRateTest(200, 80, (0.8, 0.8), 800)),
        ),
    ),
]
# Each is just on the passing side of a check's threshold.
BORDERLINE_PASSES = [
    Scenario(removed_rate_test=ONLY_EVENTS_REMOVED, removal_loss=0.006),
    Scenario(removed_rate_test=replace(ONLY_EVENTS_REMOVED, event_count=65)),
    Scenario(prior_row_count=1250),
    Scenario(region_tests=(replace(REGION_TEST, p_value=0.004),)),
    Scenario(region_tests=(replace(REGION_TEST, loss_gain=0.006),)),
    Scenario(region_tests=(replace(REGION_TEST, logit_shift=0.6),)),
    Scenario(rewrite_loss=0.02),
    Scenario(window=make_window(9, 4, flip_gain=9, reference_auc=0.1)),
    Scenario(window=make_window(20_000, 10_600)),  # the odds ratio of a step from 30% to 42%
    Scenario(window=make_window(10, 0)),
    # Only the newly labeled rows are of one class.
    Scenario(
        window=make_window(
            200,
            20,
            added_rows_rate_test=make_window().rate_test,
            predicted_rate_test=make_window().rate_test,
        )
    ),
    Scenario(gain=3.1, has_reference=False),
    Scenario(gain=0.1),
    Scenario(settings_loss=Interval(0.033, 0.013, 0.05)),
    Scenario(settings_loss=Interval(0.04, -0.001, 0.08)),
    Scenario(window=make_window(reference_auc=0.5, standalone_gain=25)),
    Scenario(window=make_window(excess_loss=Interval(0.03, 0.013, 0.05))),
    Scenario(window=make_window(29, 12, excess_loss=Interval(0.3, 0.1, 0.5))),
    Scenario(
        window=make_window(excess_loss=Interval(0.3, 0.1, 0.5)),
        record_diff=replace(RECORD_DIFF, kept_count=0),
    ),
    Scenario(divergence=WITHIN_LIMIT),
    Scenario(divergence=PredictionDivergence(0.02, 0.003, 9.0)),
    Scenario(window=make_window(slope_tests=[SlopeTest("pulse", 0, -5)])),
    Scenario(divergence=PredictionDivergence(0.1, 0.003, 20.0), window=make_window(801, 320)),
]


@pytest.mark.parametrize(
    ("check_id", "pattern", "scenario"), HOLDS, ids=[hold[0] for hold in HOLDS]
)
def test_failed_check_holds_the_candidate(check_id, pattern, scenario):
    decision = decide_scenario(scenario)
    assert (decision.status, decision.becomes_reference) == ("held", False)
    assert list_failed_ids(decision)[0] == check_id
    assert re.search(pattern, decision.reason)


@pytest.mark.parametrize("scenario", BORDERLINE_PASSES)
def test_statistic_within_its_threshold_is_promoted(scenario):
    assert decide_scenario(scenario).status == "promoted"


def test_every_check_runs_and_the_first_failure_is_the_reason():
    decision = decide_scenario(replace(SHRUNK, converged=False, leaks=LEAKING.leaks))
    assert list_failed_ids(decision) == ["dataset_size", "target_leakage", "convergence"]
    checks = {check.check_id: check for check in decision.checks}
    assert len(checks) == len(CHECKS)
    assert decision.reason == checks["dataset_size"].message
    assert (checks["dataset_size"].statistic, checks["dataset_size"].threshold) == pytest.approx(
        (1000, 0.8 * 1251)
    )


@pytest.mark.parametrize(
    ("scenario", "config"),
    [
        (SHRUNK, Gate(rolling_window=True)),
        (SHRUNK, Gate(min_size=0.7)),
        (WORSE, Gate(tolerance=0.03)),
        (WORSE, Gate(min_new_cases=201)),
    ],
)
def test_spec_overrides_a_threshold(scenario, config):
    assert decide_scenario(replace(scenario, config=config)).status == "promoted"


@pytest.mark.parametrize(
    ("scenario", "code", "becomes_reference"),
    [
        (Scenario(), DecisionCode.NON_INFERIOR, True),
        (
            Scenario(window=make_window(excess_loss=Interval(-0.02, -0.03, -0.01))),
            DecisionCode.SUPERIOR,
            True,
        ),
        (
            Scenario(window=make_window(excess_loss=Interval(0.0, -0.05, 0.05))),
            DecisionCode.INCONCLUSIVE,
            False,
        ),
        (Scenario(window=make_window(candidate_auc=CHANCE_AUC)), DecisionCode.INCONCLUSIVE, False),
        (Scenario(window=make_window(100, 40)), DecisionCode.INCONCLUSIVE, False),
        (
            Scenario(window=make_window(slope_tests=[SlopeTest("pulse", 0.3, -2.5)])),
            DecisionCode.INCONCLUSIVE,
            False,
        ),
        (
            Scenario(divergence=PredictionDivergence(0.005, 0.004, 3.0)),
            DecisionCode.INCONCLUSIVE,
            False,
        ),
        (Scenario(window=None), DecisionCode.NO_NEW_ROWS, False),
        (Scenario(has_reference=False), DecisionCode.FIRST_VERSION, True),
        (Scenario(has_reference=False, lost_reference_id="v1"), DecisionCode.NOT_COMPARABLE, True),
    ],
)
def test_only_a_conclusive_promotion_replaces_the_reference(scenario, code, becomes_reference):
    decision = decide_scenario(scenario)
    assert (decision.status, decision.becomes_reference) == ("promoted", becomes_reference)
    assert decision.code == code
