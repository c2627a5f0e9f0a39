"""One party's end of a computation on shares: the primitives, on bare arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from protocols.crypto.randomness import Stream, random_permutation
from protocols.roles import CLIENT, CLOUD, PROVIDER

DEALER = CLOUD
WIDE_BITS = 2048
Integers = NDArray[Any]
"""Unsigned integers, mod their type's size; or Python integers, mod 2^WIDE_BITS."""
Octets = NDArray[np.uint8]


class Wire(Protocol):
    """Calls block."""

    def swap(self, octets: Octets) -> Octets:
        """Send to the other side, and receive as much from it."""

    def send_dealt(self, octets: Octets) -> None: ...

    def receive_dealt(self, size: int) -> Octets: ...

    def send_flag(self, flag: bool) -> None: ...

    def receive_flag(self) -> bool: ...


def _size(like: Integers) -> int:
    return like.size * (WIDE_BITS // 8 if like.dtype == object else like.itemsize)


def _encode(values: Integers) -> Octets:
    if values.dtype != object:
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    encoded = ((value % (1 << WIDE_BITS)).to_bytes(WIDE_BITS // 8, "little") for value in values.flat)
    return np.frombuffer(b"".join(encoded), np.uint8)


def _decode(octets: Octets, like: Integers) -> Integers:
    if like.dtype != object:
        return octets.view(like.dtype).reshape(like.shape)
    values = [int.from_bytes(row, "little") for row in octets.reshape(-1, WIDE_BITS // 8)]
    return np.array(values, object).reshape(like.shape)


class Engine:
    rounding = 1.5
    """The most that `narrow` is off: half a unit for each party."""

    def __init__(self, seat: str, seeds: Sequence[bytes], common_seed: bytes, wire: Wire) -> None:
        """A side has one seed. The dealer has each side's."""
        self.seat, self.is_dealer = seat, seat == DEALER
        self.leads = seat == CLIENT
        """Whether this is the one side that adds in what all sides know."""
        self.common = Stream(common_seed)
        """Random numbers that all parties know."""
        self._streams = [Stream(seed) for seed in seeds]
        self._wire = wire

    def audit(self, declared: object) -> None:
        """Hears of each value with a declared bound. Only a test, which sees all shares, can check it."""

    def public(self, values: Integers) -> Integers:
        """Shares of what all sides know."""
        return values if self.leads else np.zeros(values.shape, values.dtype)

    def shares(self, piece: Integers) -> Integers:
        """Shares of a value that is `split`."""
        return piece if self.is_dealer else self.public(piece)

    def narrow(self, share: Integers, shift: int, ring: int) -> Integers:
        """Shares mod 2^ring of the value over 2^shift. `shift + ring` is at most the bits that it had."""
        if shift:
            share = share + (1 << shift - 1)
            share >>= shift
        return share.astype(np.min_scalar_type((1 << ring) - 1), copy=False)

    def _draw(self, like: Integers, stream: int = 0) -> Integers:
        return _decode(self._streams[stream].octets(_size(like)), like)

    def _swap(self, arrays: Sequence[Integers]) -> list[Integers]:
        parts = [_encode(array) for array in arrays]
        received = self._wire.swap(np.concatenate(parts) if len(parts) > 1 else parts[0])
        starts = [0, *accumulate(map(len, parts))]
        return [_decode(received[starts[place] : starts[place + 1]], own) for place, own in enumerate(arrays)]

    def split(self, *values: Integers, xor: bool = False) -> list[Integers]:
        """Open values under fresh pads, in one round. Each is then the sides' result plus the dealer's."""
        add, subtract = (np.bitwise_xor, np.bitwise_xor) if xor else (np.add, np.subtract)
        pads = [self._draw(own) for own in values]
        if self.is_dealer:
            return [
                subtract(own, add(pad, self._draw(own, 1), out=pad), out=pad)
                for own, pad in zip(values, pads, strict=True)
            ]
        padded = [add(own, pad, out=pad) for own, pad in zip(values, pads, strict=True)]
        return [add(own, other, out=own) for own, other in zip(padded, self._swap(padded), strict=True)]

    def mask_among_sides(self, share: Integers) -> tuple[Integers, Integers]:
        """The parts of a `Masked`, for a value of which the dealer holds no share: so nothing is dealt.

        Each side draws its share of the mask. `share` is overwritten.
        """
        mask = self._draw(share)
        if self.is_dealer:
            mask += self._draw(share, 1)
            return mask, mask
        share -= mask
        share += self._swap([share])[0]
        return share, mask

    def deal(self, values: Integers, xor: bool = False) -> Integers:
        """The sides' shares of the dealer's `values`. Of theirs, only shape and type count.

        The client's share comes from its seed, and is what the dealer gets back.
        """
        if self.seat == PROVIDER:
            return _decode(self._wire.receive_dealt(_size(values)), values)
        share = self._draw(values)
        if self.is_dealer:
            self._wire.send_dealt(_encode(values ^ share if xor else values - share))
        return share

    def deal_unit_vectors(self, places: Octets) -> tuple[Octets, Integers]:
        """256 packed bits for each of the dealer's `places`, and signs. The sides' bits, times their signs,
        add up to the unit vector of that place, times the dealer's sign.
        """
        vectors = np.zeros((len(places), 32), np.uint8)
        if not self.is_dealer:
            return self.deal(vectors, xor=True), np.array([1 if self.leads else -1]).view(np.uint64)
        octets = np.arange(len(places)), places >> 3
        vectors[octets] = 1 << (places & 7)
        return vectors, (self.deal(vectors, xor=True)[octets] >> (places & 7) & 1).astype(np.uint64) * 2 - 1

    def open(self, share: Integers, owners: ArrayLike | None) -> Integers:
        """Each value at its owner's seat or, with no owners, at every side. All else is zero."""
        dealt = self.deal(share)
        if self.is_dealer:
            return np.zeros_like(share)
        seats = self.seat, PROVIDER if self.leads else CLIENT
        mine, theirs = (owners is None or np.asarray(owners) == seat for seat in seats)
        own = share + dealt
        [other] = self._swap([np.where(theirs, own, 0)])
        return np.where(mine, own + other, 0)

    def hand_over(self, share: Integers) -> tuple[Integers, Stream | None]:
        """Shares of which the client's is zero, and random numbers that only the other two parties know."""
        if self.is_dealer:
            return share - self._draw(share), self._streams[1]
        if self.leads:
            self._swap([share + self._draw(share)])
            return np.zeros_like(share), None
        return share + self._swap([np.zeros_like(share)])[0], self._streams[0]

    def gather(self, values: Integers, places: NDArray[np.int64]) -> Integers:
        """Shares of `values[places]`, for the client's `values` and the provider's distinct `places`.

        An oblivious permutation. Provider and dealer draw an order q, and client and dealer a pad a. The
        client gets the order t for which t[q] begins with the places, which is uniform, and answers with
        values[t] - a. The provider keeps that at q, and the dealer a[q].
        """
        route = np.zeros(len(values), np.uint32)
        if self.leads:
            [route] = self._swap([route])
            self._swap([values[route] - self._draw(values)])
            return np.zeros_like(values[: len(places)])
        order = random_permutation(len(values), self._streams[-1])
        if self.is_dealer:
            return self._draw(values)[order[: len(places)]]
        route[order] = np.r_[places, np.setdiff1d(np.arange(len(values)), places, assume_unique=True)]
        self._swap([route])
        return self._swap([np.zeros_like(values)])[0][order[: len(places)]]

    def announce(self, bit: Integers) -> bool:
        """Tell all parties one bit, which is shared mod 2."""
        flag = bool(self.open(bit << 7, None).item())  # The shift drops what else the shares hold.
        if self.leads:
            self._wire.send_flag(flag)
        return self._wire.receive_flag() if self.is_dealer else flag

    def tell_dealer(self, count: int) -> int:
        """A number under 2^24 that all sides know, as flags. The dealer's own `count` is passed over."""
        if self.is_dealer:
            return sum(self._wire.receive_flag() << place for place in range(24))
        for place in range(24 if self.leads else 0):
            self._wire.send_flag(bool(count >> place & 1))
        return count
