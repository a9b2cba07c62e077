"""Limiting BLAS to one thread, without the milliseconds that finding its libraries takes."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)


def limit_blas_threads() -> Any:
    """Return a context manager."""
    return _get_controller().limit(limits=1)
