"""A store that commit 6080eb0 wrote, from simulated rows. Never regenerate it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from rewording import update_wording
from support import invoke_command, make_clinic_frame, train_in_process

import logitflow

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture(autouse=True)
def _copy_store(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)


def test_every_version_opens_and_predicts_as_recorded():
    assert invoke_command("versions", "clinic").exit_code == 0
    expected = pd.read_csv("scores.csv", dtype={"reasons": str, "notes": str}).fillna(
        {"reasons": "", "notes": ""}
    )
    expected["notes"] = expected["notes"].map(update_wording)
    assert expected["version"].nunique() == 2
    for version, rows in expected.groupby("version"):
        scored = logitflow.load("clinic", version=version).predict(rows.iloc[:, :5])
        pd.testing.assert_frame_equal(scored, rows[scored.columns], atol=1e-12, rtol=0)


@pytest.mark.integration
def test_history_and_digests_remain_usable(store):
    assert invoke_command("rollback", "clinic").exit_code == 0
    pd.concat([pd.read_csv("clinic.csv")[:150], make_clinic_frame(7, seed=9)]).to_csv(
        "more.csv", index=False
    )
    assert "(7 so far)" in train_in_process("clinic.toml", store, "more.csv").reason
