"""Drawing noise, with OpenDP's exact sampler on its own cryptographic generator.

Importing this takes 0.1 s, so only the cloud does. A draw takes about 25 microseconds, and blocks.
"""

import math

import numpy as np
from numpy.typing import NDArray
from opendp.domains import atom_domain, vector_domain
from opendp.measurements import make_gaussian
from opendp.metrics import l2_distance
from opendp.mod import enable_features

from protocols.crypto.randomness import Stream, fresh_seed
from protocols.privacy.counts import CountNoise

enable_features("contrib")


def gaussian(deviation: float, *shape: int) -> NDArray[np.int64]:
    """Independent draws of the discrete Gaussian, centred on zero."""
    add_noise = make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="f64"), float(deviation))
    return np.array(add_noise(np.zeros(math.prod(shape), np.int64)), np.int64).reshape(shape)


def gumbel(scale: float, *shape: int) -> NDArray[np.int64]:
    """Independent draws, rounded down, which moves each by under one unit.

    OpenDP hands out no such draws. These invert the distribution at 52 random bits, from AES.
    """
    uniform = np.ldexp((Stream(fresh_seed()).words(*shape) >> 12) + 0.5, -52)
    return np.asarray(np.floor(-scale * np.log(-np.log(uniform))), np.int64)


def fillers(noise: CountNoise) -> int:
    while True:
        drawn = noise.mean_fillers + int(gaussian(noise.deviation, 1)[0])
        if 0 <= drawn <= noise.most_fillers:
            return drawn
