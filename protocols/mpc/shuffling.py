"""A three-party shuffle: the client learns which values there are, and not where any of them stood."""

import numpy as np

from protocols.arrays import Octets
from protocols.crypto.shuffles import shuffle
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT


def open_shuffled(pairs: Fixed, dummies: Octets, holder: str) -> Octets:
    """Each list of pairs of octets, mixed with the dealer's `dummies`, in an order of its own.

    Both are (lists, length, 2). The sides pass zeros as dummies, and all but the client get zeros back.
    The provider `holder` and the dealer hold the whole value between them, and permute their shares alike.
    Client and holder together can undo that, so the pairs must not depend on any other provider's data.
    """
    share, stream = pairs.engine.hand_over(pairs.own, holder)
    share, pair = np.concatenate([share, dummies], axis=1), pairs.engine.pair(holder)
    if stream:
        for own in share.view(np.uint16)[..., 0]:
            shuffle(own, stream)
    return pair.open(share, CLIENT) if pair.takes_part else share
