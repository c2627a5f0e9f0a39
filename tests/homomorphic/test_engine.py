"""The `paillier` engine between two parties."""

import numpy as np
import pytest

from protocols.blocks.shuffle import homomorphic, shuffle
from protocols.crypto import paillier
from runtime.errors import BlindjoinError
from runtime.protocol.steps import Protocol
from runtime.store.spool import Spool
from tests.support.stage import play

PROTOCOL = Protocol("shuffle", ("holder", "permuter"), (shuffle.steps("holder", "permuter"),), "test")


def run(table, permutation, masks, key, monkeypatch):
    async def same_key(_party, _bits):
        return key

    async def holder(session):
        with Spool(*table.shape, session.party.store.scratch) as spool:
            spool.write(0, table)
            await shuffle.as_holder(session.with_("permuter"), "paillier", spool)
            return spool.read(0, len(table)).copy()

    async def permuter(session):
        channel = session.with_("holder")
        await shuffle.as_permuter(channel, "paillier", permutation, table.shape[1], masks.__getitem__)

    monkeypatch.setattr(homomorphic, "fresh_key", same_key)
    return play(PROTOCOL, {"holder": holder, "permuter": permuter})["holder"]


@pytest.mark.parametrize("shape", [(1, 1), (35, 10), (3, 60)])
def test_the_holder_ends_with_permuted_rows_less_masks(key, shape, monkeypatch):
    draw = np.random.default_rng(1)
    (table, masks), permutation = draw.integers(0, 2**64, (2, *shape), np.uint64), draw.permutation(shape[0])
    assert (run(table, permutation, masks, key, monkeypatch) == table[permutation] - masks).all()


def test_a_peer_cannot_choose_a_smaller_key(monkeypatch):
    table = np.zeros((2, 2), np.uint64)
    with pytest.raises(BlindjoinError, match="2048 bits, and it accepts none below 3072"):
        run(table, np.arange(2), table, paillier.generate_key(2048), monkeypatch)
