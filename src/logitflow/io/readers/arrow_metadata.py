"""An Arrow IPC file's decompressed size, which pyarrow cannot report without decompressing it.

The metadata is in FlatBuffers. The field indices are those of Arrow's File.fbs and Message.fbs.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

_TRAILER_BYTES = 10  # the footer's length as an int32, and "ARROW1"

_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES = 2, 3
_MESSAGE_HEADER, _DICTIONARY_DATA = 2, 1
_BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 3
_BLOCK_FORMAT = "<qi4xq"  # a message's offset, metadata length and body length
_BUFFER_FORMAT = "<qq"  # the offset in the body, and the length
_CONTINUATION_MARKER = b"\xff" * 4  # precedes a message's length since Arrow 0.15
_LEGACY_COMPRESSION_KEY = b"ARROW:experimental_compression"  # of Arrow 0.17


@dataclass(frozen=True)
class _FlatTable:
    content: bytes
    offset: int

    @classmethod
    def from_pointer(cls, content: bytes, pointer_offset: int) -> _FlatTable:
        return cls(content, pointer_offset + _read_integer("<I", content, pointer_offset))

    def find_field(self, index: int) -> int | None:
        """Return the offset of the field at `index`, or None if the table omits it."""
        vtable_offset = self.offset - _read_integer("<i", self.content, self.offset)
        entry_offset = 4 + 2 * index
        if entry_offset >= _read_integer("<H", self.content, vtable_offset):
            return None
        field_offset = _read_integer("<H", self.content, vtable_offset + entry_offset)
        return self.offset + field_offset if field_offset else None

    def read_table(self, index: int) -> _FlatTable:
        pointer_offset = self.find_field(index)
        if pointer_offset is None:
            raise struct.error(f"the table at offset {self.offset} has no field {index}")
        return self.from_pointer(self.content, pointer_offset)

    def iterate_structs(self, index: int, struct_format: str) -> Iterator[tuple[int, ...]]:
        if self.find_field(index) is not None:
            vector_offset, size = self.read_table(index).offset, struct.calcsize(struct_format)
            for item_index in range(_read_integer("<I", self.content, vector_offset)):
                item_offset = vector_offset + 4 + size * item_index
                yield struct.unpack_from(struct_format, self.content, item_offset)


def find_footer_offset(content: bytes) -> int:
    footer_length = int.from_bytes(content[-_TRAILER_BYTES:][:4], "little")
    return max(len(content) - _TRAILER_BYTES - footer_length, 0)


def iterate_buffer_sizes(content: bytes) -> Iterator[int]:
    """Yield the decompressed size of each buffer of every dictionary and record batch.

    Raises:
        struct.error: The metadata is corrupt.
    """
    footer = _FlatTable.from_pointer(content, find_footer_offset(content))
    for field_index in (_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES):
        for offset, metadata_length, _ in footer.iterate_structs(field_index, _BLOCK_FORMAT):
            body_offset = offset + metadata_length
            prefix_length = 8 if content.startswith(_CONTINUATION_MARKER, offset) else 4
            message = _FlatTable.from_pointer(content, offset + prefix_length)
            batch = message.read_table(_MESSAGE_HEADER)
            if field_index == _FOOTER_DICTIONARIES:
                batch = batch.read_table(_DICTIONARY_DATA)
            is_compressed = (
                batch.find_field(_BATCH_COMPRESSION) is not None
                or content.find(_LEGACY_COMPRESSION_KEY, offset, body_offset) >= 0
            )
            for buffer_offset, size in batch.iterate_structs(_BATCH_BUFFERS, _BUFFER_FORMAT):
                if is_compressed and size:
                    # The buffer starts with its decompressed size, or -1 if it is stored as is.
                    yield max(size, _read_integer("<q", content, body_offset + buffer_offset))
                else:
                    yield max(size, 0)


def _read_integer(integer_format: str, content: bytes, offset: int) -> int:
    if not 0 <= offset < len(content):
        raise struct.error(f"offset {offset} is outside the file's {len(content)} bytes")
    return int(struct.unpack_from(integer_format, content, offset)[0])
