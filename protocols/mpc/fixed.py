"""Shared fixed-point numbers, which know their ring, their fraction bits and a bound on their size.

Each operation works out its result's bound, and raises `OverflowError` if the ring cannot hold it. Bounds are
public, so all parties raise alike. Where the worst case is too coarse, a bound is declared with `within`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from protocols.arrays import Integers
from protocols.crypto.matrices import combinations, dots
from protocols.mpc.engine import Engine

UNBOUNDED = math.inf
"""The bound of values that may wrap around their ring, because a later step discards or survives that."""
Bound = float | Literal["fits"]
"""`fits` is the most that can be truncated: a quarter of the ring."""
Linear = Callable[[Integers], Integers]
_FACTOR_BITS = 24  # The significant bits of a public factor.
_SPARE_BITS = 8  # What a rescaled product leaves for sums.
_LEAST_FRACTION = 12  # A product raises rather than round a factor more coarsely.
S = TypeVar("S", bound="Shared")


def encode(values: ArrayLike, fraction: int = 0, ring: int = 64) -> Integers:
    """Plain numbers as elements of a ring."""
    if ring > 64:
        return np.asarray(np.frompyfunc(lambda value: int(Fraction(value) * 2**fraction), 1, 1)(values))
    rounded = np.array(np.rint(np.ldexp(np.asarray(values, float), fraction)), np.int64)
    return rounded.astype(np.min_scalar_type((1 << ring) - 1))


def require_room(bound: float, fraction: int, bits: int) -> None:
    if 0 < bound < UNBOUNDED and math.log2(bound) + fraction > bits - 1:
        raise OverflowError(f"values up to {bound:.3g} with {fraction} fraction bits pass {bits} bits")


def no_share(shape: tuple[int, ...], ring: int) -> Integers:
    """Zeros that take no memory, and that a product skips: for a side that has no share of a mask."""
    return np.broadcast_to(np.zeros((), f"uint{ring}"), shape)


def _is_no_share(share: Integers) -> bool:
    return share.size > 1 and not any(share.strides) and not share.flat[0]


class Shared:
    """A party's end of a shared array. Only this package looks at `own` and `parts`."""

    __array_ufunc__: Any = None  # So that numpy refuses `array * shared`, and does not loop over it.

    def __init__(self, engine: Engine, *parts: Integers) -> None:
        self.engine, self.parts = engine, parts
        self.shape: tuple[int, ...] = parts[0].shape

    @property
    def own(self) -> Integers:
        return self.parts[0]

    def map(self, linear: Linear) -> Self:
        return type(self)(self.engine, linear(self.own))

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda part: part[index])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[place] for place in range(len(self)))

    def join(self, how: Callable[[list[Integers]], Integers], *others: Self) -> Self:
        return type(self)(self.engine, how([value.own for value in (self, *others)]))


def stack(values: Sequence[S], axis: int = 0) -> S:
    return values[0].join(lambda parts: np.stack(parts, axis), *values[1:])


def concatenate(values: Sequence[S], axis: int = 0) -> S:
    return values[0].join(lambda parts: np.concatenate(parts, axis), *values[1:])


class Fixed(Shared):
    """Numbers no larger than `bound`, times 2^fraction, shared mod 2^ring."""

    def __init__(self, engine: Engine, *parts: Integers, fraction: int, bound: float, ring: int = 64) -> None:
        require_room(bound, fraction, ring)
        super().__init__(engine, *parts)
        self.fraction, self.bound, self.ring = fraction, bound, ring

    @classmethod
    def public(cls, engine: Engine, values: ArrayLike, fraction: int = 0, ring: int = 64) -> Self:
        """What all parties know."""
        share, bound = engine.public(encode(values, fraction, ring)), float(np.abs(values).max())
        return cls(engine, share, fraction=fraction, bound=bound, ring=ring)

    @classmethod
    def private(
        cls, engine: Engine, owners: ArrayLike, values: ArrayLike, fraction: int, bound: float, ring: int = 64
    ) -> Self:
        """The input of one seat, or of a seat for each value. Of others' `values`, only the shape counts."""
        share = encode(np.where(np.asarray(owners) == engine.seat, values, 0), fraction, ring)
        return cls(engine, share, fraction=fraction, bound=bound, ring=ring).within(bound)

    @classmethod
    def gathered(
        cls, engine: Engine, values: ArrayLike, places: NDArray[np.int64], fraction: int, bound: float
    ) -> Self:
        """The client's values at the first provider's places. Of others' arguments, only the shapes count."""
        share = engine.gather(encode(values, fraction), places)
        return cls(engine, share, fraction=fraction, bound=bound).within(bound)

    def open(self, owners: ArrayLike | None) -> NDArray[np.float64]:
        """The numbers, to one seat, to a seat for each or, with None, to every side. The rest get zeros."""
        spare = 64 - self.ring  # Bits above the ring hold carries, which must not be opened.
        opened = self.engine.open(self.own.astype(np.uint64) << spare, owners)
        return np.asarray(np.ldexp(opened.view(np.int64) >> spare, -self.fraction))

    def _like(self, parts: Sequence[Integers], fraction: int, bound: float) -> Self:
        kind = type(self) if len(parts) == len(self.parts) else Fixed
        return cast(Self, kind(self.engine, *parts, fraction=fraction, bound=bound, ring=self.ring))

    def holding(self, share: Integers, bound: float) -> "Fixed":
        """Other shares, in the same ring and with the same fraction bits."""
        return self._like([share], self.fraction, bound)

    def within(self, bound: Bound) -> Self:
        """Declare a bound that is known for a reason which the arithmetic cannot see."""
        bound = 2.0 ** (self.ring - 2 - self.fraction) if bound == "fits" else bound
        declared = self._like(self.parts, self.fraction, bound)
        self.engine.audit(declared)
        return declared

    def map(self, linear: Linear, gain: float = 1) -> Self:
        """Apply a public linear function, which makes no value more than `gain` times the bound."""
        parts = _each_part(linear, [self]) if len(self.parts) > 1 else [linear(self.parts[0])]
        return self._like(parts, self.fraction, self.bound * gain)

    def sum(self, axis: int = -1, keepdims: bool = False) -> Self:
        return self.map(lambda part: part.sum(axis, part.dtype, keepdims=keepdims), self.shape[axis])

    def ldexp(self, exponent: int) -> Self:
        """Times 2^exponent, exactly: only the binary point moves."""
        return self._like(self.parts, self.fraction - exponent, math.ldexp(self.bound, exponent))

    def _refined(self, fraction: int) -> Self:
        if not (shift := fraction - self.fraction):
            return self
        return self._like(_each_part(lambda part: part << shift, [self]), fraction, self.bound)

    def _combined(self, how: Callable[..., Integers], values: Sequence["Fixed"], bound: float) -> Self:
        """`how` of the values on their finest grid. The result is masked if they all are."""
        if any(value.ring != self.ring for value in values):
            raise TypeError("the values are in different rings")
        fraction = max(value.fraction for value in values)
        return self._like(_each_part(how, [value._refined(fraction) for value in values]), fraction, bound)

    def join(self, how: Callable[[list[Integers]], Integers], *others: "Fixed") -> Self:
        values: list[Fixed] = [self, *others]
        return self._combined(lambda *parts: how([*parts]), values, max(value.bound for value in values))

    def _added(self, how: np.ufunc, other: "Fixed | ArrayLike") -> Self:
        if not isinstance(other, Fixed):
            other = Fixed.public(self.engine, other, self.fraction, self.ring)
        return self._combined(how, [self, other], self.bound + other.bound)

    def __add__(self, other: "Fixed | ArrayLike") -> Self:
        return self._added(np.add, other)

    def __sub__(self, other: "Fixed | ArrayLike") -> Self:
        return self._added(np.subtract, other)

    def __neg__(self) -> Self:
        return self.map(np.negative)

    def __mul__(self, other: "Fixed | int | Integers") -> Self:
        """Times shared numbers, or public integers."""
        if isinstance(other, Fixed):
            return cast(Self, product(np.multiply, self, other))
        factors = np.asarray(other).astype(self.parts[0].dtype, copy=False)
        most = abs(other) if isinstance(other, int) else int(abs(other).max())
        return self.map(lambda part: part * factors, max(most, 1))

    def matmul(self, rows: "Fixed", bound: Bound) -> "Fixed":
        """`self @ rows`, with a declared bound."""
        return product(combinations, rows, self, bound)

    def __truediv__(self, divisor: float) -> "Fixed":
        """Over a public number, after dropping the bits that leave no room for it."""
        mantissa, exponent = math.frexp(1 / divisor)
        if mantissa == 0.5:
            return self.ldexp(exponent - 1)
        coarse = self.rounded(min(self.fraction, _room(self.bound, self.ring) - _FACTOR_BITS))
        return (coarse * round(math.ldexp(mantissa, _FACTOR_BITS))).ldexp(exponent - _FACTOR_BITS)

    def narrowed(self, fraction: int, ring: int) -> "Fixed":
        """With fewer fraction bits, in a smaller ring. Off by `engine.rounding` units."""
        shift, bound = self._narrowing(fraction, ring)
        share = self.engine.narrow(self.own, shift, ring)
        return Fixed(self.engine, share, fraction=fraction, bound=bound, ring=ring)

    def pieces(self, fraction: int, ring: int) -> tuple[Integers, float]:
        """`narrowed` and then split, in one round; and their bound."""
        shift, bound = self._narrowing(fraction, ring)
        return self.engine.split_narrowed(self.own, shift, ring), bound

    def _narrowing(self, fraction: int, ring: int) -> tuple[int, float]:
        shift = self.fraction - fraction
        if not 0 <= shift <= self.ring - ring:
            raise ValueError("narrowing only drops bits")
        bound = self.bound + math.ldexp(self.engine.rounding * (shift > 0), -fraction)
        require_room(bound, fraction, ring)
        return shift, bound

    def widened(self) -> "Fixed":
        """Exactly the same numbers mod 2^64, in one round. They take up a quarter of their ring at most."""
        spare = 64 - self.ring
        share = self.own.astype(np.uint64) << spare
        return (
            Fixed(self.engine, share, fraction=self.fraction + spare, bound=self.bound)
            .rounded(self.fraction)
            .within(self.bound)
        )

    def halves(self, shift: int, wide: bool = False) -> tuple[Integers, Integers, float]:
        """(piece, wrap, bound): the value over 2^shift is both pieces plus the shared wrap * 2^(64 - shift).

        Once an offset keeps the value in the lower half of its ring, the pieces, read as signed numbers,
        add up to it unless both are negative. The sides know one sign, and get shares of the other.
        """
        require_room(self.bound, self.fraction, 63)
        engine, (piece, bound) = self.engine, self.pieces(self.fraction - shift, 64 - shift)
        offset = 0 if engine.is_dealer else 1 << 62 - shift
        piece += offset
        signed = np.left_shift(piece, shift, dtype=np.uint64).view(np.int64)
        signed >>= shift
        negative = signed < 0
        signs = engine.deal(negative.astype(object) if wide else engine.narrow(negative, 0, shift))
        signed -= offset
        return signed.view(np.uint64), signs * (not engine.is_dealer and negative), bound

    def _to_truncate(self, fraction: int) -> "Fixed":
        """Dropping just 32 bits sends least, since both `halves` are then 32 bits wide."""
        short = 0 < self.bound < 2.0 ** (29 - fraction) and 16 < self.fraction - fraction < 32
        return self._refined(fraction + 32) if short else self

    def rounded(self, fraction: int) -> "Fixed":
        """With so many fraction bits. Truncation is unbiased, and off by `engine.rounding` units at most."""
        fine = self._to_truncate(fraction)
        if (shift := fine.fraction - fraction) <= 0:
            return self._refined(fraction)
        piece, wrap, bound = fine.halves(shift)
        share = np.left_shift(wrap, 64 - shift, dtype=np.uint64)
        share += self.engine.shares(piece)
        return Fixed(self.engine, share, fraction=fraction, bound=bound)

    def masked(self, fraction: int) -> "Masked":
        """`rounded`, and ready for products."""
        fine = self._to_truncate(fraction)
        if (shift := fine.fraction - fraction) <= 0:
            return mask(self._refined(fraction))[0]
        piece, wrap, bound = fine.halves(shift)
        piece += np.left_shift(self.engine.split(wrap)[0], 64 - shift, dtype=np.uint64)
        return Masked(self.engine, *_with_mask(self.engine, piece), fraction=fraction, bound=bound)

    def masked_among_sides(self, fraction: int) -> "Masked":
        """`masked` with fewer fraction bits, for values of which the dealer holds no share, as of a join.

        With two sides it sends far less. Once an offset clears the value's top bit, the carry into that bit
        is the exclusive or of the two shares' top bits.
        """
        engine, shift = self.engine, self.fraction - fraction
        if len(engine.providers) > 1:
            return self.masked(fraction)
        _, bound = self._narrowing(fraction, 63 - shift)
        top, offset = 63 - shift, (1 << 62) * engine.leads
        share = self.own + (offset + (1 << shift - 1) * (not engine.is_dealer))
        carries = engine.as_numbers((share.view(np.int64) < 0).view(np.uint8), shift + 1)
        if not engine.is_dealer:
            share &= (1 << 63) - 1
            share >>= shift
            share -= np.left_shift(carries, top, dtype=np.uint64)
            share -= offset >> shift
        return Masked(engine, *engine.mask_among_sides(share), fraction=fraction, bound=bound)


class Masked(Fixed):
    """Under a Beaver mask, and so ready for any number of products with no further message.

    The first part is a piece: the dealer's is the mask, and the sides' is the value less the mask. The second
    is a side's share of the mask. The dealer has no use for a second part.
    """

    @property
    def own(self) -> Integers:
        return self.engine.shares(self.parts[0])

    @classmethod
    def public(cls, engine: Engine, values: ArrayLike, fraction: int = 0, ring: int = 64) -> Self:
        piece, bound = encode(values, fraction, ring), float(np.abs(values).max())
        zeros = np.zeros(piece.shape, piece.dtype)
        parts = zeros if engine.is_dealer else piece, zeros
        return cls(engine, *parts, fraction=fraction, bound=bound, ring=ring)

    @classmethod
    def empty(
        cls, engine: Engine, shape: tuple[int, ...], fraction: int, ring: int = 64, shares_mask: bool = True
    ) -> Self:
        """To be filled by assignment."""
        piece = np.empty(shape, f"uint{ring}")
        share = piece if engine.is_dealer else np.empty_like(piece) if shares_mask else no_share(shape, ring)
        return cls(engine, piece, share, fraction=fraction, bound=UNBOUNDED, ring=ring)

    def __setitem__(self, index: Any, value: "Masked") -> None:
        if (value.ring, value.fraction) != (self.ring, self.fraction) or value.bound > self.bound:
            raise TypeError("the values do not fit the array")
        self.parts[0][index] = value.parts[0]
        if not self.engine.is_dealer and not _is_no_share(self.parts[1]):
            self.parts[1][index] = value.parts[1]

    def weighted_sums(self, weights: Integers) -> Fixed:
        """`weights @ self.T`, unbounded, for public integers. Only two parties have anything to add up."""
        if self.engine.is_dealer or self.engine.leads:
            return self.holding(dots(weights.astype(np.uint64), self.own), UNBOUNDED)
        return self.holding(np.zeros((len(weights), len(self)), np.uint64), UNBOUNDED)


def _each_part(linear: Callable[..., Integers], values: Sequence[Fixed]) -> list[Integers]:
    if not all(isinstance(value, Masked) for value in values):
        return [linear(*(value.own for value in values))]
    piece = linear(*(value.parts[0] for value in values))
    return [piece, piece if values[0].engine.is_dealer else linear(*(value.parts[1] for value in values))]


def _room(bound: float, ring: int) -> int:
    """The most fraction bits with which values under `bound` can still be truncated."""
    if bound == UNBOUNDED:
        raise OverflowError("unbounded values leave no room")
    return ring - 2 - math.frexp(bound)[1]


def _with_mask(engine: Engine, piece: Integers) -> tuple[Integers, Integers]:
    share = engine.deal(piece)
    return piece, piece if engine.is_dealer else share


def mask(*values: Fixed) -> list[Masked]:
    """Mask values of one ring in one round. Each keeps its shape and fraction bits."""
    engine, shares = values[0].engine, [value.own.reshape(-1) for value in values]
    [piece] = engine.split(np.concatenate(shares) if len(values) > 1 else shares[0])
    parts, masked = _with_mask(engine, piece), []
    for value, share, end in zip(values, shares, accumulate(map(len, shares)), strict=True):
        own = (part[end - len(share) : end].reshape(value.shape) for part in parts)
        masked.append(Masked(engine, *own, fraction=value.fraction, bound=value.bound, ring=value.ring))
    return masked


def _factor(value: Fixed, other: Fixed, room: int) -> Fixed:
    """`value`, rounded if need be to leave `other` what it has or, if that can be rounded too, half."""
    left = room - other.fraction if isinstance(other, Masked) else max(room - other.fraction, room // 2)
    rescale = not isinstance(value, Masked) and _LEAST_FRACTION <= left < value.fraction
    return value.masked(left) if rescale else value


def product(
    bilinear: Callable[[Integers, Integers], Integers], left: Fixed, right: Fixed, bound: Bound | None = None
) -> Fixed:
    """Any bilinear function, with both factors' fraction bits. It takes no message if both are masked.

    A function that adds products up must declare its `bound`. Otherwise the factors are rescaled to fit.
    """
    if left.ring != right.ring or (bound is None and bilinear is not np.multiply):
        raise TypeError("a product needs one ring and, unless elementwise, a bound")
    if bound is None and left.ring == 64 and (worst := left.bound * right.bound) < UNBOUNDED:
        room = _room(worst, 64)
        if left.fraction + right.fraction > room:
            left = _factor(left, right, room - _SPARE_BITS)
            right = _factor(right, left, room - _SPARE_BITS)
    bare = [value for value in (left, right) if not isinstance(value, Masked)]
    fresh = iter(mask(*bare) if bare else [])
    (x, x_mask), (y, y_mask) = (
        (own if isinstance(own, Masked) else next(fresh)).parts for own in (left, right)
    )
    # (x + a)(y + b) = xy + xb + ay + ab: the sides share a and b, and the dealer knows both.
    if left.engine.is_dealer:
        share = bilinear(x, y)
    else:
        share = bilinear(x, y_mask + y if left.engine.leads else y_mask)
        if not _is_no_share(x_mask):
            share += bilinear(x_mask, y)
    fraction = left.fraction + right.fraction
    if bound is None:
        return left._like([share], fraction, left.bound * right.bound if left.bound and right.bound else 0)
    return left._like([share], fraction, UNBOUNDED).within(bound)
