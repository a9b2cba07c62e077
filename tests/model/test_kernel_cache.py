"""A kernel is compiled again if its cache is corrupt, and runs if its cache cannot be written."""

import errno
import runpy
import tempfile

import pytest
from numba.core.caching import IndexDataCacheFile

KERNEL_SOURCE = """
from logitflow.model.compilation import compile_kernel

@compile_kernel
def add_one(number):
    return number + 1
"""


@pytest.fixture
def load_kernel(tmp_path):
    """Return a function that gives a new dispatcher, as a new process would have."""
    (tmp_path / "kernel.py").write_text(KERNEL_SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "kernel.py"), run_name="runpy")["add_one"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("content", [b"", b"garbage"])
def test_corrupt_cache_file_is_replaced(load_kernel, tmp_path, suffix, content):
    assert load_kernel()(1) == 2
    [path] = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(content)
    assert load_kernel()(1) == 2
    kernel = load_kernel()
    assert (kernel(1), kernel.dispatcher.stats.cache_hits.total()) == (2, 1)


def test_kernel_runs_if_the_disk_is_full(load_kernel, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", raise_disk_full)
    assert load_kernel()(1) == 2


def test_read_only_installation_and_home_cache_in_a_private_directory(
    load_kernel, tmp_path, monkeypatch
):
    # A file in place of a directory is not writable even for root.
    (tmp_path / "__pycache__").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert load_kernel()(1) == 2
    kernel = load_kernel()
    assert (kernel(1), kernel.dispatcher.stats.cache_hits.total()) == (2, 1)

    [cache_directory] = tmp_path.glob("logitflow-kernels-*")
    cache_directory.chmod(0o777)
    kernel = load_kernel()
    assert (kernel(1), kernel.dispatcher.stats.cache_hits.total()) == (2, 0)
