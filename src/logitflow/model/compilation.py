"""Compiling kernels with numba on their first call, and caching them on disk.

numba is loaded only then. That takes half a second, which `is_interpreted` can save a small job.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, cast

lazy from logitflow.model.numba_cache import build_dispatcher

# While True, kernels run as plain Python.
is_interpreted = ContextVar("is_interpreted", default=False)

_helpers: list[Callable[..., Any]] = []


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def dispatcher(self) -> Any:
        return build_dispatcher(self._function, _helpers)

    @property
    def _numba_type_(self) -> Any:
        """Lets another kernel call this one."""
        return self.dispatcher._numba_type_

    def __call__(self, *arguments: Any) -> Any:
        return (self._function if is_interpreted.get() else self.dispatcher)(*arguments)


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Return a kernel, which takes positional arguments and releases the GIL."""
    return cast("Function", _Kernel(function))


def allow_in_kernels[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`. It stays a plain function for other callers."""
    _helpers.append(function)
    return function
