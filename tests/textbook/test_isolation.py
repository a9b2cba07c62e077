import re
import shutil
import sys

import pytest
from support import ROOT, make_clinic_frame, run_command, write_dataset

pytestmark = pytest.mark.integration

TRAINING_SCRIPT = """
from logitflow.flows.train import run_training_steps
from logitflow.schemas.loading import load_dataset
from logitflow.store.versions import VersionStore

store = VersionStore("artifacts", "clinic")
result = run_training_steps(load_dataset("clinic.toml"), store)
print(result.status, *store.get_version().metrics.models)
"""


def test_pipeline_runs_without_the_textbook_package(tmp_path, store):
    package_directory = tmp_path / "logitflow"
    shutil.copytree(
        ROOT / "src/logitflow", package_directory, ignore=shutil.ignore_patterns("textbook")
    )
    flow = package_directory / "flows/train.py"
    lines = [line for line in flow.read_text().splitlines() if "logitflow.textbook" not in line]
    text = re.sub(r"\*\*TEXTBOOK_TRAINERS|\w*textbook_section", "", "\n".join(lines))
    flow.write_text(text)
    write_dataset(tmp_path, make_clinic_frame(300))
    process = run_command("-c", TRAINING_SCRIPT, program=sys.executable)
    assert process.stdout == "promoted newton/standardised newton/additive baseline\n", (
        process.stderr
    )
    [report] = store.glob("clinic/versions/*/report.md")
    assert "## Feature effects" in report.read_text()
    assert "## The optimizers" not in report.read_text()
