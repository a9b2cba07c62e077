"""The gate's decisions on changed exports."""

import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from support import (
    CLINIC_SPEC,
    COLIC,
    make_clinic_frame,
    make_narrow_frame,
    read_published_json,
    snapshot_directory,
    train_in_process,
    write_dataset,
)

from logitflow.gate import candidate
from logitflow.gate.checks import CHECKS
from logitflow.gate.decision import DecisionCode
from logitflow.model import newton
from logitflow.store.versions import VersionStore

BASE_FRAME = make_clinic_frame(400)


@pytest.fixture
def retrain(tmp_path, store):
    """A function that trains on the given frames, after a version of BASE_FRAME has gone live."""

    def train_on_frames(*frames, spec_header="", spec=CLINIC_SPEC, **options):
        spec_path = write_dataset(tmp_path, pd.concat(frames), spec_header, spec)
        return train_in_process(spec_path, store, epochs=5, **options)

    train_on_frames.first_result = train_on_frames(BASE_FRAME)
    assert train_on_frames.first_result.status == "promoted"
    return train_on_frames


def swap_labels(frame):
    return frame.replace({"outcome": {"ill": "well", "well": "ill"}})


def shuffle_labels(frame):
    return frame.assign(outcome=np.random.default_rng(0).permutation(frame["outcome"]))


def test_same_rows_in_another_format_and_order_are_unchanged(retrain, store):
    snapshot = snapshot_directory(store)
    reordered = BASE_FRAME.sample(frac=1, random_state=0).iloc[:, ::-1]
    reordered.rename(columns=str.upper).to_excel("new.xlsx")
    result = train_in_process("clinic.toml", store, "new.xlsx", epochs=5)
    assert (result.status, result.version) == ("unchanged", retrain.first_result.version)
    assert result.checks == ()
    assert snapshot_directory(store) == snapshot


def test_result_has_every_check_as_valid_json(retrain):
    for result in (retrain.first_result, retrain(BASE_FRAME, make_clinic_frame(100, seed=1))):
        checks = json.loads(json.dumps(asdict(result), allow_nan=False))["checks"]
        assert len({check["check_id"] for check in checks}) == len(CHECKS)
        assert {check["status"] for check in checks} == {"passed", "skipped"}
        assert list(checks[0]) == ["check_id", "status", "statistic", "threshold", "message"]


@pytest.mark.integration
def test_same_rows_with_other_settings_are_promoted(retrain, monkeypatch, decision_codes):
    spec_without_marker = CLINIC_SPEC.replace("marker = {}", 'marker = { ignore = "costly" }')
    results = [
        retrain(BASE_FRAME, force=True),
        retrain(BASE_FRAME, seed=1),
        retrain(BASE_FRAME, optimizer="sga"),
        retrain(BASE_FRAME, spec=spec_without_marker),
        retrain(BASE_FRAME),
    ]
    monkeypatch.setattr(candidate, "installed", lambda package: "99")
    results.append(retrain(BASE_FRAME))
    assert [result.status for result in results] == ["promoted"] * 6
    assert decision_codes[-6:] == [DecisionCode.NO_NEW_ROWS] * 6


def test_first_model_without_skill_is_held(tmp_path, store):
    result = train_in_process(write_dataset(tmp_path, shuffle_labels(BASE_FRAME)), store)
    assert (result.status, VersionStore(store, "clinic").get_live_id()) == ("held", None)


@pytest.mark.statistical
@pytest.mark.parametrize("new_row_count", [40, 300])
def test_new_rows_from_the_same_population_are_promoted(tmp_path, new_row_count):
    promotions = []
    for seed in range(20):
        frame = make_clinic_frame(300 + new_row_count, seed + 100)
        for export in (frame[:300], frame):
            spec_path = write_dataset(tmp_path, export)
            result = train_in_process(spec_path, tmp_path / str(seed), epochs=2)
        promotions.append(result.status == "promoted")
    assert np.mean(promotions) >= 0.9


@pytest.mark.statistical
def test_new_horse_colic_rows_are_promoted(tmp_path):
    promotions = []
    for seed in range(20):
        frame = pd.read_csv(COLIC, dtype=str).sample(frac=1, random_state=seed)
        for export in (frame[:230], frame):
            export.to_csv("horses.csv", index=False)
            result = train_in_process("horse-colic", tmp_path / str(seed), "horses.csv", epochs=2)
        promotions.append(result.status == "promoted")
    assert np.mean(promotions) >= 0.9


@pytest.mark.statistical
@pytest.mark.parametrize(
    "shift", [{"weights": (-0.9, -0.8, 0.6)}, {"weights": (0, 1.2, 1.5)}, {"intercept": 0.3}]
)
def test_concept_drift_that_the_candidate_fits_better_is_promoted(retrain, shift, decision_codes):
    result = retrain(BASE_FRAME, make_clinic_frame(600, seed=1, **shift))
    assert (result.status, decision_codes[-1]) == ("promoted", DecisionCode.SUPERIOR), result.reason


def test_covariate_shift_is_not_a_unit_change(retrain):
    # The intercept keeps the labels consistent with the added 18 kg.
    new_frame = make_clinic_frame(200, seed=1, intercept=-0.3 + 0.9 * 18 / 12)
    heavier_frame = new_frame.assign(weight=new_frame["weight"] + 18)
    assert retrain(BASE_FRAME, heavier_frame).status == "promoted"


# The check that fails, the feature that it names, and that feature's corrupt values.
FEATURE_ERRORS = [
    ("missing_values", "pulse", None),
    ("missing_values", "ward", None),
    ("feature_units", "weight", lambda frame: frame["weight"] * 2.2046),
    ("feature_units", "marker", lambda frame: frame["marker"] / 1000),
    ("feature_units", "pulse", lambda frame: frame["pulse"] / 60),
    ("target_leakage", "marker", lambda frame: 1.0 * (frame["outcome"] == "ill")),
    ("target_leakage", "grade", lambda frame: frame["grade"].where(frame["outcome"] == "ill")),
    (
        "target_leakage",
        "ward",
        lambda frame: frame["outcome"].map({"ill": "east", "well": "north"}),
    ),
]


@pytest.mark.integration
@pytest.mark.parametrize("corrupts_old_rows", [True, False])
@pytest.mark.parametrize(("check_id", "feature", "corrupt_values"), FEATURE_ERRORS)
def test_corrupt_feature_is_held_and_named(
    retrain, store, assert_held, check_id, feature, corrupt_values, corrupts_old_rows
):
    corruption = {feature: corrupt_values}
    old_frame = BASE_FRAME.assign(**corruption) if corrupts_old_rows else BASE_FRAME
    result = retrain(old_frame, make_clinic_frame(60, seed=1).assign(**corruption))
    assert_held(result, check_id, feature)
    assert VersionStore(store, "clinic").get_live_id() == retrain.first_result.version
    assert read_published_json(result, "manifest.json")["reason"] == result.reason


@pytest.mark.integration
@pytest.mark.parametrize(
    ("old_frame", "check_id"),
    [(swap_labels(BASE_FRAME), "label_rewrites"), (BASE_FRAME, "swapped_labels")],
)
def test_swapped_labels_are_held(retrain, store, assert_held, old_frame, check_id):
    result = retrain(old_frame, swap_labels(make_clinic_frame(60, seed=1)))
    assert_held(result, check_id)
    assert VersionStore(store, "clinic").get_live_id() == retrain.first_result.version
    assert read_published_json(result, "manifest.json")["reason"] == result.reason


@pytest.mark.integration
def test_swapped_labels_are_held_when_they_outnumber_the_old_rows(retrain, assert_held):
    assert_held(retrain(BASE_FRAME, swap_labels(make_clinic_frame(2000, seed=1))), "swapped_labels")


@pytest.mark.integration
def test_shuffled_labels_are_held_and_stay_held(retrain, store, assert_held):
    held = retrain(shuffle_labels(BASE_FRAME))
    assert held.status == "held"
    assert retrain(shuffle_labels(BASE_FRAME)) == replace(held, checks=())
    assert len(VersionStore(store, "clinic").list_versions()) == 2
    result = retrain(BASE_FRAME, shuffle_labels(make_clinic_frame(150, seed=1)))
    assert_held(result, "shuffled_labels")


@pytest.mark.integration
def test_unconverged_fit_is_held(retrain, monkeypatch, assert_held):
    monkeypatch.setattr(newton, "_MAX_ITERATION_COUNT", 2)
    assert_held(retrain(BASE_FRAME, spec_header="penalty = 1"), "convergence")


@pytest.mark.integration
def test_halved_export_is_held_unless_rolling_window_is_set(retrain, assert_held):
    failure = assert_held(retrain(BASE_FRAME[:200]), "dataset_size", "400")
    assert (failure.statistic, failure.threshold) == (200, 320)
    assert retrain(BASE_FRAME[:200], spec_header="gate.rolling_window = true").status == "promoted"


@pytest.mark.integration
def test_corrupt_rows_accumulate_until_they_are_held(retrain, decision_codes):
    corrupt_frame = swap_labels(make_clinic_frame(60, seed=1))
    results = [retrain(BASE_FRAME, corrupt_frame[:row_count]) for row_count in range(3, 60, 6)]
    assert decision_codes[-len(results)] == DecisionCode.INCONCLUSIVE
    assert [result.status for result in results[5:]] == ["held"] * 5
    assert retrain.first_result.version in results[-1].reason


@pytest.mark.integration
def test_removed_rows_accumulate_until_they_are_held(retrain):
    statuses = [retrain(BASE_FRAME[:row_count]).status for row_count in (370, 340, 310)]
    assert statuses == ["promoted", "promoted", "held"]


def test_duplicate_source_file_adds_no_rows(retrain, store):
    shutil.copy("clinic.csv", "copy.csv")
    result = train_in_process("clinic.toml", store, "clinic.csv", "copy.csv", epochs=5)
    assert result.status == "unchanged"


@pytest.mark.integration
def test_dropped_feature_or_reversed_target_replaces_the_reference(retrain, decision_codes):
    spec = CLINIC_SPEC.replace("marker = {}", "")
    assert "marker" in retrain(BASE_FRAME.drop(columns="marker"), spec=spec).reason
    spec = spec.replace('"ill"', "X").replace('"well"', '"ill"').replace("X", '"well"')
    retrain(BASE_FRAME, spec=spec)
    assert decision_codes[-2:] == [DecisionCode.NOT_COMPARABLE] * 2
    assert retrain(BASE_FRAME, make_clinic_frame(100, seed=1), spec=spec).status == "promoted"


def test_swapped_labels_are_held_when_a_feature_is_dropped(retrain, assert_held):
    frame = swap_labels(BASE_FRAME).drop(columns="marker")
    assert_held(retrain(frame, spec=CLINIC_SPEC.replace("marker = {}", "")), "swapped_labels")


def test_level_that_now_occurs_with_one_class_is_a_leak(retrain, assert_held):
    new_frame = make_clinic_frame(300, seed=1)
    leak_mask = (new_frame["outcome"] == "ill") & (np.arange(300) % 7 > 0)
    result = retrain(BASE_FRAME, new_frame.assign(ward=np.where(leak_mask, "east", "north")))
    assert_held(result, "target_leakage", "ward")


def test_two_mispredicted_rows_are_not_swapped_labels(retrain, decision_codes):
    new_frame = make_clinic_frame(2, seed=1).assign(weight=[125, 126], pulse=50, outcome="well")
    retrain(BASE_FRAME, new_frame)
    assert decision_codes[-1] == DecisionCode.INCONCLUSIVE


@pytest.mark.integration
def test_unit_change_of_a_sparse_feature_is_held(tmp_path, store, assert_held):
    frame = make_clinic_frame(500)
    frame["marker"] = np.where(frame.index % 12, 0, frame["pulse"])
    train_in_process(write_dataset(tmp_path, frame[:400]), store, epochs=2)
    frame.loc[400:, "marker"] /= 1000
    result = train_in_process(write_dataset(tmp_path, frame), store, epochs=2)
    assert_held(result, "feature_units", "marker")


@pytest.mark.statistical
def test_narrow_table_is_promoted_when_it_grows_or_rolls_and_held_when_swapped(tmp_path):
    for seed in range(6):
        frame = make_narrow_frame(1200, seed)
        statuses = []
        for export in (frame[:600], frame[:750], frame[150:900], frame[600:], swap_labels(frame)):
            spec_path = write_dataset(tmp_path, export, "gate.rolling_window = true")
            statuses.append(train_in_process(spec_path, tmp_path / str(seed), epochs=2).status)
        assert statuses == ["promoted"] * 4 + ["held"]


def test_single_binary_feature_has_its_exact_auc(tmp_path, store):
    contingency_counts = [30, 10, 190, 570]
    frame = make_clinic_frame(800).assign(
        weight=np.repeat([1, 1, 0, 0], contingency_counts),
        pulse=0,
        marker=0,
        ward=None,
        grade=None,
        outcome=np.repeat(["ill", "well"] * 2, contingency_counts),
    )
    result = train_in_process(write_dataset(tmp_path, frame), store)
    assert result.status == "promoted"
    auc = read_published_json(result)["performance"]["auc"]["value"]
    assert auc == pytest.approx((1 + 30 / 220 - 10 / 580) / 2, abs=0.002)


@pytest.mark.integration
def test_small_batch_in_another_unit_is_held(tmp_path, store, assert_held):
    frame = make_clinic_frame(3015)
    for row_count in (2900, 3000):
        train_in_process(write_dataset(tmp_path, frame[:row_count]), store, epochs=1)
    frame.loc[3000:, "weight"] *= 1000
    result = train_in_process(write_dataset(tmp_path, frame), store, epochs=1)
    assert_held(result, "feature_units", "weight (15 of the 15")
