"""The columns that all owners of a job share, and how a row is encoded under them."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from protocols.tables.encode import encoding
from protocols.tables.encode.encoding import EncodedColumn, EncodedKind, Encoding, Label
from protocols.tables.read.headers import header_key
from runtime.protocol.messages import Message

MAX_FEATURES = 500
"""The sums grow with the square of this."""
Bound = Annotated[float, Field(ge=-1e300, le=1e300)]
Levels = Annotated[list[str | None], Field(max_length=MAX_FEATURES)]


class Column(Message):
    name: Annotated[str, Field(min_length=1)]
    kind: Literal["number", "date", "category", "empty"]
    bounds: Annotated[list[Bound], Field(max_length=2)]
    """Low and high, or nothing."""
    levels: Levels
    """None stands for missing values, in a column of numbers too. A label's levels are its classes."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if len(self.bounds) == 1 or self.bounds != sorted(self.bounds):
            raise ValueError("not a low and a high bound")
        return self

    @property
    def is_used(self) -> bool:
        return self.kind == "category" or bool(self.bounds)


def by_key(columns: Sequence[Column]) -> dict[str, Column]:
    return {header_key(column.name): column for column in columns}


def _distinct(columns: list[Column]) -> list[Column]:
    if len(by_key(columns)) < len(columns):
        raise ValueError("a column is there twice")
    return columns


Columns = Annotated[list[Column], Field(max_length=MAX_FEATURES), AfterValidator(_distinct)]


class Support(Message):
    """What other owners are sure to bring ten rows of, so that this owner need not hide its few."""

    levels: Levels
    varied: bool
    """For numbers: enough rows differ from the most common value."""


NO_SUPPORT = Support(levels=[], varied=False)


class Schema(Message):
    columns: Columns
    label: Column
    """With two levels, the negative class and the positive, or else with bounds."""
    stated: bool
    """It is from the authority's config, and values are clipped to its bounds."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        classes = self.label.levels
        if not (len(set(classes) - {None}) == len(classes) == 2 if classes else self.label.bounds):
            raise ValueError("not a label")
        if count_features(self.columns) > MAX_FEATURES:
            raise ValueError("too many features")
        return self


def count_features(columns: Sequence[Column]) -> int:
    return sum(len(column.levels) + (column.kind != "category") for column in columns if column.is_used)


def misfits(own: Sequence[Column], agreed: Sequence[Column]) -> dict[str, list[str]]:
    """For each way in which an owner's columns differ from the agreed ones, their names."""
    ours, theirs = by_key(own), by_key(agreed)
    faults = {
        "it lacks": [column.name for key, column in theirs.items() if key not in ours],
        "the others lack": [column.name for key, column in ours.items() if key not in theirs],
        "the others hold another type in": [
            column.name
            for key, column in ours.items()
            if len({column.kind, theirs.get(key, column).kind} - {"empty"}) > 1
        ],
    }
    return {fault: names for fault, names in faults.items() if names}


def span(column: Column) -> tuple[float, float]:
    """The shift and scale that take the bounds to -1 and 1."""
    low, high = column.bounds
    return (low + high) / 2, (high - low) / 2 or max(abs(low), 1)


def encoding_of(schema: Schema) -> Encoding:
    """Each category's last indicator is `other`, which also takes the levels that the schema lacks."""
    words: list[EncodedColumn] = []
    columns: list[encoding.Column] = []
    taken = {column.name for column in schema.columns}

    def add_flag(name: str, source: str, kind: EncodedKind, code: int | None = None) -> None:
        while name in taken:
            name += "'"
        taken.add(name)
        words.append(
            EncodedColumn(name=name, source=source, kind=kind, shift=0, scale=1, indicator=True, code=code)
        )

    for column in schema.columns:
        name = column.name
        if column.kind == "category":
            columns.append(encoding.Column(name=name, kind="category", categories=column.levels))
            for code, level in enumerate(column.levels):
                add_flag(f"{name}:missing" if level is None else f"{name}={level}", name, "level", code)
            add_flag(f"{name}:other", name, "pooled")
        elif column.bounds:
            kind: Literal["date", "number"] = "date" if column.kind == "date" else "number"
            columns.append(encoding.Column(name=name, kind=kind))
            shift, scale = span(column)
            words.append(EncodedColumn(name=name, source=name, kind=kind, shift=shift, scale=scale))
            if column.levels:
                add_flag(f"{name}:missing", name, "missing")

    features, name = len(words), schema.label.name
    if classes := schema.label.levels:
        label = Label(name=name, kind="binary", negative=classes[0], positive=classes[1])
    else:
        label = Label(name=name, kind="number")
    shift, scale = (0.0, 1.0) if classes else span(schema.label)
    words.append(EncodedColumn(name=name, source=name, kind="label", shift=shift, scale=scale))
    columns.append(encoding.Column(name=name, kind="category" if classes else "number", categories=classes))
    return Encoding(words=words, features=features, label=label, columns=columns)
