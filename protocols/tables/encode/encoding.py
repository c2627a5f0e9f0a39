"""What each column of an encoded row means. This is a stored format: model files and stores hold it."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from protocols.tables.settings import ColumnKind
from runtime.errors import InputError
from runtime.store.migrations import Facts

FRACTION_BITS = 46
MAX_COLUMNS = 20_000
MAX_ROWS = 2**28
"""No value lies more than sqrt(rows) deviations from the mean, so this keeps every cell below 2^61."""
MAX_SCALED = 2.0**15 - 1
"""The same bound, on `|x - shift| / scale`."""
LARGEST_INTEGER, WIDEST_RANGE, WIDEST_DEVIATION = 2.0**50, 2.0**48, 2.0**43
"""Within these, neither a unit of error in a cell nor float rounding moves an integer by a half."""
MIN_LEVEL_ROWS = 10
"""A group: fewer rows than this get no level of their own, and leave no trace in a binned encoding."""
MAX_BINS = 32
NO_RECORD, MISSING, OTHER = 0, 1, 2
"""The first bins. Only a category has `OTHER`."""
CODE_MARKER = 2.0**400
"""Among parsed values, a column's n-th missing code is n times this, which is beyond any number."""
RANK_STEP = 4
"""A rare level's rank goes into a cell's lowest bits in these steps, so that a unit of error does no harm."""

EncodedKind = Literal["number", "integer", "date", "missing", "level", "pooled", "code", "label"]


class MisfitError(InputError):
    """The data does not fit a frozen encoding, and needs a new one."""


class Bin(NamedTuple):
    label: str
    ordered: bool = False
    """It is one of a column's intervals, which come last and in rising order."""


class EncodedColumn(Facts):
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
    fill: float | None = None

    @property
    def filler(self) -> float:
        """What stands in for a missing number."""
        if self.fill is not None:
            return self.fill
        return self.levels[0] if self.levels else self.shift


class Column(Facts):
    """One column of the table."""

    name: str
    kind: ColumnKind
    categories: list[str | None] = []
    """Levels of their own first, then the pooled ones. None is the level of missing values."""
    pooled: int = 0
    """How many categories, at the end of the list, share one indicator."""
    host: int | None = None
    """The level that the pooled ones count as, where their rows are too few for an indicator."""
    decimal: str | None = None
    date_order: str | None = None
    missing: list[str] = []
    """How the table spelled the column: its decimal mark, `day` or `month` first, its missing codes."""
    usual: tuple[float, float] | None = None
    """A number or date beyond these is marked when it is scored."""
    edges: list[float] = []
    """Where each interval but the first begins."""
    binned_levels: list[int] = []
    """The positions of the categories that have a bin of their own."""

    @property
    def first_pooled(self) -> int:
        return len(self.categories) - self.pooled

    @property
    def first_interval(self) -> int:
        return MISSING + 1 + len(self.missing)

    @property
    def bins(self) -> list[Bin]:
        """What each value of the column's bin byte means, in a binned encoding."""
        fixed = [Bin("no record"), Bin("missing")]
        if self.kind == "category":
            return [*fixed, Bin("other"), *(Bin(self.categories[code] or "") for code in self.binned_levels)]
        intervals = [self._interval(*ends) for ends in pairwise([None, *self.edges, None])]
        return [*fixed, *map(Bin, self.missing), *(Bin(label, ordered=True) for label in intervals)]

    def _interval(self, start: float | None, stop: float | None) -> str:
        if stop is None:
            return "any value" if start is None else f">= {self.spelled(start)}"
        if start is None:
            return f"< {self.spelled(stop)}"
        if self.kind != "integer":
            return f"{self.spelled(start)} to < {self.spelled(stop)}"
        return self.spelled(start) + (f" to {self.spelled(stop - 1)}" if stop - start > 1 else "")

    def spelled(self, edge: float) -> str:
        if self.kind != "date" or not -719_162 <= edge <= 2_932_896:  # The years 1 to 9999.
            return repr(edge + 0.0).removesuffix(".0")
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(edge * 86_400))
        return str(moment).removesuffix(" 00:00:00")

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        exact = {category: code for code, category in enumerate(self.categories)}
        return {category and category.casefold(): code for category, code in exact.items()} | exact

    def code(self, category: str | None) -> int:
        """A category's position, whatever its letter case. An unseen one comes after all the others."""
        if category in self._codes:
            return self._codes[category]
        return self._codes.get(category and category.casefold(), len(self.categories))


class Label(Facts):
    name: str
    kind: Literal["binary", "number"]
    positive: str | None = None
    negative: str | None = None


class Encoding(Facts):
    words: list[EncodedColumn]
    """What each word of a row holds: the model's `features`, what only makes opening exact, the label."""
    features: int
    label: Label | None = None
    columns: list[Column] = []
    """The sources of the words: the features' in the table's order, then the label's."""
    binned: bool = False
    """Each feature column has a bin byte, and one row does not show in widths, shifts, scales or edges."""
    left_out: dict[str, str] = {}
    """Column -> why it has no word, although the settings picked it."""

    @property
    def feature_columns(self) -> list[Column]:
        return self.columns[:-1] if self.label else self.columns

    def only(self, names: Collection[str]) -> "Encoding":
        """Of these feature columns and the label."""
        kept = {*names, self.label and self.label.name}
        return self.model_copy(
            update={
                "words": [word for word in self.words if word.source in kept],
                "features": sum(word.source in kept for word in self.words[: self.features]),
                "columns": [column for column in self.columns if column.name in kept],
            }
        )
