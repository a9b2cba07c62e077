"""A store that release 0.3.0 wrote, from simulated rows. Never regenerate it.

`clinic` has random effects, a prediction log, a check, a pin and a waiting version. `boosted` has
trees and weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import invoke_command

import logitflow
from logitflow.store.history import find_pin
from logitflow.store.versions import VersionStore

COLUMNS = ["probability_ill", "low", "high"]


@pytest.fixture(autouse=True)
def _copy_store(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-3"), tmp_path, dirs_exist_ok=True)


def test_every_version_predicts_as_recorded():
    recorded = pd.read_csv("predictions.csv").groupby(["dataset", "version"])
    assert len(recorded) == 3
    for (dataset, version), expected in recorded:
        actual = logitflow.load(dataset, version=version).predict("cases.csv")
        np.testing.assert_allclose(actual[COLUMNS], expected[COLUMNS], atol=1e-6)


def test_history_checks_and_prediction_log_are_read():
    store = VersionStore(None, "clinic")
    versions = json.loads(invoke_command("versions", "clinic", "--json").stdout)
    assert [version["status"] for version in versions] == ["live", "waiting"]
    assert find_pin(store.read_history()).note == "Audit"
    assert [check.served.case_count for check in store.read_checks()] == [50]
    trace = json.loads(invoke_command("trace", "clinic", "--id", "1750", "--json").stdout)
    expected = pd.read_csv("predictions.csv")["probability_ill"][0]
    assert [entry["probability"] for entry in trace["predictions"]] == [pytest.approx(expected)]
