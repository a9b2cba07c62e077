"""Converting records to and from JSON documents, under keys that are declared apart from them.

A renamed attribute therefore cannot change a file. It fails `declare_keys` on import instead.
"""

from collections.abc import Hashable
from dataclasses import fields
from functools import cache
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, with_config
from pydantic_core import to_json


def declare_keys(record_type: type[Any], /, *same_names: str, **attributes_by_key: str) -> None:
    """Declare the JSON key of every field of a dataclass. A document may have no other key.

    `same_names` are the keys that equal their attribute's name.
    """
    keys_by_attribute = {name: name for name in same_names}
    keys_by_attribute |= {attribute: key for key, attribute in attributes_by_key.items()}
    if mismatches := keys_by_attribute.keys() ^ {field.name for field in fields(record_type)}:
        raise TypeError(f"The keys and fields of {record_type} differ in {sorted(mismatches)}.")
    config = ConfigDict(
        alias_generator=keys_by_attribute.__getitem__, extra="forbid", ser_json_inf_nan="null"
    )
    with_config(config)(record_type)


def encode_record(record: Any) -> dict[str, Any]:
    """Return the JSON document of a record whose keys are declared."""
    return _build_adapter(record.__class__).dump_python(record, mode="json", by_alias=True)


def decode_record[Record](record_type: type[Record], document: Any) -> Record:
    """Validate a JSON document. An unknown key, or a missing required one, is a ValueError."""
    return _build_adapter(cast(Hashable, record_type)).validate_python(document)


def format_json(document: Any) -> bytes:
    """Return indented JSON, with null for NaN and infinity."""
    return to_json(document, indent=1, inf_nan_mode="null") + b"\n"


@cache
def _build_adapter(record_type: Any) -> TypeAdapter[Any]:
    if "__pydantic_config__" not in vars(record_type):
        raise TypeError(f"{record_type} has no declared keys; call declare_keys for it.")
    return TypeAdapter(record_type)
