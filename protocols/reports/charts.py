"""Line charts, as coordinates for the template's square of 200 by 200."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from protocols.reports.rendering import number

_SIZE = 200


@dataclass(frozen=True)
class Axis:
    title: str
    marks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    spec: str = ".0%"

    @classmethod
    def around(cls, title: str, values: ArrayLike, percent: bool = False) -> "Axis":
        """With at most six marks, at round numbers."""
        low, high = float(np.min(values)), float(np.max(values))
        least = (high - low or abs(high) or 1) / 4
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        first = math.floor(low / step)
        marks = [step * place for place in range(first, max(math.ceil(high / step), first + 1) + 1)]
        return cls(title, marks, f".{max(-2 - math.floor(math.log10(step)), 0)}%" if percent else "")

    def places(self, values: ArrayLike) -> list[float]:
        return [
            *map(float, np.interp(np.asarray(values), (self.marks[0], self.marks[-1]), (0, _SIZE)).round(1))
        ]

    def _label(self, mark: float) -> str:
        if self.spec:
            return number(mark, self.spec)
        size, suffix = next(
            (own for own in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if abs(mark) >= own[0]), (1, "")
        )
        return number(mark / size, ".5g") + suffix

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [*zip(self.places(self.marks), map(self._label, self.marks), strict=True)]


@dataclass(frozen=True)
class Line:
    style: str
    """Its class in the style sheet."""
    x: ArrayLike
    y: ArrayLike
    dots: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: Sequence[Line]

    def points(self, line: Line) -> list[tuple[float, float]]:
        return [*zip(self.x.places(line.x), self.y.places(line.y), strict=True)]
