"""One published version: reading its files as records, and writing them."""

from collections.abc import Mapping
from functools import cached_property, partial

from logitflow.errors import PrivateFileError
from logitflow.scoring.served_model import ServedModel
from logitflow.store.checksums import MANIFEST_NAME, ChecksummedDirectory, add_manifest
from logitflow.store.migrations import CURRENT_FORMAT, Json
from logitflow.store.private_levels import (
    format_levels_file_name,
    join_model,
    read_private_levels,
    split_model,
)
from logitflow.store.records import Coefficients, Manifest, Metrics, VersionRecord
from logitflow.store.serialization import decode_record, encode_record, format_json


class Version(ChecksummedDirectory):
    @cached_property
    def manifest(self) -> Manifest:
        return self.read_record(MANIFEST_NAME, partial(decode_record, Manifest))

    @cached_property
    def model(self) -> ServedModel:
        return self.read_record(
            "model.json", lambda document: join_model(document, self._read_private_levels(document))
        )

    @cached_property
    def metrics(self) -> Metrics:
        return self.read_record("metrics.json", partial(decode_record, Metrics))

    @cached_property
    def coefficients(self) -> Coefficients:
        return self.read_record("weights.json", partial(decode_record, Coefficients))

    @property
    def record(self) -> VersionRecord:
        return VersionRecord(self.manifest, self.metrics, self.coefficients, self.model)

    def verify(self) -> None:
        super().verify()
        columns = self.manifest.spec.features.values()
        if any(column.is_high_cardinality for column in columns):
            self._read_private_levels(self.read_json("model.json"))

    def _read_private_levels(self, document: Json) -> bytes | None:
        path = self.directory.parents[1] / format_levels_file_name(self.id)
        return read_private_levels(path, document)


class ReferenceVersion(Version):
    """A version to compare with. If its private levels are lost, its common ones still serve."""

    def _read_private_levels(self, document: Json) -> bytes | None:
        try:
            return super()._read_private_levels(document)
        except PrivateFileError:
            return None


def serialize_version(
    manifest: Manifest, record: VersionRecord, report_files: Mapping[str, bytes]
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the files of the version's directory, and its model's in private/, by name."""
    model_document, private_files = split_model(record.model)
    files = {
        # It has its own format number, since it may be copied alone.
        "model.json": format_json({"format": CURRENT_FORMAT, **model_document}),
        "metrics.json": format_json(encode_record(record.metrics)),
        "weights.json": format_json(encode_record(record.coefficients)),
        **report_files,
    }
    return add_manifest(files, encode_record(manifest)), private_files
