"""numba's dispatcher, with a disk cache that survives corruption and a read-only installation."""

import logging
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

from numba import njit
from numba.core.caching import CompileResultCacheImpl, FunctionCache, UserWideCacheLocator
from numba.core.registry import cpu_target
from numba.extending import register_jitable

# Sums may be reordered so that they vectorize. NaN and infinity keep their meaning.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


class _TemporaryLocator(UserWideCacheLocator):  # type: ignore[misc]
    """The last resort, where neither the package nor the home directory is writable."""

    def __init__(self, function: Callable[..., Any], source_path: str) -> None:
        super().__init__(function, source_path)
        self._subpath = self.get_suitable_cache_subpath(source_path)

    def get_cache_path(self) -> str:
        directory = Path(tempfile.gettempdir(), f"logitflow-kernels-{os.getuid()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        status = directory.lstat()
        if status.st_uid != os.getuid() or status.st_mode != stat.S_IFDIR | 0o700:
            raise PermissionError(f"{directory} is not private, and a cache file is executed.")
        return str(directory / self._subpath)


class _CacheImplementation(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes: ClassVar = [*CompileResultCacheImpl._locator_classes, _TemporaryLocator]


class _FaultTolerantCache(FunctionCache):  # type: ignore[misc]
    """Treats a corrupt or unwritable cache file as a miss, where numba's own cache raises."""

    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling corrupt bytes can raise any type
            with suppress(OSError):
                self.flush()  # replaces the index, which saving reads first
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        _announce_compilation()
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, compile_result)


def load_compiler() -> None:
    """Import numba's implementations, which the first kernel's call would otherwise do."""
    cpu_target.target_context.refresh()


def build_dispatcher(function: Callable[..., Any], helpers: Iterable[Callable[..., Any]]) -> Any:
    for helper in helpers:
        _register_helper(helper)
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # this user has no writable directory at all
        dispatcher._cache = _FaultTolerantCache(function)  # what `cache=True` does, with our class
    return dispatcher


@cache
def _announce_compilation() -> None:
    if sys.stderr and sys.stderr.isatty():
        logging.getLogger("logitflow").info("Compiling kernels, which later runs will reuse")


@cache
def _register_helper(function: Callable[..., Any]) -> None:
    register_jitable(**_OPTIONS)(function)
