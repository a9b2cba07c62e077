"""Forward validation, and the time effect."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score
from support import (
    evaluate_dataset,
    load_data,
    make_clinic_frame,
    make_dated_frame,
    read_published_json,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.evaluation.periods import build_forward_periods
from logitflow.stats import local_level

TIME = 'time = "admitted"\n'
ONE_EPOCH = {"epochs": 1}


def compute_rising_intercept(month):
    return -1.5 + 0.12 * max(month - 5, 0)


def test_level_is_the_posterior_mean_over_the_prior_grid():
    times, values = np.array([0, 0.3, 0.5, 1]), np.array([0.1, -0.2, 0.5, 0.9])
    low, high = np.minimum.outer(times, times), np.maximum.outer(times, times)
    priors = local_level._WALK_PRIOR, local_level._TREND_PRIOR, local_level._NOISE_PRIOR
    center, means, weights = values.mean(), [], []
    for (step, walk_weight), (trend, trend_weight), (noise, noise_weight) in product(
        *(prior.items() for prior in priors)
    ):
        level = 25 + step**2 * low + trend**2 * low**2 * (3 * high - low) / 2
        total = level + np.eye(4) * (0.04 + noise**2)
        means.append(center + level @ np.linalg.solve(total, values - center))
        weights.append(
            walk_weight
            * trend_weight
            * noise_weight
            * multivariate_normal(cov=total).pdf(values - center)
        )
    level_model = local_level.fit_local_level_model(np.append(times, 1), values, np.full(4, 0.04))
    assert level_model.mean[:4] == pytest.approx(np.average(means, axis=0, weights=weights))


def test_each_period_trains_on_the_past_less_the_label_delay(tmp_path):
    frame = make_dated_frame(14).assign(patient=lambda f: f.index % 900)
    data = load_data(
        write_dataset(tmp_path, frame, TIME + 'outcome_after = "1 month"\ngroup = "patient"')
    )[0]
    periods, times = build_forward_periods(data), data.timeline.times
    assert [period.name for period in periods][::5] == ["2024-08", "2025-01"]
    for split in (period.split for period in periods):
        assert 28 < times[split.test_indices].min() - times[split.train_indices].max() < 40
        assert np.isin(data.groups[split.test_indices], data.groups[split.train_indices]).all()


@pytest.mark.statistical
@pytest.mark.parametrize("spec_header", [TIME, "rows_in_time_order = true", TIME + "penalty = 0"])
def test_served_model_follows_the_event_rate_without_a_date(tmp_path, store, spec_header):
    train_in_process(
        write_dataset(
            tmp_path, make_dated_frame(18, intercept=compute_rising_intercept), spec_header
        ),
        store,
        **ONE_EPOCH,
    )
    future = make_clinic_frame(20_000, 1, intercept=compute_rising_intercept(18))
    probabilities = logitflow.load("clinic", store).predict(future)["probability_ill"]
    assert probabilities.mean() == pytest.approx((future["outcome"] == "ill").mean(), abs=0.05)


@pytest.mark.statistical
def test_seasonality_is_not_extrapolated_as_a_trend(tmp_path, store):
    def compute_seasonal_intercept(month):
        return -1 + 0.8 * np.cos(2 * np.pi * month / 12)

    train_in_process(
        write_dataset(
            tmp_path, make_dated_frame(38, 200, intercept=compute_seasonal_intercept), TIME
        ),
        store,
        **ONE_EPOCH,
    )
    spring = make_clinic_frame(20_000, 1, intercept=compute_seasonal_intercept(2.5))
    probabilities = logitflow.load("clinic", store).predict(spring)["probability_ill"]
    assert probabilities.mean() == pytest.approx((spring["outcome"] == "ill").mean(), abs=0.05)


@pytest.mark.integration
def test_export_with_constant_dates_is_held(tmp_path, store):
    frame = make_dated_frame(8, 100)
    train_in_process(write_dataset(tmp_path, frame[:700], TIME), store, **ONE_EPOCH)
    result = train_in_process(
        write_dataset(tmp_path, frame.assign(admitted="2024-09-01"), TIME), store, **ONE_EPOCH
    )
    assert (result.status, "one time" in result.reason) == ("held", True)


@pytest.mark.statistical
def test_drifting_feature_does_not_explain_the_event_rate(tmp_path):
    frame = make_dated_frame(18, intercept=compute_rising_intercept, weights=(0.9, -0.8, 0))
    frame["marker"] += frame.index / 2400
    effects = evaluate_dataset(
        write_dataset(tmp_path, frame, TIME + 'shape = "linear"'), **ONE_EPOCH
    ).effects
    marker = next(e for e in effects.terms if (e.column, e.level) == ("marker", ""))
    assert marker.low < 1 < marker.high


@pytest.mark.integration
def test_reversed_latest_period_is_held_despite_cross_validation(tmp_path, store):
    frame = make_dated_frame(12)
    late = frame["admitted"] >= "2024-11"
    frame.loc[late, "outcome"] = frame["outcome"].map({"ill": "well", "well": "ill"})
    result = train_in_process(write_dataset(tmp_path, frame, TIME), store, report=True, **ONE_EPOCH)
    metrics, report = read_published_json(result), Path(result.path, "report.md").read_text()
    assert (result.status, "backwards" in result.reason) == ("held", True)
    assert metrics["performance"]["auc"]["low"] > 0.65
    assert metrics["forward"]["periods"][-1]["auc"]["high"] < 0.4
    assert "Shuffled splits overestimate it" in report
    assert "plots/forward.png" in report


@pytest.mark.integration
def test_forward_auc_is_the_mean_of_the_periods(tmp_path):
    evaluation = evaluate_dataset(write_dataset(tmp_path, make_dated_frame(12), TIME), **ONE_EPOCH)
    results = evaluation.results[evaluation.served_method].forward
    aucs = [roc_auc_score(evaluation.data.outcome[t.test_indices], t.test_logits) for t in results]
    assert [period.auc.value for period in evaluation.forward.periods] == pytest.approx(aucs)
    assert evaluation.model.auc == pytest.approx(np.mean(aucs))
    assert (
        evaluation.forward.auc.low
        < evaluation.headline.auc.low
        < evaluation.headline.auc.high
        < evaluation.forward.auc.high
    )


@pytest.mark.integration
def test_too_few_periods_fall_back_to_cross_validation(tmp_path, store):
    frame = make_dated_frame(2, 200).assign(admitted=np.repeat([2023, 2024], 200))
    result = train_in_process(write_dataset(tmp_path, frame, TIME), store, report=True, **ONE_EPOCH)
    assert (result.status, read_published_json(result)["forward"]) == ("promoted", None)
    assert "the ten splits stand in" in Path(result.path, "report.md").read_text()


@pytest.mark.integration
def test_gate_passes_a_rising_rate_but_holds_rewritten_dates(tmp_path, store):
    frame = make_dated_frame(18, intercept=compute_rising_intercept)
    for months in range(10, 19, 2):
        result = train_in_process(
            write_dataset(tmp_path, frame[: 400 * months], TIME), store, **ONE_EPOCH
        )
        assert result.status == "promoted", result.reason
    result = train_in_process(
        write_dataset(tmp_path, frame.assign(admitted=frame["admitted"].to_numpy()[::-1]), TIME),
        store,
    )
    assert (result.status, "risks have moved" in result.reason) == ("held", True)


@pytest.mark.integration
def test_time_effect_does_not_mask_a_shifted_feature(tmp_path, store):
    frame = make_dated_frame(14)
    frame.loc[frame["admitted"] >= "2025-01", "pulse"] += 22
    train_in_process(write_dataset(tmp_path, frame[:-800], TIME), store, **ONE_EPOCH)
    assert (
        "not followed"
        in train_in_process(write_dataset(tmp_path, frame, TIME), store, **ONE_EPOCH).reason
    )


@pytest.mark.integration
def test_rate_jump_in_formerly_immature_rows_is_held(tmp_path, store):
    frame, spec_header = make_dated_frame(14), TIME + 'outcome_after = "1 month"'
    frame.loc[frame["admitted"] >= "2025-01", "outcome"] = "well"
    assert (
        train_in_process(
            write_dataset(tmp_path, frame[:-400], spec_header), store, **ONE_EPOCH
        ).status
        == "promoted"
    )
    assert (
        "event rate has jumped"
        in train_in_process(write_dataset(tmp_path, frame, spec_header), store, **ONE_EPOCH).reason
    )


@pytest.mark.integration
def test_another_date_format_is_unchanged(tmp_path, store):
    frame = make_dated_frame(6, 60)
    train_in_process(write_dataset(tmp_path, frame, TIME), store, **ONE_EPOCH)
    frame["admitted"] = pd.to_datetime(frame["admitted"]).dt.strftime("%d %b %Y")
    assert (
        train_in_process(write_dataset(tmp_path, frame, TIME), store, **ONE_EPOCH).status
        == "unchanged"
    )
