"""X25519 on arrays of points, with the same bytes from either back end."""

import ctypes

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from numpy.typing import NDArray

from protocols.crypto import intel

POINT_BYTES = 32
Points = NDArray[np.uint8]
intel.library()  # On import, so that a worker which stands by has it.


class BadPointError(ValueError):
    """A point is on the twist, of low order, or not in canonical form."""


def backend() -> str:
    return "ipp-crypto" if intel.library() else "cryptography"


def multiply(points: Points, scalars: bytes) -> Points:
    """`scalars` holds 32 bytes for all points, or 32 for each."""
    if points.shape[1:] != (POINT_BYTES,) or len(scalars) not in (POINT_BYTES, points.size):
        raise ValueError("points and scalars do not fit together")
    library = intel.library()
    if library and len(points) > 1:
        return multiply_in_lanes(library, points, scalars)
    return multiply_one_by_one(points, scalars)


def multiply_one_by_one(points: Points, scalars: bytes) -> Points:
    keys = [X25519PrivateKey.from_private_bytes(scalars[at : at + 32]) for at in range(0, len(scalars), 32)]
    data, load = points.tobytes(), X25519PublicKey.from_public_bytes
    try:
        products = [
            keys[row % len(keys)].exchange(load(data[32 * row : 32 * row + 32])) for row in range(len(points))
        ]
    except ValueError:
        raise BadPointError from None
    return np.frombuffer(b"".join(products), np.uint8).reshape(-1, POINT_BYTES)


def multiply_in_lanes(library: ctypes.CDLL, points: Points, scalars: bytes) -> Points:
    count = len(points)
    lanes = np.arange(-(-count // intel.LANES) * intel.LANES)
    products = np.empty((len(lanes), POINT_BYTES), np.uint8)
    points, keys = np.ascontiguousarray(points), np.frombuffer(scalars, np.uint8).reshape(-1, POINT_BYTES)
    # One table of addresses for each argument. Spare lanes of the last call repeat earlier inputs.
    tables = np.stack(
        [array.ctypes.data + POINT_BYTES * (lanes % len(array)) for array in (products, keys, points)]
    )
    step = intel.LANES * tables.itemsize
    starts = [range(table.ctypes.data, table.ctypes.data + table.nbytes, step) for table in tables]
    function = library.mbx_x25519_mb8
    function.argtypes = [ctypes.c_void_p] * 3
    if any(map(function, *starts)):
        raise BadPointError
    return products[:count]
