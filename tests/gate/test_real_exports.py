"""Realistic data errors and valid changes of an export, with and without an ID column."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import (
    CLINIC_SPEC,
    invoke_command,
    make_clinic_frame,
    make_narrow_frame,
    train_in_process,
    train_without_publishing,
    write_dataset,
)

from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

ID_KEY = 'id = "patient"'
FRAME = make_clinic_frame(3200, intercept=-2).assign(patient=np.arange(3200) + 10_000)
BASE_FRAME = FRAME[:2000]
BASE_MASK = FRAME.index < 2000
EVENT_MASK = FRAME["outcome"] == "ill"
FLIPPED_LABELS = FRAME["outcome"].map({"ill": "well", "well": "ill"})


@pytest.fixture(params=[ID_KEY, ""], ids=["with an ID", "without"])
def retrain(request, tmp_path, store):
    """A function that trains on a frame, after a version of BASE_FRAME has gone live."""

    def train_on_frame(frame, train=train_in_process, spec=CLINIC_SPEC, **options):
        if not request.param:
            frame = frame.drop(columns="patient")
        spec_path = write_dataset(tmp_path, frame, request.param, spec)
        return train(spec_path, store, **{"epochs": 2} | options)

    train_on_frame.first_result = train_on_frame(BASE_FRAME)
    return train_on_frame


def clear_new_events(row_count):
    return FRAME[:row_count].assign(outcome=FRAME["outcome"].where(BASE_MASK, "well"))


def mask_base_labels(row_mask, label=np.nan):
    return BASE_FRAME.assign(outcome=BASE_FRAME["outcome"].mask(row_mask, label))


REVERSED_SCALE_FRAME = FRAME.assign(pulse=FRAME["pulse"].where(BASE_MASK, 160 - FRAME["pulse"]))
# The check that fails, values in its message, and the export.
CORRUPT_EXPORTS = [
    ("removed_rows", ["export"], BASE_FRAME.sort_values("outcome", ascending=False)[:1700]),
    ("event_rate", [" 600 ", " 0% ", "“ill”"], clear_new_events(2600)),
    ("removed_rows", ["outcome"], mask_base_labels(EVENT_MASK & (FRAME.index % 5 > 0))),
    ("label_rewrites", [], mask_base_labels(EVENT_MASK & (FRAME.index % 2 > 0), "well")),
    ("feature_rewrites", [], BASE_FRAME.assign(weight=np.sort(BASE_FRAME["weight"]))),
    ("regional_residuals", ["pulse"], REVERSED_SCALE_FRAME),
]


@pytest.mark.parametrize(("check_id", "message_values", "frame"), CORRUPT_EXPORTS)
def test_corrupt_export_is_held_by_the_expected_check(
    retrain, assert_held, check_id, message_values, frame
):
    assert_held(retrain(frame), check_id, *message_values)


def test_recent_error_is_not_diluted_by_earlier_valid_rows(retrain, assert_held):
    assert retrain(FRAME[:2200]).status == "promoted"
    frame = FRAME[:2280].assign(outcome=FRAME["outcome"].where(FRAME.index < 2200, "well"))
    assert_held(retrain(frame), "event_rate", " 80 ", " 0% ")


def test_worse_settings_are_held_and_equivalent_settings_hide_no_error(retrain, assert_held):
    assert_held(
        retrain(BASE_FRAME, optimizer="sga", step_size=0.3, epochs=20), "settings_regression"
    )
    assert retrain(BASE_FRAME, optimizer="batch", epochs=500).status == "promoted"
    assert retrain(REVERSED_SCALE_FRAME, optimizer="batch", epochs=500).status == "held"


def test_export_is_promoted_once_the_spec_declares_its_missing_code(retrain):
    frame = FRAME[:2600].assign(weight=FRAME["weight"].mask(FRAME.index % 9 == 0, 0))
    assert retrain(frame).status == "held"
    corrected_spec = CLINIC_SPEC.replace('unit = "kg"', 'unit = "kg", missing = [0]')
    result = retrain(frame, spec=corrected_spec)
    assert result.status == "promoted", result.reason


def test_duplicated_export_equals_the_deduplicated_export(retrain):
    assert retrain(pd.concat([BASE_FRAME, BASE_FRAME])).status == "unchanged"
    assert retrain(pd.concat([FRAME[:2300]] * 2)).status == "promoted"
    assert retrain(FRAME[:2300]).status == "unchanged"


def test_report_counts_the_changed_rows(retrain):
    retrain(FRAME[:2200].assign(outcome=FRAME["outcome"].where(FRAME.index < 2160)))
    frame = FRAME[25:2500].assign(outcome=FRAME["outcome"].mask(FRAME.index < 40, FLIPPED_LABELS))
    frame.loc[100:106, "pulse"] += 1
    _, _, review, document = retrain(
        frame.sample(frac=1, random_state=0), train_without_publishing, report=True
    )
    assert review.decision.status == "promoted"
    assert "300 are new, 22 corrected, 40 newly labeled and 25 removed" in document.markdown
    assert "does not show which model is better" in document.markdown


def test_export_with_only_events_labeled_is_held_until_the_other_labels_arrive(
    retrain, assert_held
):
    incomplete_frame = FRAME[:2300].assign(outcome=FRAME["outcome"].where(EVENT_MASK | BASE_MASK))
    assert_held(retrain(incomplete_frame), "pending_labels")
    assert retrain(FRAME[:2300]).status == "promoted"


def test_rows_of_a_wide_table_match_when_two_features_are_recomputed(tmp_path, store):
    rng = np.random.default_rng(0)
    noise_features = {f"x{index}": rng.random(900) for index in range(31)}
    frame = FRAME[:900].drop(columns="patient").assign(**noise_features)
    spec = CLINIC_SPEC + "".join(f"{name} = {{}}\n" for name in noise_features)
    for month in range(4):
        export = frame[: 600 + 50 * month].assign(weight=frame["weight"] + month / 10)
        export = export.assign(x7=frame["x7"] + month / 1000).sample(frac=1, random_state=month)
        result = train_in_process(write_dataset(tmp_path, export, spec=spec), store, epochs=2)
        assert result.status == "promoted"
    assert "(150 so far)" in result.reason


@pytest.mark.parametrize("row_order", [slice(None), slice(None, None, -1)])
def test_rewriting_every_row_hides_no_error_in_the_new_rows(retrain, assert_held, row_order):
    def rewrite_rows(frame):
        return frame.assign(weight=frame["weight"] + 0.1, pulse=frame["pulse"] + 0.1)[row_order]

    assert_held(retrain(rewrite_rows(clear_new_events(2900))), "event_rate", "0% ", "“ill”")
    assert retrain(rewrite_rows(FRAME[:2900])).status == "promoted"


def test_narrow_rolling_window_is_matched_by_row_order(tmp_path, store, assert_held):
    frame = make_narrow_frame(2000, seed=0)
    train_in_process(write_dataset(tmp_path, frame[:1500]), store, epochs=2)
    frame.loc[1500:, "outcome"] = "well"
    result = train_in_process(write_dataset(tmp_path, frame[100:1600]), store, epochs=2)
    assert_held(result, "event_rate", " 100 ", " 0% ")


def test_row_number_is_not_used_as_an_id(tmp_path, store):
    def write_window(start):
        frame = FRAME[start : start + 2000].assign(patient=range(2000))
        return write_dataset(tmp_path, frame, ID_KEY)

    train_in_process(write_window(0), store, epochs=2)
    _, _, review, _ = train_without_publishing(write_window(300), store, epochs=2)
    record_diff = review.record_diff
    assert (record_diff.is_id_reused, record_diff.added_count, record_diff.removed_count) == (
        True,
        300,
        300,
    )


def test_manually_promoted_event_rate_change_is_not_held_again(retrain, store, assert_held):
    new_frame = make_clinic_frame(1200, seed=1, intercept=-0.3).assign(patient=range(1200))
    held = retrain(pd.concat([BASE_FRAME, new_frame[:600]]))
    assert_held(held, "event_rate")
    VersionStore(store, "clinic").promote(held.version)
    assert retrain(pd.concat([BASE_FRAME, new_frame])).status == "promoted"


@pytest.mark.parametrize("deleted_name", ["private", "private/key", "history.jsonl", "live"])
def test_deleted_store_file_promotes_neither_a_held_nor_a_rolled_back_export(
    retrain, store, deleted_name
):
    retrain(FRAME[:2100])
    VersionStore(store, "clinic").roll_back()
    assert retrain(clear_new_events(2600)).status == "held"
    path = store / "clinic" / deleted_name
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    for frame in (FRAME[:2100], FRAME[:2100][::-1], clear_new_events(2600), clear_new_events(2700)):
        assert retrain(frame).status != "promoted"
    assert retrain(clear_new_events(2600), force=True).status == "held"
    assert VersionStore(store, "clinic").get_version().id == retrain.first_result.version


def test_both_remedies_for_lost_fingerprints_work(retrain, store, assert_held):
    private_directory = store / "clinic/private"
    shutil.move(private_directory, "backup")
    held = retrain(FRAME[:2100])
    assert_held(held, "reference_fingerprints")
    shutil.copytree(store, "other")
    shutil.copytree("backup", private_directory, dirs_exist_ok=True)
    assert retrain(FRAME[:2100], force=True).status == "promoted"
    shutil.rmtree(store)
    shutil.move("other", store)
    [promote_command] = re.findall(r"`logitflow (promote .*?)`", held.reason)
    assert invoke_command(*shlex.split(promote_command)).exit_code == 0
    assert "(50 so far)" in retrain(FRAME[:2150]).reason


def test_deleted_history_is_rebuilt_identically(retrain, store):
    version_store = VersionStore(store, "clinic")
    retrain(FRAME[:2400])
    retrain(FRAME[:2450])
    version_store.roll_back()
    version_store.promote(retrain(FRAME[:1000]).version)
    retrain(FRAME[:1050])
    version_store.roll_back()

    def read_entries():
        return [
            replace(entry, time="", reason="", user=None) for entry in version_store.read_history()
        ]

    expected_entries = read_entries()
    for path in store.glob("clinic/history*"):
        path.unlink()
    assert read_entries() == expected_entries
    (store / "clinic/live").unlink()
    assert "logitflow promote" in invoke_command("predict", "clinic", "--case", "pulse=80").stderr
    version_store.promote(retrain.first_result.version)
    assert retrain(FRAME[:2100]).status == "waiting"  # an older version is pinned


def test_no_id_is_stored(tmp_path, store):
    frame = BASE_FRAME.assign(patient=[f"PRIVATE-{index}" for index in range(2000)])
    train_in_process(write_dataset(tmp_path, frame, ID_KEY), store, epochs=2)
    assert not any(b"PRIVATE" in path.read_bytes() for path in store.rglob("*") if path.is_file())


def test_corrected_labels_update_the_expected_event_rate(tmp_path, store):
    frame = make_clinic_frame(1300, intercept=-3.5)
    mislabeled_frame = frame[:600].assign(outcome=frame["outcome"].mask(frame.index < 70, "ill"))
    first_result = train_in_process(write_dataset(tmp_path, mislabeled_frame), store, epochs=2)
    assert first_result.status == "promoted"
    result = train_in_process(write_dataset(tmp_path, frame), store, epochs=2)
    assert result.status == "promoted", result.reason
