"""From parsed values to sealed rows. Workers import this, so it stays light."""

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto import pads
from protocols.crypto.pads import RowShape
from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import encode


def shape_of(encoding: Encoding) -> RowShape:
    return RowShape(len(encoding.words), len(encoding.feature_columns))


def seal(
    ids: list[bytes], values: NDArray[np.float64] | None, key: bytes, _version: bytes, encoding: Encoding
) -> Words:
    shape = shape_of(encoding)
    return pads.seal(ids, None if values is None else shape.pack(*encode(values.T, encoding)), key, shape)
