"""The slots from which the cloud picks a join's rows, and the shares that come of them.

Columns come in groups, the client's and the provider's. The client lists each group's entries, puts them in a
secret order, and subtracts masks whose seed the provider has. For each row, the cloud picks a slot of each.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protocols.blocks import shares
from protocols.blocks.shares import JoinFacts
from protocols.crypto.masks import AesMasks, Positions, Words
from protocols.crypto.pads import RowShape
from protocols.crypto.randomness import Stream
from protocols.join.sealed.steps import Batch, Outcome, Terms
from protocols.privacy.counts import CountNoise
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import Encoding
from runtime.errors import ProtocolError
from runtime.store.rowfile import RowWriter
from runtime.store.spool import block_ranges


@dataclass(frozen=True)
class Slots:
    """One group's entries: `each` for every id, in the order of the ids, and then zeros."""

    group: str
    shape: RowShape
    ids: int
    each: int
    """One row of the client's, or a pad for each of the provider's layers."""
    zeros: int
    marks: int = 0
    """So many of the columns, at the end."""

    @property
    def first_zero(self) -> int:
        return self.ids * self.each

    @property
    def count(self) -> int:
        return self.first_zero + self.zeros

    def masks(self, seed: bytes, slots: Positions) -> Words:
        return AesMasks(self.shape.words).expand(seed, slots)

    def fresh_shares(self, seed: bytes, rows: int) -> Iterator[Words]:
        """The client's shares of the result, in the blocks of `block_ranges`."""
        stream = Stream(seed, label=int(self.group != CLIENT))
        return (
            stream.words(stop - start, self.shape.words)
            for start, stop in block_ranges(rows, self.shape.words)
        )


def slots_of(batch: Batch, terms: Terms) -> tuple[Slots, Slots]:
    """Each group has as many zeros as could be needed, so that its length tells nothing.

    The client's columns are followed by the row's marks.
    """
    fillers = 0 if batch.keep == "all" else CountNoise.at(terms.level).most_fillers
    marks = len(batch.marks)
    return (
        Slots(CLIENT, RowShape(batch.width.columns + marks, batch.width.bins), batch.rows, 1, fillers, marks),
        Slots(
            PROVIDER,
            terms.width.shape,
            batch.rows,
            len(terms.layers),
            batch.rows if batch.keep == "all" else fillers,
        ),
    )


def facts_of(batch: Batch, terms: Terms, outcome: Outcome, encoding: Encoding) -> JoinFacts:
    noise = CountNoise.at(terms.level)
    due = batch.rows if batch.keep == "all" else outcome.noised_matches
    if outcome.rows != due or outcome.noised_matches > batch.rows + noise.most_fillers:
        raise ProtocolError("cloud announced more rows than the batch can give")
    return JoinFacts(
        version=terms.layers[-1],
        rows=outcome.rows,
        matches=noise.estimate(outcome.noised_matches, batch.rows),
        encoding=encoding,
        keep=batch.keep,
        exact=terms.level.exact,
        sealed=True,
        carried=batch.marks,
    )


class ShareWriter(contextlib.ExitStack):
    """Writes one group's files of a stored join."""

    def __init__(self, folder: Path, slots: Slots) -> None:
        super().__init__()
        self._slots = slots
        self._writers = {
            part: self.enter_context(
                RowWriter(shares.file_of(folder, slots.group, part), own.dtype, own.shape[1])
            )
            for part, own in self._parts(np.empty((0, slots.shape.words), np.uint64)).items()
        }

    def _parts(self, rows: Words) -> dict[str, NDArray[Any]]:
        cells, present, bins = self._slots.shape.parts(rows)
        marks = self._slots.marks
        columns = {"": cells[:, :-marks], shares.MARKS: cells[:, -marks:]} if marks else {"": cells}
        return {**columns, shares.PRESENT: present, shares.BINS: bins}

    def append(self, blocks: Iterable[Words]) -> None:
        for block in blocks:
            for part, own in self._parts(block).items():
                self._writers[part].append(own)
