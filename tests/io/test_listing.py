"""A glob or a directory selects the same files on a local disk and in a bucket."""

from pathlib import Path

import pandas as pd
import pytest

from logitflow.errors import DataError, DownloadError
from logitflow.io.sources.fetching import fetch_sources

PART = pd.DataFrame({"x": [1]}).to_parquet()


@pytest.fixture(params=["local", pytest.param("bucket", marks=pytest.mark.integration)])
def select_files(request, tmp_path):
    """Return a function that creates `paths`, and gives the names of those that `pattern` reads."""
    bucket = request.getfixturevalue("bucket") if request.param == "bucket" else None
    prefix = "s3://exports/" if bucket else ""

    def select(pattern, paths):
        for path in paths:
            if bucket:
                bucket.pipe(prefix + path, PART)
            else:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(PART)
        return [
            s.name.removeprefix(prefix) for s in fetch_sources([prefix + pattern], tmp_path, {})
        ]

    return select


def test_glob_skips_hidden_and_auxiliary_files(select_files):
    data_paths = ["t/_2027.csv", "t/a.csv", "t/b/c.csv"]
    other_paths = ["t/.b.csv", "t/~$a.csv", "t/_SUCCESS", "t/.ipynb_checkpoints/a.csv"]
    assert select_files("t/**/*", data_paths + other_paths) == data_paths
    assert select_files("t/*.csv", []) == data_paths[:2]
    assert select_files("t/.*.csv", []) == ["t/.b.csv"]


def test_glob_beside_a_transaction_log_is_refused(select_files):
    paths = ["t/0.parquet", "t/year=2027/1.parquet", "t/_delta_log/0.json", "u/0.parquet"]
    assert select_files("u/*.parquet", paths) == ["u/0.parquet"]
    for pattern in ("t", "t/year=2027", "t/*.parquet", "t/year=2027/*", "**/*.parquet", "[t]"):
        with pytest.raises(DataError, match="Delta"):
            select_files(pattern, [])


def test_glob_beside_an_unfinished_write_is_retried(select_files):
    paths = ["t/0.parquet", "t/_temporary/0/1.parquet"]
    for pattern in ("t", "t/*.parquet", "t/**/*.parquet"):
        with pytest.raises(DownloadError, match="still being written") as failure:
            select_files(pattern, paths)
        assert failure.value.transient


def test_parquet_glob_skips_the_parts_that_its_directory_skips(select_files):
    paths = ["t/s=1/p.parquet", "t/_staging/p.parquet", "t/s=2/_p.parquet"]
    assert select_files("t/**/*.parquet", paths) == paths[:1]
    assert select_files("t/_staging/*.parquet", []) == ["t/_staging/p.parquet"]
