"""Dividing a model between model.json and its file in private/, and joining the two again.

The private file has the names and effects of the rare levels, and the cells of the pairs. In
model.json those effects are 0, so by itself it describes a model to which a rare level is new.
"""

import hashlib
import json
import secrets
from pathlib import Path

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_json

from logitflow.errors import PrivateFileError
from logitflow.schemas.columns import LearnedColumn
from logitflow.schemas.learned_levels import LearnedLevels
from logitflow.schemas.spec import Spec
from logitflow.scoring.served_model import ServedModel
from logitflow.store.migrations import Json
from logitflow.store.model_file import decode_model, encode_model
from logitflow.store.transaction import PRIVATE_DIRECTORY

LEVELS_SUFFIX = ".levels"

# The keys of model.json. A model without a high-cardinality category has neither.
_LEVELS_KEY, _CHECKSUM_KEY = "learned_levels", "private_sha256"


class _PublicLevels(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    common: tuple[str, ...]
    rare_count: int
    expected_new_fraction: float


def format_levels_file_name(version_id: str) -> str:
    return f"{PRIVATE_DIRECTORY}/{version_id}{LEVELS_SUFFIX}"


def split_model(model: ServedModel) -> tuple[Json, dict[str, bytes]]:
    """Return the document of model.json, and the private file by its name if there is one."""
    document = encode_model(model)
    levels = {n: c.learned for n, c in model.spec.features.items() if isinstance(c, LearnedColumn)}
    if not levels:
        return document, {}
    document[_LEVELS_KEY] = {
        name: _PublicLevels(
            common=learned.common_names,
            rare_count=len(learned.rare_names),
            expected_new_fraction=learned.expected_new_fraction,
        ).model_dump()
        for name, learned in levels.items()
    }
    names = {name: learned.rare_names for name, learned in levels.items() if learned.rare_names}
    terms = []
    for index, term in enumerate(document["terms"]):
        if term["kind"] == "cells":
            public_values = {"cells": [0], "effects": [0.0]}
        elif term["kind"] == "random" and term["column"] in names:
            effects = term["effects"][: len(levels[term["column"]].common_names)]
            public_values = {"effects": effects + [0.0] * (len(term["effects"]) - len(effects))}
        else:
            continue
        terms.append([index, {key: term[key] for key in public_values}])
        term.update(public_values)
    if not (names or terms):
        return document, {}
    # Without the nonce, the public checksum would confirm a guessed name.
    content = to_json({"nonce": secrets.token_hex(16), "names": names, "terms": terms})
    document[_CHECKSUM_KEY] = hashlib.sha256(content).hexdigest()
    return document, {format_levels_file_name(model.version): content}


def read_private_levels(path: Path, document: Json) -> bytes | None:
    """Return the verified file at `path`, or None if the model of `document` needs none."""
    if _CHECKSUM_KEY not in document:
        return None
    try:
        content = path.read_bytes()
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    else:
        if hashlib.sha256(content).hexdigest() == document[_CHECKSUM_KEY]:
            return content
        problem = "does not match its checksum"
    raise PrivateFileError(
        f"Version {document['version']} needs the rare levels in {path}, which {problem}. Restore "
        "the file from a backup, or run `logitflow train` to make a new version."
    )


def join_model(document: Json, private_content: bytes | None) -> ServedModel:
    """Decode model.json with its private file. Without that, every rare level counts as new."""
    if _LEVELS_KEY not in document:
        return decode_model(document)
    private = json.loads(private_content) if private_content else {"names": {}, "terms": []}
    for index, values in private["terms"]:
        document["terms"][index].update(values)
    spec, columns = Spec.model_validate(document["spec"]), {}
    for name, entry in document[_LEVELS_KEY].items():
        public = _PublicLevels.model_validate(entry)
        rare_names, new_fraction = private["names"].get(name, []), public.expected_new_fraction
        if len(rare_names) != public.rare_count:
            counts = document["profile"][name]["distribution"]["counts"]
            rare_fraction = sum(counts[len(public.common) :]) / max(sum(counts), 1)
            rare_names = [""] * public.rare_count  # an empty text is missing, so it never matches
            new_fraction = max(new_fraction, rare_fraction)
        learned = LearnedLevels(public.common, tuple(rare_names), new_fraction)
        columns[name] = LearnedColumn.from_column(spec.columns[name], learned)
    content = {k: v for k, v in document.items() if k not in (_LEVELS_KEY, _CHECKSUM_KEY)}
    return decode_model(content | {"spec": spec.replace_columns(columns)})
