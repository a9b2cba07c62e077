"""The package, installed outside the checkout and run as the README shows."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT, invoke_command, make_clinic_frame, run_command, write_dataset

from logitflow.cli.main import main


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the files that git tracks, as they are now."""
    directory = tmp_path_factory.mktemp("clone")
    tracked = run_command(
        "ls-files", "--cached", "--others", "--exclude-standard", program="git", cwd=ROOT
    )
    for name in tracked.stdout.splitlines():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name, follow_symlinks=False)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        assert run_command(*arguments, program="git", cwd=directory).returncode == 0
    return directory


def run_pip(python, *arguments):
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    process = run_command("-m", "pip", *arguments, *offline, program=python)
    assert process.returncode == 0, process.stderr


def install_package(directory, requirement):
    """Install into a new environment that reuses this one's libraries, and return the command."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    [packages] = directory.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run_pip(directory / "bin/python", "install", "--ignore-installed", requirement)
    assert [p.name for p in packages.iterdir() if p.suffix not in (".pth", ".dist-info")] == [
        "logitflow"
    ]
    return directory / "bin/logitflow"


def assert_trains_from_csv_and_sqlite(program):
    frame = make_clinic_frame(400)
    spec_path = write_dataset(Path(), frame[:350])
    with closing(sqlite3.connect("clinic.db")) as connection:
        frame.to_sql("visits", connection, index=False)
    for options in ([], ["--source", "sqlite:///clinic.db", "--query", "select * from visits"]):
        process = run_command("train", spec_path, "--epochs=1", "--json", *options, program=program)
        assert process.returncode == 0, process.stderr
        assert json.loads(process.stdout)["status"] == "promoted"


@pytest.mark.integration
def test_wheel_contains_every_tracked_file_and_runs_the_readme(clone, tmp_path, tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    run_pip(sys.executable, "wheel", "--wheel-dir", build, clone)
    [wheel] = build.glob("*.whl")
    tracked = run_command(
        "ls-files", "src", "flows", "tasks", "schemas", program="git", cwd=clone
    ).stdout.split()
    expected = {
        "logitflow/" + n.removeprefix("src/logitflow/") for n in tracked if not (clone / n).is_dir()
    }
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in n} == expected

    program = install_package(build / "environment", wheel)
    make_clinic_frame(300).replace("ill", "died").to_csv("cases.csv", index=False)
    make_clinic_frame(40, seed=1).drop(columns="outcome").to_excel("today.xlsx", index=False)
    readme = (ROOT / "README.md").read_text()
    lines = re.findall(r"^logitflow .*", readme, re.MULTILINE)
    assert len(lines) >= 6
    for line in lines:
        arguments = shlex.split(line, comments=True)[1:]
        if arguments[0] in ("serve", "app"):
            with subprocess.Popen(
                [program, *arguments, "--port", "0"], stdout=subprocess.PIPE, text=True
            ) as service:
                first_line = service.stdout.readline()
                service.terminate()
            assert re.match(r"(Prefect UI|App): http://127.0.0.1:", first_line)
            assert service.returncode == 0
        else:
            process = run_command(*arguments, program=program, BROWSER="true")
            assert process.returncode == 0, (line, process.stderr)
    example = "".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL))
    process = run_command("-c", example, program=program.with_name("python"))
    assert process.returncode == 0, process.stderr
    assert_trains_from_csv_and_sqlite(program)


@pytest.mark.integration
def test_git_url_installation_trains(clone, tmp_path_factory):
    program = install_package(tmp_path_factory.mktemp("environment"), f"git+file://{clone}")
    assert_trains_from_csv_and_sqlite(program)


@pytest.mark.parametrize("name", main.commands)
def test_help_of_each_command_has_an_example_that_parses(name):
    examples = re.findall(
        rf"^ +logitflow {name}\b(.*)", invoke_command(name, "--help").stdout, re.MULTILINE
    )
    assert examples
    for example in examples:
        assert "store" in main.commands[name].make_context(name, shlex.split(example)).params
