"""Store changes in a process that is killed, or runs out of disk, at each file operation."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from support import (
    make_clinic_frame,
    snapshot_directory,
    train_in_process,
    train_without_publishing,
    write_dataset,
)

from logitflow.errors import StoreError
from logitflow.gate.publishing import save_version
from logitflow.store.versions import VersionStore

# The child is forked so that it can run a closure. It only writes files, and uses no thread.
pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning"),
]

FRAME = make_clinic_frame(500)
FILE_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


@pytest.fixture
def changes(tmp_path, store):
    """A store of two versions, and the three ways to change it."""
    first, _ = (
        train_in_process(write_dataset(tmp_path, FRAME[:row_count]), store, epochs=2)
        for row_count in (390, 400)
    )
    version_store = VersionStore(store, "clinic")
    candidate, evaluation, review, _ = train_without_publishing(
        write_dataset(tmp_path, FRAME), store, epochs=2
    )

    def publish():
        with version_store.acquire_lock():
            save_version(candidate, evaluation.model, review, {"plots/a.png": bytes(100_000)}, None)

    return {
        "publish": publish,
        "promote": lambda: version_store.promote(first.version),
        "roll back": version_store.roll_back,
    }


def run_in_subprocess(target):
    process = multiprocessing.get_context("fork").Process(target=target)
    process.start()
    process.join()
    return process.exitcode


def assert_store_is_consistent(store):
    version_store = VersionStore(store, "clinic")
    for version in version_store.list_versions():
        version.verify()
        assert (version_store.directory / "private" / f"{version.id}.digests").exists()
    assert {entry.version for entry in version_store.read_history()} == {
        version.id for version in version_store.list_versions()
    }
    assert version_store.get_version().id == version_store.read_history()[-1].live_id
    return len(version_store.read_history())


@pytest.mark.parametrize("change", ["publish", "promote", "roll back"])
def test_kill_at_any_file_operation_leaves_the_store_consistent(tmp_path, store, changes, change):
    shutil.copytree(store, tmp_path / "before")
    history_lengths = set()
    for kill_index in itertools.count():

        def target(kill_index=kill_index):
            event_counter = itertools.count()

            def kill_at_event(event, _):
                if event in FILE_EVENTS and next(event_counter) == kill_index:
                    os.kill(os.getpid(), signal.SIGKILL)

            sys.addaudithook(kill_at_event)
            changes[change]()

        if (exit_code := run_in_subprocess(target)) == 0:
            break
        assert exit_code == -signal.SIGKILL
        assert (store / "clinic/versions" / (store / "clinic/live").read_text().strip()).is_dir()
        history_lengths.add(assert_store_is_consistent(store))
        if kill_index % 9 == 0:
            assert train_in_process("clinic.toml", store, epochs=2).status in (
                "promoted",
                "unchanged",
                "waiting",  # after a move to an older version, which pins it
            )
            assert_store_is_consistent(store)
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "before", store)
    assert history_lengths == {2, 3}  # it was killed both before and after the commit point


@pytest.mark.parametrize(
    ("change", "max_file_bytes"), [("publish", 0), ("publish", 50_000), ("promote", 100)]
)
def test_failed_write_changes_nothing(store, changes, change, max_file_bytes):
    def target():
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        with pytest.raises(StoreError, match="Nothing was changed"):
            changes[change]()

    before = snapshot_directory(store)
    assert (run_in_subprocess(target), snapshot_directory(store)) == (0, before)
    changes[change]()
    assert assert_store_is_consistent(store) == 3


def test_full_disk_changes_nothing(tmp_path, store, changes):
    store.rename(tmp_path / "before")
    store.mkdir()
    mount = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "none", store], capture_output=True
    )
    if mount.returncode:
        pytest.skip("this user cannot mount a small disk")
    try:
        shutil.copytree(tmp_path / "before", store, dirs_exist_ok=True)
        (store / "filler").write_bytes(bytes(shutil.disk_usage(store).free - 30_000))
        before = snapshot_directory(store)
        with pytest.raises(StoreError, match="No space left"):
            changes["publish"]()
        assert snapshot_directory(store) == before
        (store / "filler").unlink()
        changes["publish"]()
        assert assert_store_is_consistent(store) == 3
    finally:
        subprocess.run(["umount", store], check=True)
