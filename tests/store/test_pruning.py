"""Pruning versions, and recovering from lost ones."""

import shutil

import pytest
from support import (
    invoke_command,
    make_clinic_frame,
    train_in_process,
    train_without_publishing,
    write_dataset,
)

import logitflow
from logitflow.store.versions import VersionStore

pytestmark = pytest.mark.integration

FRAME = make_clinic_frame(900)


@pytest.fixture
def train_rows(tmp_path, store):
    return lambda row_count, **options: train_in_process(
        write_dataset(tmp_path, FRAME[:row_count]), store, epochs=1, **options
    )


def test_pruning_keeps_the_reference_and_every_hold_and_rollback(train_rows, store, tmp_path):
    version_store = VersionStore(store, "clinic")
    first, _, held, rolled_back = (train_rows(row_count) for row_count in (600, 605, 100, 610))
    version_store.roll_back()
    version_store.set_pinned(False)
    trend = train_without_publishing(write_dataset(tmp_path, FRAME[:615]), store, epochs=1)[2].trend
    assert [p.status for p in trend[:4]] == ["promoted", "promoted manually", "held", "rolled back"]
    *_, before, live = (train_rows(row_count) for row_count in (615, 620, 625))
    assert (
        invoke_command("prune", "clinic", "--keep", 2).stdout == "Deleted 4 versions, and kept 3.\n"
    )
    assert [v.id for v in version_store.list_versions()] == [
        first.version,
        before.version,
        live.version,
    ]
    assert len(list(version_store.directory.glob("private/*.digests"))) == 3
    assert (train_rows(100).version, rolled_back.version in train_rows(610).reason) == (
        held.version,
        True,
    )
    assert [version_store.roll_back().version for _ in range(2)] == [before.version, first.version]
    assert train_rows(900).status == "waiting"


def test_rollback_survives_pruning_and_a_lost_history(train_rows, store):
    version_store = VersionStore(store, "clinic")
    train_rows(600), train_rows(650)
    version_store.roll_back()
    version_store.set_pinned(False)
    train_rows(610), train_rows(620)
    invoke_command("prune", "clinic", "--keep", 1)
    for path in version_store.directory.glob("history*"):
        path.unlink()
    assert "was rolled back" in train_rows(650).reason


def test_truncated_history_still_works(train_rows, store):
    version_store = VersionStore(store, "clinic")
    first, _ = train_rows(600), train_rows(650)
    version_store.roll_back()
    path = version_store.directory / "history.jsonl"
    path.write_text(path.read_text().splitlines()[-1])
    (version_store.directory / "history.backup.jsonl").unlink()
    version_store.set_pinned(False)
    assert train_rows(610).status == "promoted"
    assert version_store.roll_back().version == first.version


@pytest.mark.parametrize("content", [None, b"", b"\xff\0garbage", b"20990101T000000Z"])
def test_lost_or_corrupt_live_pointer_is_rebuilt(train_rows, store, content):
    first, second = train_rows(400), train_rows(500)
    path = store / "clinic/live"
    path.unlink() if content is None else path.write_bytes(content)
    assert logitflow.load("clinic", store).version == second.version
    assert invoke_command("rollback", "clinic").exit_code == 0
    assert path.read_text().strip() == first.version


@pytest.mark.parametrize(("lost_count", "remedy"), [(1, "rollback"), (1, "force"), (2, "force")])
def test_remedies_in_the_error_for_a_lost_live_version_work(train_rows, store, lost_count, remedy):
    for result in [train_rows(400), train_rows(500)][-lost_count:]:
        shutil.rmtree(result.path)
    for attempt in (lambda: logitflow.load("clinic", store), lambda: train_rows(500)):
        with pytest.raises(logitflow.LogitflowError, match=remedy):
            attempt()
    if remedy == "rollback":
        assert invoke_command("rollback", "clinic").exit_code == 0
    else:
        assert train_rows(500, force=True).status == "promoted"
    assert logitflow.load("clinic", store).predict({"pulse": 80}).iloc[0, 0] > 0
