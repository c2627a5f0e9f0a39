"""One party's end of a computation on shares: the primitives, on bare arrays.

The sides are the client and every provider. Providers talk only to the client, and hear from the dealer.
Whatever the client passes on is under a pad that only its sender and the dealer know.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from protocols.arrays import Integers, Octets
from protocols.crypto.randomness import Stream, random_permutation
from protocols.roles import CLIENT, CLOUD

DEALER = CLOUD
WIDE_BITS = 2048
"""The ring of shares that are Python integers."""


class Wire(Protocol):
    """Calls block."""

    def exchange(self, sent: Mapping[str, Octets], senders: Sequence[str], size: int) -> list[Octets]:
        """Send to some sides and, meanwhile, receive so many bytes from each of `senders`."""

    def send_dealt(self, seat: str, octets: Octets) -> None: ...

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


def _packed(arrays: Sequence[Integers]) -> Octets:
    return np.concatenate([*map(_encode, arrays)]) if len(arrays) > 1 else _encode(arrays[0])


def _operations(xor: bool) -> tuple[np.ufunc, np.ufunc]:
    return (np.bitwise_xor, np.bitwise_xor) if xor else (np.add, np.subtract)


class Engine:
    rounding = 1.5
    """The most that `narrow` is off, whatever the number of sides."""

    def __init__(
        self, seat: str, providers: Sequence[str], seeds: Mapping[str, bytes], common_seed: bytes, wire: Wire
    ) -> None:
        """A side has its own seed. The dealer has each side's."""
        self.seat, self.is_dealer, self.providers = seat, seat == DEALER, [*providers]
        self.leads = seat == CLIENT
        """Whether this is the one side that adds in what all sides know."""
        self.common = Stream(common_seed)
        """Random numbers that all parties know."""
        self._streams = {side: Stream(seed) for side, seed in seeds.items()}
        self._wire = wire

    @property
    def sides(self) -> list[str]:
        return [*self.providers, CLIENT]

    @property
    def takes_part(self) -> bool:
        return self.is_dealer or self.seat in self.sides

    def holder_for(self, owner: str) -> str:
        """The provider that may, with the client, handle this owner's columns without the other providers."""
        return self.providers[0] if owner == CLIENT else owner

    def pair(self, provider: str) -> Self:
        """With the client and one provider as its only sides, for what those two may learn together."""
        pair = copy.copy(self)
        pair.providers = [provider]
        return pair

    def audit(self, declared: object) -> None:
        """Hears of each value with a declared bound. Only a test, which sees all shares, can check it."""

    def public(self, values: Integers) -> Integers:
        """Shares of what all sides know."""
        return values if self.leads else np.zeros(values.shape, values.dtype)

    def shares(self, piece: Integers) -> Integers:
        """Shares of a value that is `split`."""
        return piece if self.is_dealer else self.public(piece)

    def _rounded(self, own: Integers, shift: int, ring: int) -> Integers:
        if shift:
            # A tie goes down at the dealer and up at a side, so that a multiple of 2^shift stays exact.
            own = own + ((1 << shift - 1) - self.is_dealer)
            own >>= shift
        return own.astype(np.min_scalar_type((1 << ring) - 1), copy=False)

    def narrow(self, share: Integers, shift: int, ring: int) -> Integers:
        """Shares mod 2^ring of the value over 2^shift. `shift + ring` is at most the bits that it had.

        Each share that is rounded adds half a unit of error. So over three are made into two, in one round.
        """
        if shift and len(self.providers) > 1:
            return self.shares(self.split_narrowed(share, shift, ring))
        return self._rounded(share, shift, ring)

    def split_narrowed(self, share: Integers, shift: int, ring: int) -> Integers:
        """`narrow` and `split`, in one round."""
        if shift and len(self.providers) > 1:
            return self._rounded(self.split(share)[0], shift, ring)
        return self.split(self._rounded(share, shift, ring))[0]

    def _draw(self, like: Integers, side: str | None = None) -> Integers:
        return _decode(self._streams[side or self.seat].octets(_size(like)), like)

    def _drawn_by(self, sides: Iterable[str], like: Integers, xor: bool = False) -> Integers:
        """At the dealer: the sum of what each of these sides draws next."""
        add, _ = _operations(xor)
        return reduce(lambda total, own: add(total, own, out=total), (self._draw(like, own) for own in sides))

    def _exchange(
        self,
        sent: Mapping[str, Sequence[Integers]],
        senders: Sequence[str] = (),
        like: Sequence[Integers] = (),
    ) -> list[list[Integers]]:
        """Each sender's arrays, which are `like` these."""
        starts = [0, *accumulate(map(_size, like))]
        packed = {seat: _packed(arrays) for seat, arrays in sent.items()}
        return [
            [_decode(octets[starts[place] : starts[place + 1]], own) for place, own in enumerate(like)]
            for octets in self._wire.exchange(packed, senders, starts[-1])
        ]

    def _add_up(self, arrays: Sequence[Integers], xor: bool = False) -> None:
        """Make each side's arrays the sums over all sides. A side is sent the sums of all the others'."""
        add, subtract = _operations(xor)
        partners = self.providers if self.leads else [CLIENT]
        received = self._exchange({partners[0]: arrays} if len(partners) == 1 else {}, partners, arrays)
        for theirs in received:
            for own, other in zip(arrays, theirs, strict=True):
                add(own, other, out=own)
        if len(partners) > 1:
            rests = ([*map(subtract, arrays, theirs)] for theirs in received)
            self._exchange(dict(zip(partners, rests, strict=True)))

    def split(self, *values: Integers, xor: bool = False) -> list[Integers]:
        """Open values under fresh pads, in one round. Each is then the sides' result plus the dealer's."""
        add, subtract = _operations(xor)
        if self.is_dealer:
            pads = [self._drawn_by(self.sides, own, xor) for own in values]
            return [subtract(own, pad, out=pad) for own, pad in zip(values, pads, strict=True)]
        padded = [add(own, pad := self._draw(own), out=pad) for own in values]
        self._add_up(padded, xor)
        return padded

    def mask_among_sides(self, share: Integers) -> tuple[Integers, Integers]:
        """The parts of a `Masked`, for a value of which the dealer holds no share: so nothing is dealt.

        Each side draws its share of the mask. `share` is overwritten.
        """
        if self.is_dealer:
            mask = self._drawn_by(self.sides, share)
            return mask, mask
        mask = self._draw(share)
        share -= mask
        self._add_up([share])
        return share, mask

    def pass_on(self, piece: Integers, holder: str) -> Integers:
        """At all sides, a piece that the `pair` with `holder` has. Of the others', only the shape counts."""
        others = [seat for seat in self.providers if seat != holder]
        if self.leads and others:
            self._exchange({seat: [piece] for seat in others})
        return self._exchange({}, [CLIENT], [piece])[0][0] if self.seat in others else piece

    def deal(self, values: Integers, xor: bool = False) -> Integers:
        """The sides' shares of the dealer's `values`. Of theirs, only shape and type count.

        The last provider is sent its share. All others come from seeds, and the dealer gets back their sum.
        """
        *seeded, last = CLIENT, *self.providers
        if self.seat == last:
            return _decode(self._wire.receive_dealt(_size(values)), values)
        if not self.is_dealer:
            return self._draw(values)
        drawn = self._drawn_by(seeded, values, xor)
        self._wire.send_dealt(last, _encode(values ^ drawn if xor else values - drawn))
        return drawn

    def as_numbers(self, bits: Integers, ring: int) -> Integers:
        """The sides' shares mod 2^ring of bits that are shared by exclusive or, in one round.

        The sides' piece c and the dealer's piece d make c + d (1 - 2 c).
        """
        dtype, [packed] = np.min_scalar_type((1 << ring) - 1), self.split(np.packbits(bits), xor=True)
        piece = np.unpackbits(packed, count=bits.size).reshape(bits.shape)
        dealt = self.deal(piece.astype(dtype) if self.is_dealer else np.empty(bits.shape, dtype))
        if self.is_dealer:
            return np.zeros_like(dealt)
        share: Integers = (1 - 2 * piece.view(np.int8)).astype(dtype)
        share *= dealt
        return np.add(share, piece, out=share) if self.leads else share

    def open(self, share: Integers, owners: ArrayLike | None) -> Integers:
        """Each value at its owner's seat or, with no owners, at every side. All else is zero.

        The dealt shares are pads: without its owner's, the sum that the client passes on is uniform.
        """
        dealt = self.deal(share)
        if self.is_dealer:
            return np.zeros_like(share)
        learns = {seat: np.asarray(owners is None or np.asarray(owners) == seat) for seat in self.sides}
        total = share + dealt

        def for_others(seat: str) -> Integers:
            return reduce(np.logical_or, (own for other, own in learns.items() if other != seat))

        def for_providers(rest: Callable[[str], Integers]) -> dict[str, list[Integers]]:
            return {
                seat: [np.where(learns[seat], rest(seat), 0)] for seat in self.providers if learns[seat].any()
            }

        if not self.leads:
            shown = for_others(self.seat)
            sent = {CLIENT: [np.where(shown, total, 0)]} if shown.any() else {}
            received = self._exchange(sent, [CLIENT] if learns[self.seat].any() else [], [share])
            return np.where(learns[self.seat], sum((own for [own] in received), total), 0)
        senders, several = (
            [seat for seat in self.providers if for_others(seat).any()],
            len(self.providers) > 1,
        )
        received = self._exchange({} if several else for_providers(lambda _: total), senders, [share])
        total = sum((own for [own] in received), total)
        if several:
            theirs = {seat: own for seat, [own] in zip(senders, received, strict=True)}
            self._exchange(for_providers(lambda seat: total - theirs.get(seat, 0)))
        return np.where(learns[CLIENT], total, 0)

    def hand_over(self, share: Integers, holder: str) -> tuple[Integers, Stream | None]:
        """Shares that only one provider and the dealer hold, and random numbers that only those two know."""
        givers = [seat for seat in self.providers if seat != holder]
        if self.is_dealer:
            return share - self._drawn_by([CLIENT, *givers], share), self._streams[holder]
        if self.seat == holder:
            return share + self._exchange({}, [CLIENT], [share])[0][0], self._streams[holder]
        received = self._exchange({}, givers, [share]) if self.leads and givers else []
        padded = sum((own for [own] in received), share + self._draw(share))
        self._exchange({holder if self.leads else CLIENT: [padded]})
        return np.zeros_like(share), None

    def gather(self, values: Integers, places: NDArray[np.int64]) -> Integers:
        """Shares of `values[places]`, for the client's `values` and the first provider's distinct `places`.

        An oblivious permutation. Provider and dealer draw an order q, and client and dealer a pad a. The
        client gets the order t for which t[q] begins with the places, which is uniform, and answers with
        values[t] - a. The provider keeps that at q, and the dealer a[q].
        """
        route, provider = np.zeros(len(values), np.uint32), self.providers[0]
        if self.leads:
            [[route]] = self._exchange({}, [provider], [route])
            self._exchange({provider: [values[route] - self._draw(values)]})
        if self.seat not in (provider, DEALER):
            return np.zeros_like(values[: len(places)])
        order = random_permutation(len(values), self._streams[provider])
        if self.is_dealer:
            return self._draw(values, CLIENT)[order[: len(places)]]
        route[order] = np.r_[places, np.setdiff1d(np.arange(len(values)), places, assume_unique=True)]
        return self._exchange({CLIENT: [route]}, [CLIENT], [values])[0][0][order[: len(places)]]

    def announce(self, bit: Integers) -> bool:
        """Tell all parties one bit, which is shared mod 2."""
        flag = self.open(bit << 7, None).item() > 0  # The shift drops what else the shares hold.
        return bool(self.tell_dealer(flag, 1))

    def tell_dealer(self, count: int, bits: int = 24) -> int:
        """A number that all sides know, as flags. The dealer's own `count` is passed over."""
        if self.is_dealer:
            return sum(self._wire.receive_flag() << place for place in range(bits))
        for place in range(bits if self.leads else 0):
            self._wire.send_flag(bool(count >> place & 1))
        return count

    def tell_all(self, count: int, bits: int = 24) -> int:
        """The client's number, at every party."""
        return self.tell_dealer(self.open(self.public(np.array([count], np.uint32)), None).item(), bits)
