"""Leaks, errors in one region of a feature, and changes in the mix of cases."""

import numpy as np
import pandas as pd
import pytest
from support import CLINIC_SPEC, invoke_command, make_clinic_frame, train_in_process, write_dataset

from logitflow.schemas.loading import load_dataset
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

OLD_FRAME = make_clinic_frame(1500, intercept=-1)
NEW_FRAME = make_clinic_frame(500, seed=1, intercept=-1)


@pytest.fixture
def train_frames(tmp_path, store):
    def train(*frames, spec=CLINIC_SPEC, header=""):
        return train_in_process(write_dataset(tmp_path, pd.concat(frames), header, spec), store)

    return train


def mask_events(frame, fraction, seed=0):
    return (frame["outcome"] == "ill") & (np.random.default_rng(seed).random(len(frame)) < fraction)


def add_leak(frame):
    return frame.assign(ward=frame["ward"].mask(mask_events(frame, 0.3), "west"))


def test_first_version_with_a_leak_is_held_unless_it_is_allowed(train_frames, assert_held):
    assert_held(train_frames(add_leak(OLD_FRAME)), "target_leakage", 'ward is "west" are “ill”')
    spec = CLINIC_SPEC.replace("ward = {", "ward = { allow_leak = true,")
    assert train_frames(add_leak(OLD_FRAME), spec=spec).status == "promoted"


def test_promoted_leak_is_accepted_but_another_one_is_not(train_frames, store, assert_held):
    VersionStore(store, "clinic").promote(train_frames(add_leak(OLD_FRAME)).version)
    frames = add_leak(OLD_FRAME), add_leak(NEW_FRAME)
    assert train_frames(*frames).status == "promoted"
    frames = [
        frame.assign(pulse=frame["pulse"].mask(mask_events(frame, 0.5, seed=1), 0))
        for frame in frames
    ]
    failure = assert_held(train_frames(*frames), "target_leakage", "pulse is 0")
    assert "ward" not in failure.message


def test_init_keeps_the_keys_of_an_excluded_leak():
    add_leak(OLD_FRAME).to_csv("cases.csv", index=False)
    output = invoke_command("init", "cases.csv", "--target", "outcome", "--event", "ill").stdout
    assert "allow_leak" in output
    column = load_dataset("cases.toml").spec.columns["ward"]
    assert ("leak" in column.ignore, "west" in column.levels) == (True, True)


@pytest.mark.parametrize(
    ("corrupt_frame", "check_id", "predicate"),
    [
        (add_leak, "target_leakage", 'ward is "west"'),
        (
            lambda frame: frame.assign(weight=frame["weight"].mask(mask_events(frame, 0.6))),
            "target_leakage",
            "weight is missing",
        ),
        (
            lambda frame: frame.assign(
                outcome=frame["outcome"].mask(frame["grade"] == "low", "well")
            ),
            "target_leakage",
            'grade is "low"',
        ),
        (
            lambda frame: frame.assign(
                outcome=frame["outcome"].mask(
                    mask_events(frame, 0.8) & (frame["ward"] == "south"), "well"
                )
            ),
            "regional_residuals",
            'ward is "south"',
        ),
    ],
    ids=["a level", "missing", "all events lost", "most events lost"],
)
def test_error_in_one_region_of_the_new_rows_is_held(
    train_frames, corrupt_frame, check_id, predicate
):
    train_frames(OLD_FRAME)
    result = train_frames(OLD_FRAME, corrupt_frame(NEW_FRAME))
    check = next(check for check in result.checks if check.check_id == check_id)
    assert (result.status, check.status) == ("held", "failed")
    assert predicate in check.message


def test_one_sites_lost_events_are_held_if_the_site_is_only_a_subgroup(train_frames, assert_held):
    old, new = (f.assign(site=np.resize(list("abcd"), len(f))) for f in (OLD_FRAME, NEW_FRAME))
    train_frames(old, header='subgroups = ["site"]')
    new.loc[new["site"] == "c", "outcome"] = "well"
    result = train_frames(old, new, header='subgroups = ["site"]')
    assert_held(result, "regional_residuals", 'site is "c", 0%')


def test_old_values_that_are_backfilled_for_one_class_are_held(train_frames):
    missing_mask = np.arange(len(OLD_FRAME)) % 7 == 0
    frame = OLD_FRAME.assign(patient=OLD_FRAME.index)
    train_frames(frame.assign(weight=frame["weight"].mask(missing_mask)), header='id = "patient"')
    frame["weight"] = frame["weight"].mask(missing_mask & (frame["outcome"] == "well"))
    result = train_frames(frame, header='id = "patient"')
    assert (result.status, "weight is missing" in result.reason) == ("held", True)


def test_change_of_case_mix_is_promoted(reference, store):
    """The first 900 passengers are of every class, and the next 200 all of the third."""
    frame = pd.read_csv(reference / "titanic3.csv")[["survived", "pclass", "sex", "age", "fare"]]
    frame[:900].to_csv("cases.csv", index=False)
    invoke_command("init", "cases.csv", "--target", "survived", "--event", "1")
    assert train_in_process("cases.toml", store).status == "promoted"
    frame[:1100].to_csv("cases.csv", index=False)
    result = train_in_process("cases.toml", store)
    assert result.status == "promoted", result.reason


@pytest.mark.parametrize(("column", "names_unit"), [("weight", True), ("marker", False)])
def test_unit_is_named_only_if_the_outcomes_fit_the_old_scale(
    train_frames, assert_held, column, names_unit
):
    old, new = (make_clinic_frame(n, n, weights=(0.9, -0.8, 0)) for n in (800, 300))
    train_frames(old)
    result = train_frames(old, new.assign(**{column: new[column] * 10}))
    failure = assert_held(result, "feature_units", column)
    assert ("unit" in failure.message) == names_unit
