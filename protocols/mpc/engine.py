"""One party's end of a computation on shares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from protocols.crypto.randomness import Stream

CLIENT, PROVIDER, DEALER = "client", "provider", "cloud"
WIDE_BITS = 2048
Shares = NDArray[Any]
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


@dataclass(frozen=True)
class Masked:
    """A value that is ready for any number of products: it is the sides' `piece` plus the dealer's."""

    piece: Shares
    mask: Shares
    """A side's share of the dealer's piece. The dealer has no use for this."""

    def map(self, linear: Callable[[Shares], Shares]) -> "Masked":
        return Masked(linear(self.piece), linear(self.mask))

    def __getitem__(self, index: Any) -> "Masked":
        return Masked(self.piece[index], self.mask[index])

    def __sub__(self, other: "Masked") -> "Masked":
        return Masked(self.piece - other.piece, self.mask - other.mask)


def words(values: ArrayLike, fraction_bits: int = 0) -> NDArray[np.uint64]:
    """Numbers in fixed point."""
    return np.array(np.rint(np.ldexp(np.asarray(values, float), fraction_bits)), np.int64).view(np.uint64)


def numbers(values: Shares, fraction_bits: int = 0) -> NDArray[np.float64]:
    return values.view(np.int64).astype(np.float64) / (1 << fraction_bits)


def narrowed(values: Shares, shift: int, bits: int) -> Shares:
    """Shares mod 2^bits of the value over 2^shift, off by under 1.5. `shift + bits` is 64 at most."""
    if shift:
        values = values + (1 << shift - 1)
        values >>= shift
    return values.astype(np.min_scalar_type((1 << bits) - 1), copy=False)


def _size(like: Shares) -> int:
    return like.size * (WIDE_BITS // 8 if like.dtype == object else like.itemsize)


def _encode(values: Shares) -> Octets:
    if values.dtype != object:
        return np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    encoded = ((value % (1 << WIDE_BITS)).to_bytes(WIDE_BITS // 8, "little") for value in values.flat)
    return np.frombuffer(b"".join(encoded), np.uint8)


def _decode(octets: Octets, like: Shares) -> Shares:
    if like.dtype != object:
        return octets.view(like.dtype).reshape(like.shape)
    values = [int.from_bytes(row, "little") for row in octets.reshape(-1, WIDE_BITS // 8)]
    return np.array(values, object).reshape(like.shape)


class Engine:
    def __init__(self, role: str, seeds: Sequence[bytes], common_seed: bytes, wire: Wire) -> None:
        """A side has one seed. The dealer has the client's and the provider's."""
        self.role = role
        self.is_dealer = role == DEALER
        self.common = Stream(common_seed)
        """Random numbers that all three parties know."""
        self._streams = [Stream(seed) for seed in seeds]
        self._wire = wire

    def public(self, values: Shares) -> Shares:
        """Shares of what both sides know."""
        return values if self.role == CLIENT else np.zeros_like(values)

    def shares(self, masked: Masked) -> Shares:
        return np.zeros_like(masked.piece) if self.role == PROVIDER else masked.piece

    def _draw(self, like: Shares, stream: int = 0) -> Shares:
        return _decode(self._streams[stream].octets(_size(like)), like)

    def _swap(self, arrays: Sequence[Shares]) -> list[Shares]:
        parts = [_encode(array) for array in arrays]
        received = self._wire.swap(np.concatenate(parts) if len(parts) > 1 else parts[0])
        ends = np.cumsum([len(part) for part in parts])
        return [_decode(*pair) for pair in zip(np.split(received, ends[:-1]), arrays, strict=True)]

    def split(self, *values: Shares, xor: bool = False) -> list[Shares]:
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

    def deal(self, values: Shares, xor: bool = False) -> Shares:
        """The sides' shares of the dealer's `values`. Of theirs, only shape and type count.

        The client's share comes from its seed, and is what the dealer gets back.
        """
        if self.role == PROVIDER:
            return _decode(self._wire.receive_dealt(_size(values)), values)
        share = self._draw(values)
        if self.is_dealer:
            self._wire.send_dealt(_encode(values ^ share if xor else values - share))
        return share

    def halves(self, values: Shares, shift: int, wide: bool = False) -> tuple[Shares, Shares]:
        """(piece, wrap): the value over 2^shift is both pieces plus the shared wrap times 2^(64 - shift).

        Once an offset keeps the value in the lower half of its ring, the pieces, read as signed numbers,
        add up to it unless both are negative. The sides know one sign, and get shares of the other.
        """
        bits = 64 - shift
        [piece] = self.split(narrowed(values, shift, bits))
        offset = 0 if self.is_dealer else 1 << bits - 2
        piece += offset
        signed = np.left_shift(piece, shift, dtype=np.uint64).view(np.int64)
        signed >>= shift
        negative = signed < 0
        signs = self.deal(negative.astype(object) if wide else narrowed(negative, 0, shift))
        signed -= offset
        return signed.view(np.uint64), np.zeros_like(signs) if self.is_dealer else signs * negative

    def truncate(self, values: Shares, shift: int) -> Shares:
        """The value, under 2^62 in size, over 2^shift. Rounding is unbiased and off by under 1.5."""
        piece, wrap = self.halves(values, shift)
        result = np.left_shift(wrap, 64 - shift, dtype=np.uint64)
        return result if self.role == PROVIDER else result + piece

    def mask(self, values: Shares, shift: int = 0) -> Masked:
        """Make ready for products, after truncating as `truncate` does if `shift` is positive."""
        if shift > 0:
            piece, wrap = self.halves(values, shift)
            piece += np.left_shift(self.split(wrap)[0], 64 - shift, dtype=np.uint64)
        else:
            [piece] = self.split(values << -shift if shift else values)
        share = self.deal(piece)
        return Masked(piece, piece if self.is_dealer else share)

    def product(self, bilinear: Callable[[Shares, Shares], Shares], left: Masked, right: Masked) -> Shares:
        """Any bilinear function, with no message. Its fraction bits are those of both factors together."""
        if self.is_dealer:
            return bilinear(left.piece, right.piece)
        result = bilinear(left.piece, right.mask + right.piece if self.role == CLIENT else right.mask)
        result += bilinear(left.mask, right.piece)
        return result

    def multiply(self, left: Shares, right: Shares) -> Shares:
        both = self.mask(np.stack(np.broadcast_arrays(left, right)))
        return self.product(np.multiply, both[0], both[1])

    def reveal(self, values: Shares, client: ArrayLike = True, provider: ArrayLike = True) -> Shares:
        """The values, at the places that a side may learn. All others, and all of the dealer's, are zero."""
        dealt = self.deal(values)
        if self.is_dealer:
            return np.zeros_like(values)
        mine, theirs = (client, provider) if self.role == CLIENT else (provider, client)
        own = values + dealt
        [other] = self._swap([np.where(theirs, own, 0)])
        return np.where(mine, own + other, 0)

    def announce(self, bit: Shares) -> bool:
        """Tell all three parties one bit, which is shared mod 2."""
        flag = bool(self.reveal(bit << 7).item())  # The shift drops what else the shares hold.
        if self.role == CLIENT:
            self._wire.send_flag(flag)
        return self._wire.receive_flag() if self.is_dealer else flag
