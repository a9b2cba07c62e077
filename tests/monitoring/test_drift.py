from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import COLIC, load_data, make_clinic_frame, train_in_process, write_dataset

import logitflow
from logitflow.api import LiveModel
from logitflow.evaluation.shifts import compute_location_shift
from logitflow.monitoring.alarms import AlarmKind
from logitflow.stats.profile import profile_feature, select_screening_rows, summarize_distribution
from logitflow.stats.significance import compute_fisher_p_value


def get_alarm_columns(drift):
    return drift.columns["column"][drift.columns["alarm"]].tolist()


def simulate_colic_batches(store, trial_count, transform=lambda batch: batch):
    """Yield the drift of 60 random rows against a profile of the other 239."""
    model, table = logitflow.load(store=store).model, load_data("horse-colic")[0]
    frame = pd.read_csv(COLIC).dropna(subset="outcome").drop(columns="outcome")
    for seed in range(trial_count):
        batch, training_indices = np.split(np.random.default_rng(seed).permutation(299), [60])
        X, y = table.values[training_indices], table.outcome[training_indices]
        profiles = {
            f.name: profile_feature(
                values, y, None, select_screening_rows(y), len(f.levels), f.kind == "category"
            )
            for f, values in zip(model.design.features, X.T, strict=True)
        }
        logit_distribution = summarize_distribution(model.compute_logits(X))
        resampled = replace(model, profiles=profiles, logit_distribution=logit_distribution)
        yield LiveModel(resampled).drift(transform(frame.iloc[batch]))


@pytest.mark.statistical
def test_colic_false_alarm_rate_is_at_most_five_percent(colic_store):
    assert np.mean([drift.alarm for drift in simulate_colic_batches(colic_store, 200)]) <= 0.05


@pytest.mark.statistical
def test_labeled_false_alarm_rate_is_at_most_five_percent(clinic_model):
    assert (
        np.mean([clinic_model.drift(make_clinic_frame(60, seed)).alarm for seed in range(1, 151)])
        <= 0.05
    )


@pytest.mark.statistical
@pytest.mark.parametrize(
    ("name", "shift"),
    [("pulse", 28.6), ("rectal_temperature", -0.73), ("packed_cell_volume", 10.4)],
)
def test_one_standard_deviation_shift_in_60_rows_is_detected(colic_store, name, shift):
    drifts = simulate_colic_batches(
        colic_store, 40, lambda batch: batch.assign(**{name: batch[name] + shift})
    )
    assert (
        np.mean([name in get_alarm_columns(drift) and name in drift.reason for drift in drifts])
        >= 0.9
    )


@pytest.mark.parametrize(
    ("transform", "column"),
    [
        (lambda frame: frame.assign(marker=None), "marker"),
        (lambda frame: frame.assign(marker=frame["marker"] * 3), "marker"),
        (lambda frame: frame.assign(pulse=frame["pulse"] * 60), "pulse"),
        (lambda frame: frame.replace({"ward": {"north": "west"}}), "ward"),
        (lambda frame: frame.replace({"outcome": {"ill": "well", "well": "ill"}}), "the AUC"),
        (lambda frame: frame.assign(outcome="dead"), "outcome"),
        (
            lambda frame: frame.assign(weight=frame["weight"] * np.where(frame.index % 8, 1, 1000)),
            "weight",
        ),
        (lambda frame: frame.assign(outcome="well"), "the event rate"),
    ],
)
def test_alarm_names_the_drifted_column(clinic_model, transform, column):
    assert column in get_alarm_columns(
        clinic_model.drift(transform(make_clinic_frame(100, seed=1)))
    )


def test_reason_uses_labels_and_the_table_keeps_column_names(clinic_model):
    spec = clinic_model.model.spec
    pulse = spec.columns["pulse"].model_copy(update={"label": "Heart rate"})
    spec = type(spec).model_construct(**dict(spec) | {"columns": spec.columns | {"pulse": pulse}})
    model = LiveModel(replace(clinic_model.model, spec=spec))
    drift = model.drift(make_clinic_frame(100, seed=1).assign(pulse=110))
    assert "Heart rate (" in drift.reason and "pulse" in get_alarm_columns(drift)


def test_small_batch_or_small_shift_raises_no_alarm(clinic_model):
    assert not clinic_model.drift(make_clinic_frame(8, seed=1).assign(weight=200)).alarm
    large_batch = make_clinic_frame(100_000, seed=1)
    assert not clinic_model.drift(large_batch.assign(weight=large_batch["weight"] + 0.3)).alarm


@pytest.mark.integration
def test_constant_column_raises_no_alarm(tmp_path, store):
    train_in_process(
        write_dataset(tmp_path, make_clinic_frame(300).assign(pulse=70.1, marker=None)), store
    )
    assert (
        not logitflow.load("clinic", store)
        .drift(make_clinic_frame(90, 1).assign(pulse=70.1, marker=None))
        .alarm
    )


def test_labeled_batch_auc_equals_mann_whitney_statistic(clinic_model):
    frame = make_clinic_frame(500, seed=1)
    probabilities, is_ill = (
        clinic_model.predict(frame)["probability_ill"],
        frame["outcome"] == "ill",
    )
    expected = (
        stats.mannwhitneyu(probabilities[is_ill], probabilities[~is_ill]).statistic
        / is_ill.sum()
        / (~is_ill).sum()
    )
    assert clinic_model.drift(frame).performance.auc.value == pytest.approx(expected)
    assert clinic_model.drift(frame.drop(columns="outcome")).performance is None


@pytest.mark.parametrize("seed", range(20))
def test_p_values_equal_scipy(seed):
    rng = np.random.default_rng(seed)
    old, new = rng.integers(0, 10 ** (1 + seed % 4), size=(2, 5)) + 1
    counts = [[old[0], old[1]], [new[0], new[1]]]
    tails = [stats.fisher_exact(counts, alternative=tail).pvalue for tail in ("less", "greater")]
    p_value = compute_fisher_p_value(*map(int, (old[0], old[:2].sum(), new[0], new[:2].sum())))
    assert p_value == pytest.approx(min(1, 2 * min(tails)), rel=1e-6, abs=1e-200)
    samples = [np.repeat(np.arange(5), level_counts) for level_counts in (old, new)]
    rank_test = stats.mannwhitneyu(*samples, use_continuity=False, method="asymptotic")
    assert compute_location_shift(old, new).p_value == pytest.approx(
        rank_test.pvalue, rel=1e-6, abs=1e-200
    )


@pytest.mark.statistical
def test_repeated_visits_do_not_inflate_false_alarm_rate(tmp_path, store):
    def make_visits(patient_count, seed):
        frame = make_clinic_frame(patient_count, seed).assign(patient=range(patient_count))
        return frame.loc[frame.index.repeat(10)].assign(
            marker=np.random.default_rng(seed).normal(size=10 * patient_count)
        )

    train_in_process(
        write_dataset(tmp_path, make_visits(200, 0), 'group = "patient"'), store, epochs=2
    )
    model = logitflow.load("clinic", store)
    assert np.mean([model.drift(make_visits(20, seed)).alarm for seed in range(1, 61)]) <= 0.05
    assert get_alarm_columns(
        model.drift(make_visits(20, 1).assign(marker=lambda frame: frame["marker"] + 1))
    ) == ["marker"]


def test_alarm_kinds_identify_the_failed_checks(clinic_model):
    frame = make_clinic_frame(100, seed=1)
    assert not clinic_model.drift(frame).alarm_kinds
    assert clinic_model.drift(frame.assign(outcome="well")).alarm_kinds == {AlarmKind.EVENT_RATE}
    assert AlarmKind.REJECTED_ROWS in clinic_model.drift(frame.assign(pulse=999)).alarm_kinds


def test_notebook_shows_the_reason_and_the_table_of_columns(clinic_model):
    drift = clinic_model.drift(make_clinic_frame(100, seed=1))
    assert repr(drift) == f"<logitflow drift {drift.version}: {drift.reason}>"
    assert drift._repr_html_().count("<tr") == 1 + len(drift.columns)
