"""Compiling array loops with numba."""

from collections.abc import Callable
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
    """Compiled on import, so that no session waits for it; cached on disk; free of the interpreter's lock.

    A kernel checks no bounds: its caller checks the shapes of whatever came from a peer.
    """
    return cast(Callable[[F], F], numba.njit(argument_types, cache=True, nogil=True, error_model="numpy"))
