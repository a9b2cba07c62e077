"""Stored keys are declared apart from attribute names, and a document may have no other key."""

import json
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from logitflow.errors import CorruptFileError
from logitflow.store.checksums import add_manifest
from logitflow.store.history import HistoryEntry
from logitflow.store.records import Coefficients, Manifest, Metrics, MonitorRecord
from logitflow.store.serialization import declare_keys
from logitflow.store.version import Version, serialize_version

VERSION_DIRECTORIES = sorted(Path(__file__).parent.glob("format-2/artifacts/*/versions/*"))
DOCUMENT_NAMES = ("model.json", "metrics.json", "weights.json")


def find_record_types(annotation):
    if is_dataclass(annotation):
        yield annotation
    children = (
        get_type_hints(annotation).values() if is_dataclass(annotation) else get_args(annotation)
    )
    for child in children:
        yield from find_record_types(child)


def find_objects(document):
    """Yield every JSON object in `document`, itself included."""
    if isinstance(document, dict):
        yield document
    if isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document[:1]:
            yield from find_objects(child)


@pytest.mark.parametrize("root", [Manifest, Metrics, Coefficients, MonitorRecord, HistoryEntry])
def test_every_nested_record_has_declared_keys(root):
    assert [t for t in find_record_types(root) if "__pydantic_config__" not in vars(t)] == []


def test_renamed_attribute_fails_its_declaration():
    @dataclass
    class Record:
        row_count: int

    with pytest.raises(TypeError, match=r"cases.*row_count"):
        declare_keys(Record, "cases")


def drop_new_keys(value, released):
    if not isinstance(released, dict):
        return value
    return {key: drop_new_keys(value[key], released[key]) for key in released}


@pytest.mark.parametrize("directory", VERSION_DIRECTORIES, ids=lambda path: path.name)
def test_released_documents_survive_a_round_trip(directory):
    version = Version(directory)
    files, _ = serialize_version(version.manifest, version.record, {})
    for name in (*DOCUMENT_NAMES, "manifest.json"):
        rewritten, released = json.loads(files[name]), json.loads((directory / name).read_bytes())
        keys = released.keys() - {"format", "files", "sha256"}
        for key in keys:
            actual = rewritten[key]
            if key in ("spec", "forward", "performance"):  # each gains the newer keys
                actual = drop_new_keys(actual, released[key])
            assert actual == released[key]


@pytest.mark.parametrize("name", DOCUMENT_NAMES)
def test_renamed_key_is_rejected_at_any_depth(name, tmp_path):
    source = Version(VERSION_DIRECTORIES[0])
    documents = {each: source.read_json(each) for each in DOCUMENT_NAMES}
    document = documents[name]
    # In these, the keys are users' names.
    open_objects = [document.get(key) for key in ("spec", "importance", "profile", "models")]
    open_objects += find_objects(document.get("spec"))
    open_objects += [fit.get("weights") for fit in document.get("models", {}).values()]
    for target in list(find_objects(document)):
        if any(target is other for other in open_objects):
            continue
        last_key = list(target)[-1]
        target["renamed"] = target.pop(last_key)
        contents = {each: json.dumps(documents[each]).encode() for each in DOCUMENT_NAMES}
        for file_name, content in add_manifest(contents, source.read_json("manifest.json")).items():
            (tmp_path / file_name).write_bytes(content)
        with pytest.raises(CorruptFileError, match="does not match store format"):
            _ = Version(tmp_path).record
        target[last_key] = target.pop("renamed")
