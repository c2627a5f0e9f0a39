"""The slots from which the cloud picks a join's rows, and the shares that come of them.

Columns come in groups, the client's and each provider's. The client lists each group's entries, puts them in
a secret order, and subtracts masks whose seed one provider has. For each row, the cloud picks a slot of each.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import shares
from protocols.blocks.shares import JoinFacts
from protocols.crypto.masks import AesMasks, Positions
from protocols.crypto.pads import RowShape
from protocols.crypto.randomness import Stream
from protocols.join.sealed.steps import Batch, Outcome, Terms
from protocols.privacy.counts import CountNoise
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import Encoding
from runtime.errors import ProtocolError
from runtime.session import Session
from runtime.store.rowfile import RowWriter
from runtime.store.spool import block_ranges


@dataclass(frozen=True)
class Slots:
    """One group's entries: `each` for every id, in the order of the ids, and then zeros."""

    group: str
    number: int
    """The client's group is 0, and the providers' follow."""
    holder: str
    """The provider that has the masks' seed: its own group's, and for the first also the client's."""
    shape: RowShape
    ids: int
    each: int
    """One row of the client's, or a pad for each layer. A provider is not told a rival's, and has 0."""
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
        """The shares of a side that is not the holder, in the blocks of `block_ranges`."""
        stream = Stream(seed, label=self.number)
        return (
            stream.words(stop - start, self.shape.words)
            for start, stop in block_ranges(rows, self.shape.words)
        )


def slots_of(session: Session, batch: Batch, terms: Terms, layers: Mapping[str, list[str]]) -> list[Slots]:
    """Each group has as many zeros as could be needed, so that its length tells nothing.

    The client's columns are followed by the row's marks.
    """
    providers, marks = session.seats(PROVIDER), len(batch.marks)
    if len(terms.widths) != len(providers) or (len(providers) > 1 and batch.keep != "all"):
        raise ProtocolError("the terms do not fit the number of providers")
    fillers = 0 if batch.keep == "all" else CountNoise.at(terms.level).most_fillers
    own, zeros = RowShape(batch.width.columns + marks, batch.width.bins), batch.rows * (batch.keep == "all")
    return [
        Slots(CLIENT, 0, providers[0], own, batch.rows, 1, fillers, marks),
        *(
            Slots(seat, number, seat, width.shape, batch.rows, len(layers.get(seat, ())), zeros + fillers)
            for number, (seat, width) in enumerate(zip(providers, terms.widths, strict=True), 1)
        ),
    ]


def facts_of(
    session: Session,
    batch: Batch,
    terms: Terms,
    layers: Mapping[str, list[str]],
    outcome: Outcome,
    encoding: Encoding,
) -> JoinFacts:
    """`layers` are those of the providers whose counts this side is told."""
    noise, providers, counts = CountNoise.at(terms.level), session.seats(PROVIDER), outcome.noised_matches
    if sorted([*counts, *outcome.too_few]) != sorted(layers):
        raise ProtocolError("cloud announced the counts of other providers")
    due = batch.rows if batch.keep == "all" else counts.get(PROVIDER)
    if outcome.rows != due or max(counts.values(), default=0) > batch.rows + noise.most_fillers:
        raise ProtocolError("cloud announced more rows than the batch can give")
    hits = {seat: noise.estimate(count, batch.rows) for seat, count in counts.items()}
    versions = {seat: own[-1] for seat, own in layers.items()}
    return JoinFacts(
        version="+".join(versions.values()),
        versions=versions,
        rows=outcome.rows,
        matches=hits.get(PROVIDER, outcome.rows),
        providers=providers,
        names=shares.other_sides(session),
        hits=hits,
        encoding=encoding,
        keep=batch.keep,
        exact=terms.level.exact,
        sealed=True,
        carried=batch.marks,
    )


def store_fresh_shares(folder: Path, groups: Iterable[Slots], seed: bytes, rows: int) -> None:
    for slots in groups:
        with ShareWriter(folder, slots) as writer:
            writer.append(slots.fresh_shares(seed, rows))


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
