from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from support import (
    evaluate_dataset,
    make_clinic_frame,
    make_dated_frame,
    train_in_process,
    train_without_publishing,
    write_dataset,
)

from logitflow.data.subgroups import Partition
from logitflow.evaluation.segments import HeldOutPredictions, Segment
from logitflow.evaluation.subgroups import evaluate_subgroups


def simulate_predictions(row_count, seed, intercept=-1.5):
    rng = np.random.default_rng(seed)
    logits = rng.normal(intercept, 1.2, row_count)
    return HeldOutPredictions(
        1.0 * (rng.random(row_count) < expit(logits)), logits, np.arange(row_count)
    )


def find_miscalibrated_levels(model, predictions, codes):
    partition = Partition("site", list("abcdefghijklmnopqrstu"), codes)
    [subgroup] = evaluate_subgroups(model, [partition], np.arange(len(codes)), predictions)
    return {level.name: level.miscalibration for level in subgroup.levels if level.miscalibration}


@pytest.mark.integration
def test_each_level_has_the_metrics_of_its_rows(tmp_path):
    frame = make_clinic_frame(900).assign(site=["A", " a", "B"] * 298 + ["C"] * 6)
    evaluation = evaluate_dataset(
        write_dataset(tmp_path, frame, 'subgroups = ["site", "weight"]\ncost_ratio = 4'), epochs=1
    )
    sites, weights = evaluation.subgroups
    row_mask = (frame["site"] == "B").to_numpy()
    y, probabilities, level = (
        evaluation.data.outcome[row_mask],
        expit(evaluation.held_out_logits[row_mask]),
        sites.levels[1],
    )
    assert ([site.row_count for site in sites.levels], sites.suppressed_count) == ([596, 298], 1)
    assert level.auc.value == pytest.approx(roc_auc_score(y, probabilities))
    assert (level.observed_rate.value, level.expected_rate) == pytest.approx(
        (y.mean(), probabilities.mean())
    )
    assert level.recall.value == pytest.approx((probabilities[y == 1] > 0.2).mean())
    lightest = weights.levels[0]
    assert lightest.row_count == (frame["weight"] < float(lightest.name.split()[1])).sum()


@pytest.mark.statistical
@pytest.mark.parametrize("intercept", [-1, -4])
def test_calibrated_model_is_rarely_flagged_in_twenty_levels(clinic_model, intercept):
    codes = np.arange(2000) % 20
    detections = [
        find_miscalibrated_levels(
            clinic_model.model, simulate_predictions(2000, n, intercept), codes
        )
        for n in range(60)
    ]
    assert np.mean(list(map(bool, detections))) <= 0.1


def test_only_miscalibrated_levels_are_flagged(clinic_model):
    predictions, codes = simulate_predictions(8000, 0), np.arange(8000) % 10
    predictions.logits[codes == 0] -= 0.8
    predictions.logits[codes == 1] = np.roll(predictions.logits[codes == 1], 1)
    assert find_miscalibrated_levels(clinic_model.model, predictions, codes) == {
        "a": "too low",
        "b": "ranks poorly",
    }


def test_auc_interval_of_a_small_level_covers_the_truth():
    truth = Segment.from_predictions("", simulate_predictions(200_000, 0)).auc.value
    aucs = [
        Segment.from_predictions("", simulate_predictions(80, seed)).auc for seed in range(1, 401)
    ]
    assert np.mean([not auc.excludes(truth) for auc in aucs if auc]) >= 0.92


@pytest.mark.integration
def test_report_summary_escapes_the_level_name(tmp_path, store):
    frame = make_clinic_frame(3000).assign(site=["<b>x</b>", "y", "z"] * 1000)
    frame.loc[frame.index % 9 == 0, "outcome"] = "ill"
    result = train_in_process(
        write_dataset(tmp_path, frame, 'subgroups = "site"'), store, report=True, epochs=1
    )
    summary = Path(result.path, "report.md").read_text().partition("\n## ")[0]
    assert "too low for site = &lt;b&gt;x&lt;/b&gt;" in summary
    assert Path(result.path, "plots/subgroups.png").exists()


@pytest.mark.integration
def test_advice_to_rank_only_excepts_a_miscalibrated_subgroup(tmp_path, store):
    frame = make_clinic_frame(6000, weights=(0, 0, 0)).assign(site=["x", "y", "z"] * 2000)
    z = (frame["weight"] - 75) / 12
    probabilities = expit(z + 0.8 * z**2 - 2.5 + 1.5 * (frame["site"] == "x"))
    frame["outcome"] = np.where(
        np.random.default_rng(0).random(6000) < probabilities, "ill", "well"
    )
    spec = write_dataset(tmp_path, frame, 'subgroups = "site"\nshape = "linear"')
    *_, report = train_without_publishing(spec, store, report=True, epochs=1)
    assert report.advice.startswith("Validation supports only ranking cases, but not yet for the")


@pytest.mark.integration
def test_thresholds_of_a_rare_event_include_its_bands_and_base_rate(tmp_path):
    spec_header = 'time = "admitted"\nsubgroups = "ward"\nbands = [0.04, 0.25]'
    evaluation = evaluate_dataset(
        write_dataset(tmp_path, make_dated_frame(8, intercept=lambda _: -3), spec_header), epochs=1
    )
    rate = evaluation.data.outcome.mean()
    assert [row.threshold for row in evaluation.forward.performance.thresholds[:3]] == [
        0.04,
        rate,
        0.25,
    ]
    assert evaluation.subgroups[0].threshold == rate
