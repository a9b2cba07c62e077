"""A hold and a rollback that the first release made, in `format-1-decisions`. Never regenerate it.

Its first 200 cases are live, all 260 were rolled back, and the first 150 were held.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
from pydantic import Field, with_config
from support import COLIC, snapshot_directory, train_in_process

from logitflow.gate import candidate
from logitflow.schemas import loading
from logitflow.schemas.spec import Gate, Spec
from logitflow.store import records
from logitflow.store.checksums import ChecksummedDirectory
from logitflow.store.migrations import migrate_document
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _copy_store(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1-decisions"), tmp_path, dirs_exist_ok=True)


@pytest.fixture(params=["today's release", "a later release"])
def _any_release(request, monkeypatch):
    """The later one has another version number, new keys, and other defaults for old ones."""
    if request.param == "today's release":
        return

    class LaterGate(Gate):
        min_size: float = 0.1
        min_new_cases: int = 40  # what this user had chosen
        retry_count: int = 7

    class LaterSpec(Spec):
        penalty: float | str = 2.0  # this user wrote "auto", the default of the time
        bands: tuple[float, float] = (0.2, 0.8)
        colour: str = "blue"
        gate: LaterGate = Field(default_factory=LaterGate)

    @with_config(records.Manifest.__pydantic_config__)
    @dataclass(frozen=True)
    class LaterManifest(records.Manifest):
        spec: LaterSpec

    monkeypatch.setattr(loading, "Spec", LaterSpec)
    monkeypatch.setattr("logitflow.store.version.Manifest", LaterManifest)
    monkeypatch.setattr(candidate, "installed", lambda package: "99")


def write_export(row_count):
    pd.read_csv("clinic.csv")[:row_count].sample(frac=1, random_state=0).to_csv(
        "x.csv", index=False
    )
    return "x.csv"


@pytest.mark.usefixtures("_any_release")
def test_rollback_and_hold_still_apply(store):
    before = snapshot_directory(store)
    rolled_back, held = (
        train_in_process("clinic.toml", store, write_export(row_count)) for row_count in (260, 150)
    )
    assert (rolled_back.status, "was rolled back" in rolled_back.reason) == ("unchanged", True)
    assert (held.status, "shrank" in held.reason) == ("held", True)
    assert snapshot_directory(store) == before


def test_same_file_stays_rolled_back_if_a_release_parses_it_differently(store, monkeypatch):
    monkeypatch.setattr(
        "logitflow.data.linkage.fingerprints.quantize_floats", lambda values: values.view("u8")
    )
    assert "was rolled back" in train_in_process("clinic.toml", store).reason


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("cost_ratio = 3", "cost_ratio = 4"),
        ("cost_ratio = 3", ""),
        ("cost_ratio = 3", "cost_ratio = 3\nbands = [0.2, 0.8]"),
        ("low = 1, middle = 2", "middle = 2, low = 1"),
        ("marker = {}", "marker = { range = [-9, 9] }"),
        ("marker = {}", ""),
        ('"north", "south"', '"south", "north"'),
    ],
)
def test_spec_edit_by_the_user_trains_a_new_version(store, old, new):
    Path("clinic.toml").write_text(Path("clinic.toml").read_text().replace(old, new))
    train_in_process("clinic.toml", store)
    assert len(VersionStore(store, "clinic").list_versions()) == 4


@pytest.mark.parametrize("format_number", [1, 2])
def test_change_to_a_built_in_spec_is_no_edit_of_a_spec_that_extends_it(
    tmp_path, store, monkeypatch, format_number
):
    if format_number == 1:  # its manifests had the whole spec, and no `chosen`
        read_json = ChecksummedDirectory.read_json

        def read_as_format_1(directory, name):
            content = read_json(directory, name)
            return (
                content | {"chosen": migrate_document(name, content, 1)["chosen"]}
                if name == "manifest.json"
                else content
            )

        monkeypatch.setattr(ChecksummedDirectory, "read_json", read_as_format_1)
    Path("custom.toml").write_text('extends = "horse-colic"\nbands = [0.2, 0.8]')
    pd.read_csv(COLIC, dtype=str)[:270].to_csv("fewer.csv", index=False)
    for source in ("fewer.csv", COLIC):
        train_in_process("custom.toml", store, source, epochs=2)
    VersionStore(store, "custom").roll_back()
    later_spec = (
        loading.BUILT_IN_SPEC_PATHS["horse-colic"]
        .read_text()
        .replace("cost_ratio = 2", "max_bad_rows = 0.1")
    )
    Path("later.toml").write_text(
        later_spec.replace("not a diagnosis", "no diagnosis").replace("250]", "260]")
    )
    monkeypatch.setitem(loading.BUILT_IN_SPEC_PATHS, "horse-colic", tmp_path / "later.toml")
    assert "was rolled back" in train_in_process("custom.toml", store, COLIC, epochs=2).reason
    Path("custom.toml").write_text('extends = "horse-colic"')
    assert train_in_process("custom.toml", store, COLIC, epochs=2).status == "waiting"


def test_old_versions_are_not_rewritten_and_compare_with_new_ones(store):
    before = snapshot_directory(store / "clinic/versions")
    assert train_in_process("clinic.toml", store, force=True).status == "waiting"
    assert snapshot_directory(store / "clinic/versions").items() > before.items()
