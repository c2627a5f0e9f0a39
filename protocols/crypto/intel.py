"""Intel's libraries from the `fast` extra. The multi-buffer one does eight operations at once."""

import ctypes
from functools import cache
from importlib import metadata

LANES = 8
_X25519 = 4  # In the library's `enum MBX_ALGO`.
# The wheels put these where the loader does not look, so each is loaded before those that need it.
_RUNTIME = ("libintlc.so.5", "libimf.so", "libsvml.so", "libirng.so")


def _load(distribution: str, *names: str) -> ctypes.CDLL | None:
    """The last of the libraries."""
    try:
        files = {file.name: file for file in metadata.files(distribution) or ()}
        return [ctypes.CDLL(str(files[name].locate()), ctypes.RTLD_GLOBAL) for name in names][-1]
    except (metadata.PackageNotFoundError, KeyError, OSError):
        return None


@cache
def library() -> ctypes.CDLL | None:
    """The multi-buffer library. None without the extra, or on a CPU without AVX-512 IFMA."""
    loaded = _load("intel-cmplr-lib-rt", *_RUNTIME) and _load("ipp-crypto", "libcrypto_mb.so")
    return loaded if loaded and loaded.mbx_get_algo_info(_X25519) else None


@cache
def single_buffer_library() -> ctypes.CDLL | None:
    """The one that does one operation at a time, of any size. Only where the other runs does it beat GMP."""
    loaded = library() and _load("ipp-crypto", "libippcp.so")
    return loaded if loaded and loaded.ippcpInit() >= 0 else None
