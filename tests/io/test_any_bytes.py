"""Corrupt files give a table or a clear error. For a longer run, set FUZZ_ROUNDS."""

import gzip
import io
import os
import tempfile
import tomllib
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xlwt
from support import CLINIC_SPEC, make_dated_frame

from logitflow.data.parsed_rows import add_timeline, parse_rows
from logitflow.errors import LogitflowError
from logitflow.io.read_options import ReadOptions
from logitflow.io.readers.dispatch import read_content
from logitflow.schemas.spec import Spec

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 40))
SPEC = Spec(name="clinic", time="admitted", **tomllib.loads(CLINIC_SPEC))
FRAGMENTS = [
    *(bytes([n]) for n in b'\0\xff"\n\r,;\t %-.:/<>{[e9'),
    b"1e999",
    b"99999999",
    b"\\ud800",
]


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    worksheet = workbook.add_sheet("a")
    for (row, column), cell in np.ndenumerate([list(frame), *frame.values]):
        worksheet.write(row, column, str(cell))
    workbook.save(path)


def write_spss(frame, path):
    import pyreadstat

    pyreadstat.write_sav(frame, path)


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "txt": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="utf-16"),
    "gz": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "xlsx": lambda frame, path: frame.to_excel(path),
    "xls": write_xls,
    "parquet": lambda frame, path: frame.to_parquet(path, compression=None),
    "arrow": lambda frame, path: frame.to_feather(path, compression="uncompressed"),
    "dta": lambda frame, path: frame.to_stata(path, version=118),
    "sav": write_spss,
}


def corrupt_content(content, random):
    if content.startswith(b"PK") and random.random() < 0.8:  # past the archive's own checksums
        with (
            zipfile.ZipFile(io.BytesIO(content)) as source_archive,
            zipfile.ZipFile(file := io.BytesIO(), "w") as corrupt_archive,
        ):
            target_member = random.choice(
                [name for name in source_archive.namelist() if name.startswith("xl/")]
            )
            for name in source_archive.namelist():
                corrupt_archive.writestr(
                    name,
                    corrupt_content(source_archive.read(name), random)
                    if name == target_member
                    else source_archive.read(name),
                )
        return file.getvalue()
    for _ in range(random.integers(1, 5)):
        offset, fragment = (
            random.integers(len(content) + 1),
            FRAGMENTS[random.integers(len(FRAGMENTS))],
        )
        removed_lengths = [
            len(fragment),
            len(fragment),
            0,
            random.integers(40),
            random.integers(len(content) + 1),
        ]
        content = content[:offset] + fragment + content[offset + random.choice(removed_lengths) :]
    return content


@pytest.mark.parametrize("suffix", WRITERS)
def test_corrupt_file_gives_a_table_or_a_user_error(suffix):
    with tempfile.TemporaryDirectory() as directory:
        WRITERS[suffix](make_dated_frame(2, 10), path := Path(directory, f"cases.{suffix}"))
        content = path.read_bytes()
    assert len(read_content("cases", content, ReadOptions.from_spec(SPEC)).line_numbers) == 20
    for seed in range(ROUND_COUNT):
        print("seed", seed)
        with suppress(LogitflowError):
            table = read_content(
                "cases",
                corrupt_content(content, np.random.default_rng(seed)),
                ReadOptions.from_spec(SPEC),
            )
            table.require_columns(SPEC.required_columns)
            assert len(add_timeline(parse_rows([table], SPEC)).outcome) == len(table.line_numbers)
