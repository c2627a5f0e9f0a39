"""An owner's rows under a job's schema, as the guards leave them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from protocols.aggregate.design import Design, Mask
from protocols.aggregate.guards import small_groups
from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS

MIN_ROWS = 2 * MIN_LEVEL_ROWS
_BLOCK_CELLS = 1 << 16
_CACHED_CELLS = 1 << 24


@dataclass(frozen=True)
class Rows:
    design: Design
    values: list[Floats]
    """Each column. One that the guards left alone is the table's own, and no copy."""
    labels: Floats
    """1 and 0 for two classes, or numbers in their own unit."""
    offsets: Floats | None
    times: Floats | None
    positions: NDArray[np.intp]
    """Where each row is in the table."""
    left_out: int = 0
    altered: dict[str, int] = field(default_factory=dict)
    """For each of the schema's columns with any, how many cells were clipped, pooled or filled in."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: slice) -> "Rows":
        return replace(
            self,
            values=[column[chosen] for column in self.values],
            labels=self.labels[chosen],
            offsets=None if self.offsets is None else self.offsets[chosen],
            times=None if self.times is None else self.times[chosen],
            positions=self.positions[chosen],
        )

    def scaled(self, chosen: slice | NDArray[np.intp]) -> Floats:
        """Those rows' z, of shape (size, rows)."""
        return self.design.scaled([column[chosen] for column in self.values], len(self.labels[chosen]))

    @cached_property
    def _blocks(self) -> dict[int, Floats]:
        return {}

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        """Runs of rows, each with its z."""
        step = max(_BLOCK_CELLS // self.design.size, 512)
        for start in range(0, len(self), step):
            if (block := self._blocks.get(start)) is None:
                block = self.scaled(slice(start, start + step))
                if start * self.design.size < _CACHED_CELLS:
                    self._blocks[start] = block
            yield slice(start, start + step), block

    @cached_property
    def scaled_labels(self) -> Floats:
        return (self.labels - self.design.label.shift) / self.design.label.scale

    @cached_property
    def moments(self) -> Floats:
        """The sum of (z, y) (z, y)'."""
        total = np.zeros((self.design.size + 1,) * 2)
        for run, block in self.blocks():
            total[:-1, :-1] += block @ block.T
            total[:-1, -1] += block @ self.scaled_labels[run]
        total[-1] = *total[:-1, -1], self.scaled_labels @ self.scaled_labels
        return total

    @cached_property
    def ridge(self) -> tuple[Mask, Floats]:
        """Which entries of z vary; and a penalty of 1 on each, standardised, and less on the mean score."""
        moments = self.moments[:-1, :-1] / len(self)
        variances = moments.diagonal() - moments[0] ** 2
        varied = variances > 1e-12 * moments.diagonal()
        ridge = np.diag(np.where(varied, variances, 1))
        ridge[0, 0] = 0
        return varied, ridge + np.outer(moments[0], moments[0]) / 100

    @property
    def class_rows(self) -> list[int]:
        """Counted up to ten. For a label that is a number: the rows at its usual value, and the others."""
        label = self.design.encoding.label
        if label and label.kind == "binary":
            positives = np.count_nonzero(self.labels)
            return [min(int(rows), MIN_LEVEL_ROWS) for rows in (len(self) - positives, positives)]
        # A label that is constant here must vary elsewhere, or nothing can be fitted.
        return [MIN_LEVEL_ROWS, min(small_groups.usual_in(self.labels)[1], MIN_LEVEL_ROWS)]

    @cached_property
    def thin(self) -> Floats:
        """A direction of z for each group of under ten rows that was kept, as other owners have ten."""
        design, directions = self.design, []
        totals = design.lift() @ self.moments[0, :-1]
        columns = {
            column.name: own for column, own in zip(design.encoding.columns, self.values, strict=False)
        }
        for place, word in enumerate(design.words):
            direction = np.eye(1, len(design.words), place)[0]
            if word.source in design.groups:
                direction[max(design.groups[word.source], key=totals.__getitem__)] -= 1
                few = round(totals[place])
            elif word.kind == "missing":
                few = round(min(totals[place], len(self) - totals[place]))
            else:
                present = small_groups.present_in(columns[word.source])
                few = len(present) if len(present) < MIN_LEVEL_ROWS else small_groups.usual_in(present)[1]
            if 0 < few < MIN_LEVEL_ROWS:
                directions.append([0, *direction[design.sent]])
        return np.reshape(directions, (-1, design.size))
