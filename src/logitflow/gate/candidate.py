"""The candidate version of a training run, and the run's result."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version as installed
from typing import Literal

import numpy as np

from logitflow.data.training_data import TrainingData
from logitflow.evaluation.summary import Evaluation
from logitflow.gate.provenance import extract_explicit_keys, have_same_files
from logitflow.io.sources.locations import redact_location
from logitflow.io.sources.snapshot import SourceSnapshot
from logitflow.model.additive_model import AdditiveModel
from logitflow.schemas.loading import Dataset
from logitflow.store.check_results import CheckResult
from logitflow.store.digests import Digester
from logitflow.store.history import format_current_time
from logitflow.store.records import (
    Coefficients,
    Metrics,
    NamedCoefficients,
    Provenance,
    SourceFile,
    VersionRecord,
)
from logitflow.store.serialization import declare_keys
from logitflow.store.version import Version
from logitflow.store.versions import VersionStore

_RECORDED_PACKAGES = ("logitflow", "prefect", "numpy", "pandas", "pandera", "numba")


@dataclass(frozen=True)
class TrainingResult:
    """The outcome of a training run, as `train --json` prints it."""

    version: str
    status: Literal["promoted", "held", "waiting", "unchanged"]
    reason: str
    path: str
    checks: tuple[CheckResult, ...] = ()  # empty if the run trained nothing


declare_keys(TrainingResult, "version", "status", "reason", "path", "checks")


@dataclass(frozen=True)
class Candidate:
    """The data and provenance of an unsaved version. It is valid while `store` is locked."""

    store: VersionStore
    data: TrainingData
    sources: Sequence[SourceSnapshot]
    digester: Digester
    checksum_with_duplicates: str  # format 1 included duplicate rows in the data checksum
    provenance: Provenance

    @classmethod
    def from_dataset(
        cls,
        store: VersionStore,
        dataset: Dataset,
        data: TrainingData,
        sources: Sequence[SourceSnapshot],
    ) -> Candidate:
        spec = dataset.spec
        digester = Digester(store.directory)
        digests = digester.compute_digests(data.row_hashes)
        duplicate_digests = digester.compute_digests(data.duplicate_hashes)
        redacted_locations = {
            "sources": [redact_location(location) for location in spec.sources],
            "recent": [redact_location(location) for location in spec.recent],
        }
        package_versions = {name: installed(name) for name in _RECORDED_PACKAGES}
        provenance = Provenance(
            dataset=spec.name,
            version=store.generate_id(),
            created=format_current_time(),
            sources=[SourceFile(source.name, source.sha256, source.size) for source in sources],
            spec=spec.model_copy(update=redacted_locations),
            settings=spec.training,
            explicit_keys=extract_explicit_keys(dataset),
            packages={"python": platform.python_version()} | package_versions,
            data_checksum=digester.compute_data_checksum(digests),
        )
        checksum_with_duplicates = digester.compute_data_checksum(
            np.append(digests, duplicate_digests)
        )
        return cls(store, data, sources, digester, checksum_with_duplicates, provenance)

    @property
    def id(self) -> str:
        return self.provenance.version

    def has_same_data(self, version: Version) -> bool:
        """Return True for equal rows, or equal files, which releases may parse differently."""
        checksums = self.provenance.data_checksum, self.checksum_with_duplicates
        manifest = version.manifest
        return manifest.data_checksum in checksums or have_same_files(manifest, self.provenance)

    def build_record(self, evaluation: Evaluation) -> VersionRecord:
        row_accounting = self.data.row_accounting
        metrics = Metrics(
            row_count=row_accounting.row_count,
            event_count=row_accounting.event_count,
            comparison_row_count=evaluation.min_training_row_count,
            served_method=evaluation.served_method,
            penalty=evaluation.model.penalty,
            models=evaluation.metrics,
            performance=evaluation.performance,
            sample_size=evaluation.sample_size,
            row_accounting=row_accounting,
            forward=evaluation.forward,
            subgroups=evaluation.subgroups,
            challenger=evaluation.challenger,
        )
        final_fits = evaluation.final_results
        coefficients = Coefficients(
            served_method=evaluation.served_method,
            models={method: _name_coefficients(fit.model) for method, fit in final_fits.items()},
            effects=evaluation.effects,
        )
        return VersionRecord(self.provenance, metrics, coefficients, evaluation.model)


def _name_coefficients(model: AdditiveModel) -> NamedCoefficients:
    pairs = zip(model.design.coefficient_names, model.coefficients.tolist(), strict=True)
    return NamedCoefficients(model.intercept, dict(pairs))
