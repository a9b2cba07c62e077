"""A table that is read in chunks, as often as needed, in memory that does not grow with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from logitflow.io.raw_table import RawTable, concatenate_tables

type ChunkLoader = Callable[[], RawTable]  # any thread may call it

CHUNK_BYTES = 2**22  # of text
CHUNK_VALUE_COUNT = 800_000  # of typed values


class IrregularLayoutError(Exception):
    """A chunk needs a slower reader. Call `TableStream.verify_layout`, and start again."""


class TableStream(ABC):
    @abstractmethod
    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        """Yield a loader for each chunk, in order. There is at least one, which may be empty."""

    def verify_layout(self) -> None:  # noqa: B027 - most formats have one layout
        """Choose a reader that can load every chunk."""

    def verify_unchanged(self) -> None:  # noqa: B027 - a private copy cannot change
        """Raise DownloadError if a source has changed since it was opened."""

    def split_partitions(self) -> Sequence[TableStream] | None:
        """Return consecutive parts that other processes can read, or None if there are none."""
        return None

    def read_head(self, row_count: int) -> RawTable:
        """Return the first chunks as one table, with at least `row_count` rows if there are any."""
        chunks = []
        for load_chunk in self.iterate_loaders():
            chunks.append(load_chunk())
            row_count -= len(chunks[-1].line_numbers)
            if row_count <= 0:
                break
        return concatenate_tables(chunks, chunks[0].name)


@dataclass(frozen=True)
class LoadedTable(TableStream):
    """A table that was read whole."""

    table: RawTable

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        yield lambda: self.table


@dataclass
class ConcatenatedStream(TableStream):
    """Several streams as one table, by the rules of `concatenate_tables`."""

    name: str
    streams: Sequence[TableStream]
    template: RawTable | None = None  # has the combined headers and types, and no rows

    def iterate_loaders(self) -> Iterator[ChunkLoader]:
        template = self._get_template()
        for stream in self.streams:
            for load_chunk in stream.iterate_loaders():
                yield partial(self._conform_chunk, template, load_chunk)

    def verify_layout(self) -> None:
        for stream in self.streams:
            stream.verify_layout()

    def verify_unchanged(self) -> None:
        for stream in self.streams:
            stream.verify_unchanged()

    def split_partitions(self) -> Sequence[TableStream] | None:
        partitions: list[TableStream] = []
        for stream in self.streams:
            stream_partitions = stream.split_partitions()
            if stream_partitions is None:
                return None
            partitions += stream_partitions
        return [ConcatenatedStream(self.name, [p], self._get_template()) for p in partitions]

    def _get_template(self) -> RawTable:
        if self.template is None:
            heads = (stream.read_head(0) for stream in self.streams)
            templates = [head.take_rows(head.line_numbers[:0].copy()) for head in heads]
            self.template = replace(concatenate_tables(templates, self.name), warnings=())
        return self.template

    def _conform_chunk(self, template: RawTable, load_chunk: ChunkLoader) -> RawTable:
        return concatenate_tables([template, load_chunk()], self.name)


def count_chunk_rows(column_count: int) -> int:
    # A row's predictions and their text take as much memory as about 15 values.
    return CHUNK_VALUE_COUNT // max(column_count, 15) + 1
