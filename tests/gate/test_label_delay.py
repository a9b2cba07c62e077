"""Exports that label a row as a non-event until its event is recorded."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import make_dated_frame, read_published_json, train_in_process, write_dataset

import logitflow
from logitflow.data.linkage.record_diff import NEW_RECORD
from logitflow.gate.checks.label_delay import fit_decline
from logitflow.gate.label_delay import estimate_delay
from logitflow.model.time_effect import TimeConfig, fit_time_effect

TIME_KEY = 'time = "admitted"\n'


@pytest.mark.integration
def test_delayed_events_are_held_and_the_suggested_delay_removes_the_bias(
    tmp_path, store, assert_held
):
    frame = make_dated_frame(16, 500, intercept=lambda _: -2)
    admission_dates = pd.to_datetime(frame["admitted"])
    true_rate = (frame["outcome"] == "ill").mean()
    delay_days = np.random.default_rng(0).integers(1, 60, len(frame))
    frame.loc[delay_days > (admission_dates.max() - admission_dates).dt.days, "outcome"] = "well"
    held = train_in_process(write_dataset(tmp_path, frame, TIME_KEY), store)
    assert_held(held, "label_delay", "“ill”")

    suggested_key = re.search(r'outcome_after = "\d+ days"', held.reason)[0]
    result = train_in_process(write_dataset(tmp_path, frame, TIME_KEY + suggested_key), store)
    assert result.status == "promoted"
    probabilities = logitflow.load("clinic", store).predict(frame)["probability_ill"]
    assert probabilities.mean() == pytest.approx(true_rate, rel=0.15)

    spec_without_delay = write_dataset(tmp_path, frame, TIME_KEY + "outcome_after = 0")
    assert train_in_process(spec_without_delay, tmp_path / "other").status == "promoted"


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("compute_relative_rate", "is_delayed"),
    [
        (lambda age: np.minimum((age + 1) / 60, 1), True),
        (lambda age: age >= 30, True),
        (lambda age: -np.expm1(-age / 160), True),
        (lambda age: 1, False),
        (lambda age: np.where(age < 60, 0.5, 1), False),
        (lambda age: 0.2 + 0.8 * age / 500, False),
        (lambda age: 1 - 0.6 * np.cos(2 * np.pi * age / 365), False),
    ],
    ids=[
        "up to 60 days",
        "30 days",
        "mean of 160 days",
        "constant",
        "halved",
        "trend",
        "seasonal minimum",
    ],
)
def test_only_a_decline_to_zero_is_detected_as_a_delay(compute_relative_rate, is_delayed):
    rng = np.random.default_rng(0)
    detections = []
    for _ in range(40):
        ages = rng.integers(500, size=12_000)
        event_mask = rng.random(len(ages)) < 0.125 * compute_relative_rate(ages)
        detections.append(fit_decline(-1.0 * ages, 1.0 * event_mask).is_delay)
    if is_delayed:
        assert np.mean(detections) >= 0.85
    else:
        assert np.mean(detections) <= 0.05


def test_decline_that_the_mix_of_cases_explains_is_no_delay():
    rng = np.random.default_rng(0)
    ages = rng.integers(365, size=4000)
    expected_rates = np.where(ages < 30, 0.01, 0.2)
    indicators = 1.0 * (rng.random(len(ages)) < expected_rates)
    assert fit_decline(-1.0 * ages, indicators).is_delay
    assert not fit_decline(-1.0 * ages, indicators, expected_rates=expected_rates).is_delay


def export_on(frame, day, late_label, mean_delay, lists_open_rows=True):
    """Return the rows as exported on `day`. `late_label` arrives after an exponential delay."""
    ages = (pd.Timestamp(day) - pd.to_datetime(frame["admitted"])).dt.days
    delays = np.random.default_rng(1).exponential(mean_delay, len(frame))
    is_open = (frame["outcome"] == late_label) & (delays > ages)
    other_label = {"ill": "well", "well": "ill"}[late_label]
    exported = frame.assign(outcome=frame["outcome"].mask(is_open, other_label))
    return exported[(ages >= 0) & (lists_open_rows | ~is_open)]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("late_label", "lists_open_rows"), [("ill", True), ("well", True), ("ill", False)]
)
def test_delay_is_learned_from_the_labels_that_change(tmp_path, store, late_label, lists_open_rows):
    frame = make_dated_frame(14, 400, intercept=lambda _: -1.2)
    for day in ("2024-12-28", "2025-01-28", "2025-02-28"):
        export = export_on(frame, day, late_label, 30, lists_open_rows)
        spec_path = write_dataset(tmp_path, export, TIME_KEY)
        result = train_in_process(spec_path, store)
    assert result.status == "promoted", result.reason
    immature = read_published_json(result)["case_flow"]["unsettled"]
    # 93% of an exponential delay with a mean of 30 days is over after 80 days.
    assert 50 < (pd.Timestamp(day) - pd.Timestamp(immature["since"])).days < 110
    probabilities = logitflow.load("clinic", store).predict(frame)["probability_ill"]
    assert probabilities.mean() == pytest.approx((frame["outcome"] == "ill").mean(), rel=0.1)
    assert train_in_process(spec_path, store).status == "unchanged"


@pytest.mark.integration
def test_decline_is_followed_once_exports_show_that_labels_are_on_time(tmp_path, store):
    frame = make_dated_frame(14, 600, intercept=lambda month: -0.8 - 0.6 * (month >= 10))
    mean_probabilities = []
    for month_count in (13, 14):
        result = train_in_process(
            write_dataset(tmp_path, frame[: 600 * month_count], TIME_KEY), store
        )
        assert result.status == "promoted", result.reason
        mean_probabilities.append(logitflow.load("clinic", store).predict(frame).iloc[:, 0].mean())
    is_ill = frame["outcome"] == "ill"
    assert mean_probabilities == pytest.approx(
        [is_ill[:6000].mean(), is_ill[6000:].mean()], abs=0.03
    )


@pytest.mark.parametrize("delayed_class", [0, 1])
@pytest.mark.parametrize("late_shift", [-0.8, 0.8])
def test_time_effect_follows_only_the_rise_of_a_class_that_may_be_late(delayed_class, late_shift):
    times = np.linspace(0, 365, 20_000)
    y = 1.0 * (np.random.default_rng(0).random(len(times)) < expit(late_shift * (times > 300)))
    config = TimeConfig(delayed_classes=(delayed_class,))
    level = fit_time_effect(times, y, np.zeros_like(y), config=config).latest_level
    has_risen = (late_shift > 0) == delayed_class
    followed_level = fit_time_effect(times, y, np.zeros_like(y)).latest_level
    assert followed_level / late_shift > 0.8
    assert level == (followed_level if has_risen else pytest.approx(0, abs=0.15))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("change", ["corrections", "late entry of both classes"])
def test_changes_that_are_not_specific_to_a_recent_class_are_no_delay(change, seed):
    rng = np.random.default_rng(seed)
    times, labels = rng.integers(400, size=8000).astype(float), rng.binomial(1, 0.3, 8000)
    if change == "corrections":
        previous_labels = np.where(rng.random(8000) < 0.03, 1 - labels, labels)
    else:
        previous_labels = np.where(times + rng.exponential(10, 8000) > 370, NEW_RECORD, labels)
    previous_labels[times > 370] = NEW_RECORD
    estimates = [estimate_delay(times, labels, previous_labels, label) for label in (0, 1)]
    assert [estimate.duration for estimate in estimates] == [None, None]
