"""Choices that stay secret: the place of a maximum, a test of one column, an entry of a table."""

import math

import numpy as np

from protocols.arrays import Integers
from protocols.mpc.comparing import Bits, below
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, mask, product, stack

_MOST_RIVALS = 31  # So that a count of lost comparisons takes one digit of `below`.
SET_SIZE = 32


def argmax(values: Fixed) -> Fixed:
    """The first place of the largest value. All pairs of a group are compared at once, to save rounds."""
    engine, stages = values.engine, max(math.ceil(math.log(len(values), _MOST_RIVALS) - 1e-9), 1)
    size = max(math.ceil(len(values) ** (1 / stages) - 1e-9), 2)
    places = Fixed.public(engine, np.arange(len(values)), 0, values.ring).ldexp(-values.fraction)
    entries, (first, second) = stack([values, places]), np.triu_indices(size, 1)

    def tally(first_lost: Integers) -> Integers:
        """Each entry's losses to later ones, less its wins over earlier ones."""
        table = np.zeros((size, size, len(first_lost)), np.uint8)
        table[first, second] = first_lost.T
        return np.asarray(table.sum(axis=1, dtype=np.uint8) - table.sum(axis=0, dtype=np.uint8)).T

    for _ in range(stages):
        # Copies of the last entry fill the last group. They lose every tie.
        count = entries.shape[1]
        groups = entries[:, np.minimum(np.arange(count + -count % size), count - 1).reshape(-1, size)]
        [first_lost] = below(groups[0][:, first] - groups[0][:, second])
        ones = first_lost.counted(8)
        losses = ones.map(tally, UNBOUNDED) + np.arange(size)
        [won] = below(losses.within(size - 1).narrowed(0, 6), (1,))
        entries = (won * groups).within(UNBOUNDED).sum().within(entries.bound)
    return entries[1, :1].ldexp(values.fraction)


def is_among(bins: Masked, owner: str, column: int, members: int) -> Bits:
    """Whether each row's bin in one column is a set bit of `members`. Only `owner` knows these two.

    `bins` is (columns, rows), mod 2^8. With bin = s + r and members = P xor M, of which the sides know s and
    P, and the dealer r and M: the dealer shares the unit vector of r, and M rotated by r.
    """
    engine, places = bins.engine, np.arange(SET_SIZE)
    wanted = np.r_[np.arange(len(bins)) == column, members >> places & 1]
    [choice] = mask(Fixed.private(engine, owner, wanted, 0, 1, 8))
    chosen = product(_combined, choice[: len(bins)], bins, UNBOUNDED)
    turns = (engine.split(chosen.own)[0] % SET_SIZE).astype(np.uint32)
    [word] = np.packbits(choice.parts[0][len(bins) :] & 1, bitorder="little").view(np.uint32)
    turned = word >> turns | word << (SET_SIZE - turns) % SET_SIZE
    unit, rotated = engine.deal(np.stack([1 << turns, turned]), xor=True)
    if engine.is_dealer:
        return Bits(engine, np.zeros(len(turns), np.uint8))
    return Bits(engine, np.bitwise_count(turned & unit ^ rotated >> turns & 1))


def _combined(weights: Integers, rows: Integers) -> Integers:
    combined: Integers = np.einsum("c,cr->r", weights, rows)
    return combined


def entry_at(table: Fixed, bits: list[Masked]) -> Fixed:
    """For each row, the table's entry at the place that `bits` spell, the lowest first.

    The lowest two bits pick from every four entries. Each further bit halves what is left.
    """
    ones = Masked.public(table.engine, np.ones(bits[0].shape), 0, table.ring)
    one_hot = stack([ones - bits[0], bits[0]])
    if len(bits) > 1:
        entries, both = mask(table, bits[0] * bits[1])
        upper = stack([bits[1] - both, both])
        one_hot = concatenate([one_hot - upper, upper])
    else:
        [entries] = mask(table)
    fours = entries.map(lambda part: part.reshape(-1, len(one_hot)))
    left = product(lambda x, y: np.einsum("te,er->tr", x, y), fours, one_hot, table.bound)
    for bit in bits[2:]:
        left = (left[::2] + (left[1::2] - left[::2]) * bit).within(table.bound)
    return left[0]
