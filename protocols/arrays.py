"""Names for types of arrays that every layer uses."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
