"""The manual's references against the code, and its tutorial and examples as a user runs them."""

import inspect
import json
import re
import runpy
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sklearn.ensemble  # noqa: F401 - it loads the OpenMP library, so that it can be limited
from services import ServiceProcess
from support import ROOT, run_command
from threadpoolctl import threadpool_limits

import logitflow
from logitflow import AdditiveClassifier
from logitflow.api import LiveModel
from logitflow.cli.main import main
from logitflow.gate.checks import CHECKS
from logitflow.schemas.columns import Column, Target
from logitflow.schemas.spec import Gate, Scoring, Spec, Training
from logitflow.store.versions import VersionStore

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def read_table_keys(page_name, heading):
    """Return the code spans in the first column of the table under `heading`."""
    section = (DOCS / page_name).read_text().partition(f"# {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\|(.*?)\|", section.partition("|---")[2], re.MULTILINE)
    return re.findall(r"`(.*?)`", "".join(rows))


def test_command_reference_is_current():
    generator = runpy.run_path(DOCS / "generate_commands.py")
    assert generator["build_page"]() == (DOCS / "commands.md").read_text()


def test_spec_reference_has_every_key():
    sections = {"target": Target, "columns": Column, "training": Training, "gate": Gate}
    sections["scoring"] = Scoring
    for name, section in sections.items():
        assert set(read_table_keys("spec.md", f"`[{name}]`")) == section.model_fields.keys()
    expected = (Spec.model_fields.keys() - sections.keys()) | {"extends"}
    assert set(read_table_keys("spec.md", "Top level")) == expected


def test_gate_reference_has_every_check_in_order():
    expected = [check.__name__.removeprefix("check_") for check in CHECKS]
    assert read_table_keys("gate.md", "The gate") == expected


def test_python_reference_has_the_real_parameters():
    assert set(read_table_keys("estimator.md", "Parameters")) == set(
        AdditiveClassifier().get_params()
    )
    for owner, calls in (
        (LiveModel, read_table_keys("python.md", "A stored version")),
        (AdditiveClassifier, read_table_keys("estimator.md", "Methods")),
    ):
        assert len(calls) > 5
        for call in calls:
            name, *parameters = re.findall(r"\w+", call)
            assert list(inspect.signature(getattr(owner, name)).parameters) == ["self", *parameters]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    for line in re.findall(
        r"^logitflow (?!.*(?:DATASET|SOURCE))(.*)", page.read_text(), re.MULTILINE
    ):
        name, *arguments = shlex.split(line, comments=True)
        main.commands[name].make_context(name, arguments)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, path


def test_readme_shows_the_real_output(colic_store):
    [session] = re.findall(r"```console\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    model = logitflow.load(store=colic_store)
    [prediction] = model.predict(dict(re.findall(r"--case (\w+)=(\w+)", session))).to_dict(
        "records"
    )
    assert f"promoted: {model.stored.manifest.reason}\n" in session
    for name in ("probability_lived", "low", "high"):
        assert f"{name}: {prediction[name]:.3f}\n" in session
    for name in ("band", "reasons"):
        assert f"{name}: {prediction[name]}\n" in session


@pytest.mark.integration
def test_tutorial_runs_as_written(tmp_path):
    (ROOT / "examples/simulate_loans.py").copy_into(tmp_path)
    outputs, environment = {}, {"BROWSER": "true", "LOGITFLOW_HOME": tmp_path / "home"}
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL
    ):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for line in code.splitlines() if language == "sh" else ():
            program, name, *arguments = shlex.split(line, comments=True)
            if program == "python":
                runpy.run_path(name)
            elif name == "serve":
                with ServiceProcess(tmp_path / "home", *arguments) as service:
                    assert service.startup["datasets"]["loans"]["next_run"].endswith(
                        "T02:00:00+00:00"
                    )
            else:
                result = run_command(name, *arguments, **environment)
                assert result.returncode == ("exits with 1" in line), result.stderr
                outputs[name] = result.stdout
    assert "held: The scale of the values has changed in income" in outputs["train"]
    live_id = VersionStore(None, "loans").get_live_id()
    assert live_id in outputs["trace"]
    assert "could not be tested yet" in outputs["monitor"]
    with closing(sqlite3.connect("crm.db")) as connection:
        query = "select version, count(distinct loan_id) from scores"
        assert connection.execute(query).fetchall() == [(live_id, 105)]


def test_scorecard_example_runs():
    variables = runpy.run_path(ROOT / "examples/scorecard.py")
    assert len(variables["errors"]) > 1000
    assert variables["errors"].max() < 1e-6
    assert "Seniority" in Path("scorecard.html").read_text()


def test_notebook_runs():
    variables = {}
    for cell in json.loads((ROOT / "examples/compare_models.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            with threadpool_limits(1):  # OpenMP's threads would spin against the other tests
                exec("".join(cell["source"]), variables)
    scores = {name: result["test_neg_log_loss"] for name, result in variables["results"].items()}
    assert scores["logitflow"] > scores["logistic regression"]
