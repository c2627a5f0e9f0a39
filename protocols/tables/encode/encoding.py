"""What each column of an encoded row means. This is a stored format: model files and stores hold it."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict

from protocols.tables.settings import ColumnKind

FRACTION_BITS = 46
MAX_COLUMNS = 20_000
MAX_ROWS = 2**28
"""No value lies more than sqrt(rows) deviations from the mean, so this keeps every cell below 2^61."""
MIN_LEVEL_ROWS = 10

EncodedKind = Literal["number", "integer", "date", "missing", "level", "pooled", "code", "label"]


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class EncodedColumn(_Stored):
    """One column of the encoded matrix. A cell is `round((x - shift) / scale * 2**FRACTION_BITS)`."""

    name: str
    source: str
    """The table's column that it comes from."""
    kind: EncodedKind
    shift: float
    scale: float
    indicator: bool = False
    """It takes just two values in the owner's table."""
    levels: tuple[float, float] | None = None
    """Those two values, low and high, before shift and scale."""
    code: int | None = None
    """For a `level`: its category's position in `Column.categories`."""

    @property
    def filler(self) -> float:
        """What stands in for a missing number."""
        return self.levels[0] if self.levels else self.shift


class Column(_Stored):
    """One column of the table."""

    name: str
    kind: ColumnKind
    categories: list[str | None] = []
    """Levels of their own first, then the pooled ones. None is the level of missing values."""
    pooled: int = 0
    """How many categories, at the end of the list, share one indicator."""

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        exact = {category: code for code, category in enumerate(self.categories)}
        return {category and category.casefold(): code for category, code in exact.items()} | exact

    def code(self, category: str | None) -> int:
        """A category's position, whatever its letter case. An unseen one comes after all the others."""
        if category in self._codes:
            return self._codes[category]
        return self._codes.get(category and category.casefold(), len(self.categories))


class Label(_Stored):
    name: str
    kind: Literal["binary", "number"]
    positive: str | None = None
    negative: str | None = None


class Encoding(_Stored):
    words: list[EncodedColumn]
    """What each word of a row holds: the model's `features`, what only makes opening exact, the label."""
    features: int
    label: Label | None = None
    columns: list[Column] = []
    """The sources of the words: the features' in the table's order, then the label's."""

    @property
    def feature_columns(self) -> list[Column]:
        return self.columns[:-1] if self.label else self.columns
