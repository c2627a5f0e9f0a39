"""Reading a public table of 256 entries at places that are split, and that nobody knows.

The dealer shares the unit vector of its piece by exclusive or, which takes 32 bytes. Each side combines the
entries that its bits pick, rotated by the sides' piece.

Two sides' bits differ in just one place, so their sums differ by that entry, with a sign that the dealer
knows. More sides combine the entries by exclusive or, and then turn each bit into additive shares.
"""

from functools import cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Integers, Octets
from protocols.crypto.selections import ENTRIES, NarrowSelector, Selector, XorSelector
from protocols.mpc.engine import Engine


def _picks(engine: Engine, places: Octets) -> Octets:
    vectors = np.zeros((len(places), ENTRIES // 8), np.uint8)
    if engine.is_dealer:
        vectors[np.arange(len(places)), places >> 3] = 1 << (places & 7)
    return engine.deal(vectors, xor=True)


class Table:
    def __init__(self, entries: NDArray[np.int64], ring: int = 64) -> None:
        """`entries` is (256, 3), or (256, 1) and from 0 to 2^24 - 1. Its shares are mod 2^ring."""
        self._entries, self._narrow = entries, entries.shape[1] == 1
        self._dtype = np.dtype(f"uint{ring}")
        self._least = entries.min(axis=0)
        self._starts = [0, *accumulate(int(own).bit_length() for own in np.ptp(entries, axis=0))]
        """Where each column's bits begin, with all of an entry in one word."""

    @cached_property
    def _selector(self) -> Selector | NarrowSelector:
        return NarrowSelector(self._entries[:, 0]) if self._narrow else Selector(self._entries)

    @cached_property
    def _xor_selector(self) -> XorSelector:
        return XorSelector(((self._entries - self._least) << self._starts[:-1]).sum(axis=1).view(np.uint64))

    def signed(self, engine: Engine, places: Octets) -> tuple[Integers, Integers]:
        """Shares of the entries, (columns, places), times random signs. And, at the dealer, those signs."""
        if len(engine.providers) > 1:
            signs = (engine.common.octets(len(places)) & 1).astype(self._dtype) * 2 - 1
            return self.read(engine, places) * signs, signs
        picks, shape = _picks(engine, places), (self._entries.shape[1], len(places))
        if engine.is_dealer:
            at_client = picks[np.arange(len(places)), places >> 3] >> (places & 7) & 1
            return np.zeros(shape, self._dtype), at_client.astype(self._dtype) * 2 - 1
        sums = self._selector.sums(picks, places).reshape(shape).astype(self._dtype, copy=False)
        return sums if engine.leads else np.negative(sums, out=sums), np.ones(len(places), self._dtype)

    def read(self, engine: Engine, places: Octets) -> Integers:
        """Shares of the entries, (columns, places), in one round."""
        if len(engine.providers) == 1:
            sums, signs = self.signed(engine, places)
            factors = engine.deal(signs)
            return np.asarray(engine.split(sums)[0] * (signs if engine.is_dealer else factors))
        picks = _picks(engine, places)
        words = np.zeros(len(places), np.min_scalar_type((1 << self._starts[-1]) - 1))
        if not engine.is_dealer:
            words[:] = self._xor_selector.sums(picks, places)
        [piece] = engine.split(words, xor=True)
        shares = np.zeros((len(self._least), len(places)), self._dtype)
        for share, start, stop in zip(shares, self._starts, self._starts[1:], strict=False):
            # The sides' bit c and the dealer's bit d make c + d (1 - 2 c).
            for place in range(stop - start):
                bits = (piece >> start + place & 1).astype(self._dtype) << place
                dealt = engine.deal(bits)
                if not engine.is_dealer:
                    share += dealt * (1 - 2 * (bits >> place))
            share += engine.public(piece >> start & (1 << stop - start) - 1)
        return shares + engine.public(self._least.astype(self._dtype)[:, None])
