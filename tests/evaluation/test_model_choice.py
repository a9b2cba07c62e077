"""The choice between the additive and the linear model, and of the time effect's fraction."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from support import (
    CLINIC_SPEC,
    evaluate_dataset,
    load_data,
    make_clinic_frame,
    make_dated_frame,
    read_published_json,
    train_in_process,
    write_dataset,
)

import logitflow
from logitflow.evaluation import cross_validation
from logitflow.evaluation.cross_validation import ADDITIVE, NEWTON, fit_rows
from logitflow.evaluation.model_choice import is_linear_model_allowed
from logitflow.model.dated_fit import has_time_proxy
from logitflow.model.features import Feature
from logitflow.model.fit import FitConfig, fit_additive_model
from logitflow.model.ridge import fit_ridge
from logitflow.model.time_effect import TimeBins, TimeConfig, fit_time_effect

TIME = 'time = "admitted"\n'


def degrade_additive_model(monkeypatch):
    """Make the additive model overconfident on held-out rows, as if it had overfitted."""
    predict = cross_validation._predict_without_time

    def predict_overconfidently(model, data, row_indices, is_served):
        logits = predict(model, data, row_indices, is_served)
        return 3 * logits if model.penalty == 1 else logits

    monkeypatch.setattr(cross_validation, "_predict_without_time", predict_overconfidently)


@pytest.mark.integration
def test_switching_between_the_models_passes_the_gate(tmp_path, store, monkeypatch):
    frame, methods = make_dated_frame(12, 150), []
    for row_count, is_degraded in ((1500, False), (1650, True), (1800, False)):
        with monkeypatch.context() as context:
            if is_degraded:
                degrade_additive_model(context)
            spec_path = write_dataset(tmp_path, frame[:row_count], TIME)
            result = train_in_process(spec_path, store, report=is_degraded, epochs=1)
        assert result.status == "promoted", result.reason
        metrics = read_published_json(result)
        methods.append(metrics["served"])
        if is_degraded:
            assert metrics["forward"]["performance"]["slope"]["high"] > 0.9
            assert read_published_json(result, "model.json")["recent_level"] is not None
            prediction = logitflow.load("clinic", store).predict(frame[:1]).iloc[0]
            assert prediction["low"] < prediction["probability_ill"] < prediction["high"]
            report = Path(result.path, "report.md").read_text()
            assert f"**{NEWTON}** (this version)" in report
            assert "It is a generalized additive model" not in report
    assert methods == [ADDITIVE, NEWTON, ADDITIVE]


@pytest.mark.parametrize(
    ("spec_header", "pulse_keys", "expected"),
    [
        ("", "", True),
        ("pairs = []", "", True),
        ('pairs = [["pulse", "ward"]]', "", False),
        ("max_features = 5", "", True),
        ("max_features = 4", "", False),
        ("", ', monotonic = "decreasing"', True),
        ("", ', monotonic = "increasing"', False),
    ],
)
def test_linear_model_must_satisfy_the_spec(tmp_path, spec_header, pulse_keys, expected):
    spec = CLINIC_SPEC.replace("[0, 300]", "[0, 300]" + pulse_keys)
    data, _ = load_data(write_dataset(tmp_path, make_clinic_frame(300), spec_header, spec))
    model = fit_rows(data, np.arange(300), FitConfig(linear_solver=fit_ridge, summarize=False))
    assert is_linear_model_allowed(data.spec, model) == expected


def test_only_a_slow_function_of_the_time_is_a_time_proxy():
    rng, times = np.random.default_rng(0), np.arange(3000) // 4 * 1.0
    noise, rate = (
        rng.standard_normal(3000),
        rng.standard_normal(25).cumsum()[times.astype(int) // 30],
    )
    bins = TimeBins.from_times(times, 1.0 * (noise > 0))
    columns = {
        "rate": rate,
        "rate with missing values": np.where(noise > 2, np.nan, rate),
        "weekday": times % 7,
        "drifting": noise + times / 200,
        "constant": np.full(3000, 0.1),
        "empty": np.full(3000, np.nan),
    }
    order = rng.permutation(3000)
    proxies = [
        n for n, x in columns.items() if has_time_proxy(x[:, None], order, times[order], bins)
    ]
    assert proxies == ["rate", "rate with missing values"]


def test_time_effect_does_not_cancel_a_time_proxy():
    # The rate drops at the start of each month. Within the bins, that looks like a steep effect.
    rng, days = np.random.default_rng(0), np.arange(12_000) / 12_000 * 10
    X = np.floor(days)[:, None]
    y = 1.0 * (rng.random(len(days)) < expit(2 * (days % 1) - 2))
    model = fit_additive_model(X, y, [Feature("month")], FitConfig(summarize=False), times=days)
    assert np.ptp(model.compute_logits(X)) < 0.3


def test_distrusted_decline_does_not_extrapolate_an_earlier_rise():
    times = np.linspace(0, 1, 20_000)
    logits = np.interp(times, [0, 0.6, 1], [-2, 0, -2])
    y = 1.0 * (np.random.default_rng(0).random(len(times)) < expit(logits))
    effect = fit_time_effect(times, y, np.zeros_like(y), config=TimeConfig(delayed_classes=(1,)))
    assert effect.latest_level == pytest.approx(logits[times < 0.6].mean(), abs=0.15)


@pytest.mark.integration
def test_time_effect_that_misleads_is_dropped_without_hindsight(tmp_path):
    # The level alternates between months, so the latest level always misleads.
    frame = make_dated_frame(8, 200)
    rng = np.random.default_rng(0)
    is_even_month = frame["admitted"].str[5:7].astype(int) % 2 == 0
    logits = abs(frame["weight"] - 75) / 8 + np.where(is_even_month, 0, -2)
    frame["outcome"] = np.where(rng.random(len(frame)) < expit(logits), "ill", "well")
    spec_path = write_dataset(tmp_path, frame, TIME + "outcome_after = 0")
    evaluation = evaluate_dataset(spec_path, epochs=1)
    choice, data = evaluation.forward.time_choice, evaluation.data
    assert (choice.period_fractions[0], choice.period_fractions[-1], choice.fraction) == (1, 0, 0)
    assert choice.log_loss_without_effect < evaluation.headline.log_loss.value
    assert evaluation.headline.log_loss.value < choice.log_loss_with_effect
    undated = fit_rows(replace(data, timeline=None), np.arange(len(frame)), FitConfig())
    expected_logits = undated.compute_logits(data.values)
    assert evaluation.model.compute_logits(data.values) == pytest.approx(expected_logits, abs=1e-3)
