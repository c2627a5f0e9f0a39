"""Permute and mask: a holder's rows X become X[p] - M, where only the permuter knows p and M."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks.shuffle import homomorphic, switching
from runtime.protocol.steps import Group, OneOf
from runtime.session import Channel
from runtime.store.spool import Spool

Masks = Callable[[NDArray[np.int64]], Words]
"""Rows of M, by their positions. It blocks, and may be called from any thread."""


class Engine(Protocol):
    def steps(self, holder: str, permuter: str) -> Group: ...

    async def as_holder(self, channel: Channel, spool: Spool) -> None: ...

    async def as_permuter(
        self, channel: Channel, permutation: NDArray[np.int64], columns: int, masks: Masks
    ) -> None: ...


ENGINES: dict[str, Engine] = {"switching": switching, "paillier": homomorphic}


def steps(holder: str, permuter: str) -> Group:
    engines = [engine.steps(holder, permuter) for engine in ENGINES.values()]
    return OneOf("permute and mask", *engines, Group("no columns"))


async def as_holder(channel: Channel, engine: str, spool: Spool) -> None:
    """Changes `spool` in place."""
    if spool.columns:
        await ENGINES[engine].as_holder(channel, spool)


async def as_permuter(
    channel: Channel, engine: str, permutation: NDArray[np.int64], columns: int, masks: Masks
) -> None:
    if columns:
        await ENGINES[engine].as_permuter(channel, permutation, columns, masks)
