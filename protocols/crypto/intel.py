"""Intel's multi-buffer library from the `fast` extra, which does eight operations at once."""

import ctypes
from functools import cache
from importlib import metadata

LANES = 8
_X25519 = 4  # In the library's `enum MBX_ALGO`.
# The wheels put these where the loader does not look, so each is loaded before those that need it.
_LIBRARIES = {
    "intel-cmplr-lib-rt": ("libintlc.so.5", "libimf.so", "libsvml.so", "libirng.so"),
    "ipp-crypto": ("libcrypto_mb.so",),
}


@cache
def library() -> ctypes.CDLL | None:
    """None without the extra, or on a CPU without AVX-512 IFMA."""
    try:
        for distribution, names in _LIBRARIES.items():
            files = {file.name: file for file in metadata.files(distribution) or ()}
            for name in names:
                loaded = ctypes.CDLL(str(files[name].locate()), ctypes.RTLD_GLOBAL)
    except (metadata.PackageNotFoundError, KeyError, OSError):
        return None
    return loaded if loaded.mbx_get_algo_info(_X25519) else None
