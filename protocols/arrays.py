"""Names for types of arrays that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Octets = NDArray[np.uint8]
Words = NDArray[np.uint64]
Integers = NDArray[Any]
"""Unsigned integers, mod their type's size; or Python integers, in a wider ring."""
