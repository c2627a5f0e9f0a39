"""Compiling array loops with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def reads(dtype: str, dimensions: int = 1) -> Any:
    """A contiguous array argument that may be read-only, as those from the wire are."""
    return numba.types.Array(getattr(numba, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int = 1) -> Any:
    return numba.types.Array(getattr(numba, dtype), dimensions, "C")


INTEGER = numba.int64


def kernel(*argument_types: Any) -> Callable[[F], F]:
    """Compiled on import, so that no session waits; cached if it can be; free of the interpreter's lock.

    A kernel checks no bounds: its caller checks the shapes of whatever came from a peer.
    """

    def compiled(function: F) -> F:
        jit = partial(numba.njit, argument_types, nogil=True, error_model="numpy")
        try:
            return cast(F, jit(cache=True)(function))
        except (RuntimeError, OSError):  # numba finds no folder that it may write to, or the disk is full.
            return cast(F, jit()(function))

    return compiled
