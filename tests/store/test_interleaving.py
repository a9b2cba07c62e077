"""A stateful property test: random operations on a store, compared with a model of its rules.

Every change holds the lock, so the only possible interleaving is that other operations run between
a command's start and its acquisition of the lock. The test injects them there.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest
from support import make_clinic_frame, train_in_process, write_dataset

from logitflow.errors import StoreError
from logitflow.gate.waiting import find_wait_cause
from logitflow.store.checksums import add_manifest
from logitflow.store.history import find_pin
from logitflow.store.pruning import prune_versions
from logitflow.store.serialization import encode_record
from logitflow.store.versions import VersionStore

STEP_COUNT = 50
OPERATION_WEIGHTS = {"train": 7, "promote": 2, "rollback": 3, "pin": 1, "unpin": 3, "prune": 2}


@dataclass
class ExpectedState:
    promotions: list[tuple[str, bool]] = field(default_factory=list)  # (version, is_manual)
    is_pinned: bool = False

    @property
    def live_id(self):
        return self.promotions[-1][0] if self.promotions else None


class Simulation:
    """Each `run_*` method changes the store, then checks the outcome and updates `expected`."""

    def __init__(self, store_path, manifest, seed):
        self.store_path, self.manifest = store_path, manifest
        self.rng, self.expected = random.Random(seed), ExpectedState()
        self.store = VersionStore(store_path, "clinic")
        self.store.directory.mkdir(parents=True)

    def list_ids(self):
        return [version.id for version in self.store.list_versions()]

    def find_target_index(self, from_index):
        version_ids = [version_id for version_id, _ in self.expected.promotions]
        usable_ids = set(self.list_ids()) - set(version_ids[from_index:])
        return max((i for i in range(from_index) if version_ids[i] in usable_ids), default=None)

    def run_step(self):
        [name] = self.rng.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()))
        getattr(self, f"run_{name}")()
        if self.expected.live_id and self.rng.random() < 0.15:
            for file_name in self.rng.choice(
                [["live"], ["history.jsonl"], ["live", "history.jsonl"]]
            ):
                (self.store.directory / file_name).unlink(missing_ok=True)
        history = self.store.read_history()
        assert self.store.get_live_id() == self.expected.live_id
        assert bool(find_pin(history)) == self.expected.is_pinned
        if self.expected.live_id:
            self.store.get_version().verify()
            assert history[-1].live_id == self.expected.live_id
            assert history[-1].reference_id in self.list_ids()

    def try_command(self, command):
        """Return True if `command(store)` succeeds, after other steps take the lock first."""
        store = VersionStore(self.store_path, "clinic")

        @contextmanager
        def acquire_lock_later():
            while self.rng.random() < 0.3:
                self.run_step()
            with self.store.acquire_lock():
                self.ids_under_lock = self.list_ids()
                yield

        store.acquire_lock = acquire_lock_later
        try:
            command(store)
        except StoreError:
            return False
        return True

    def run_train(self):
        passes, needs_approval, force = (self.rng.random() < p for p in (0.8, 0.2, 0.3))
        spec = SimpleNamespace(gate=SimpleNamespace(approval=needs_approval))
        candidate = SimpleNamespace(store=self.store, provenance=SimpleNamespace(spec=spec))
        with self.store.acquire_lock():
            version_id, history = self.store.generate_id(), self.store.read_history()
            status = "waiting" if find_wait_cause(candidate, force) else "promoted"
            reference_id = history[-1].reference_id if history else None
            if passes and (reference_id is None or self.rng.random() < 0.5):
                reference_id = version_id
            manifest = replace(
                self.manifest,
                version=version_id,
                status=status if passes else "held",
                previous_live_id=self.store.get_live_id(),
                reference_id=reference_id,
            )
            self.store.add_version(manifest, add_manifest({}, encode_record(manifest)), {})
        if passes and not needs_approval and not self.expected.is_pinned:
            self.expected.promotions.append((version_id, False))

    def run_promote(self):
        version_id = self.rng.choice(self.list_ids() or ["20200101T000000Z"])
        succeeded = self.try_command(lambda store: store.promote(version_id))
        assert succeeded == (version_id in self.list_ids() and version_id != self.expected.live_id)
        if succeeded:
            self.expected.is_pinned = version_id < (self.expected.live_id or "")
            self.expected.promotions.append((version_id, True))

    def run_rollback(self):
        seen_id = self.expected.live_id
        succeeded = self.try_command(VersionStore.roll_back)
        promotions, target_index = self.expected.promotions, None
        seen_indices = [index for index, (id_, _) in enumerate(promotions) if id_ == seen_id]
        if seen_indices and not any(manual for _, manual in promotions[seen_indices[-1] + 1 :]):
            target_index = self.find_target_index(seen_indices[-1])
        assert succeeded == (target_index is not None)
        if succeeded:
            del promotions[target_index + 1 :]
            self.expected.is_pinned = True
            assert self.expected.live_id != seen_id

    def run_pin(self, is_pinned=True):
        seen_id = self.expected.live_id
        succeeded = self.try_command(lambda store: store.set_pinned(is_pinned))
        is_same_version = seen_id is not None and seen_id == self.expected.live_id
        assert succeeded == (is_same_version and self.expected.is_pinned != is_pinned)
        if succeeded:
            self.expected.is_pinned = is_pinned

    def run_unpin(self):
        self.run_pin(False)

    def run_prune(self):
        succeeded = self.try_command(lambda store: prune_versions(store, self.rng.randint(1, 3)))
        assert succeeded == bool(self.expected.live_id)
        earlier_ids = [id_ for id_, _ in self.expected.promotions if id_ != self.expected.live_id]
        target_ids = [id_ for id_ in earlier_ids if id_ in self.ids_under_lock][-1:]
        assert {*target_ids, *self.ids_under_lock[-1:]} <= set(self.list_ids())


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    train_in_process(write_dataset(directory, make_clinic_frame(200)), directory, epochs=1)
    return VersionStore(directory, "clinic").get_version().manifest


@pytest.mark.parametrize("seed", range(12))
def test_interleaved_operations_follow_the_model(store, manifest, seed, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    simulation = Simulation(store, manifest, seed)
    for _ in range(STEP_COUNT):
        simulation.run_step()
