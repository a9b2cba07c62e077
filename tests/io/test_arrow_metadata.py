"""An Arrow file's size is known, and limited, before any of it is decompressed."""

import numpy as np
import pyarrow as pa
import pytest

from logitflow.errors import DataError
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.arrow import read_arrow
from logitflow.io.readers.arrow_metadata import iterate_buffer_sizes
from logitflow.schemas import limits

OPTIONS = ReadOptions({"x": ["x"]})


def write_arrow(column, max_chunk_size=None, **options):
    table, sink = pa.table({"x": column}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunk_size)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("use_legacy_format", [False, True])
def test_buffer_sizes_sum_to_the_size_of_the_values(compression, use_legacy_format):
    options = {"compression": compression, "use_legacy_format": use_legacy_format}
    assert sum(iterate_buffer_sizes(write_arrow(np.zeros(3000), 1000, **options))) == 3000 * 8


@pytest.mark.parametrize("is_dictionary", [False, True])
def test_one_large_batch_is_rejected_without_decompression(monkeypatch, is_dictionary):
    monkeypatch.setattr(limits, "MAX_REQUEST_BYTES", 10_000)
    column = pa.array(["a" * 20_000])
    column = column.dictionary_encode() if is_dictionary else column
    # Without its frames' magic number, the content cannot be decompressed.
    content = write_arrow(column, compression="zstd").replace(b"\x28\xb5\x2f\xfd", bytes(4))
    with limits.is_reading_upload.set(True), pytest.raises(limits.UploadTooLargeError):
        read_arrow("The file", content, OPTIONS)
    with pytest.raises(DataError, match="corrupt"):
        read_arrow("The file", content, OPTIONS)
