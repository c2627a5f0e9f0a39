"""How a party's table is to be read."""

import codecs
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self, TypeAlias

from pydantic import BeforeValidator, Field, field_validator, model_validator

from runtime.settings import ConfigPath, Section, Settings

if TYPE_CHECKING:
    import polars as pl

    from protocols.tables.read.chunks import Reader

NORMALISATION_VERSION = 2
"""Goes up whenever some id would be normalised to other bytes than before."""
MAX_MISSING_CODES = 16
"""Each takes one of a column's 32 bins."""
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "\\x01": "\x01", "\\001": "\x01", "^A": "\x01"}


class PandasFrame(Protocol):
    """The part of a pandas frame that is used, so that pandas is not a dependency."""

    def items(self) -> Any: ...

    def notna(self) -> Any: ...


Source: TypeAlias = "Path | Reader | pl.DataFrame | Mapping[str, Any] | PandasFrame"
ColumnKind = Literal["number", "integer", "category", "date"]


def _as_text(value: object) -> object:
    """YAML reads `2024`, `true` and `9999-12-31` as a number, a flag and a date, even if text is meant."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float | date) else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int | float | date) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], BeforeValidator(_as_list)]


# Release 0.1.0 called the default "email".
IdCase = Annotated[
    Literal["auto", "fold", "keep"], BeforeValidator(lambda case: "auto" if case == "email" else case)
]
IdWidth = Annotated[int, Field(ge=1, le=64)]
Period = Literal["none", "day", "week", "month"]


class ProviderKeys(Settings):
    """What a client lays over `data` for one provider."""

    id: Annotated[Names, Field(min_length=1)] | None = None
    """The columns by which this provider knows people. They are no features."""
    id_case: IdCase | None = None
    """As this provider has it."""
    period: Period | None = None
    """As this provider has it."""


class DataSettings(Section):
    """A party's own table."""

    key: ClassVar[str] = "data"

    path: ConfigPath | None = None
    """The table: CSV or TSV (gzipped too), Parquet, Excel, SAS, Stata or SPSS."""
    id: Names = Field(default_factory=list)
    """The column, or columns, that identify a row. Both sides list their parts in the same order."""
    label: Text | None = None
    """The column to be predicted."""
    positive: Text | None = None
    """Which of the label's two values is the positive class. The summary shows the default choice."""
    weight: Text | None = None
    """A column that says how much each of a client's rows counts in models and profiles. It is no feature."""
    date: Text | None = None
    """The column of each row's date, for `data.period` and `train.holdout_by`. It is no feature."""
    period: Period = "none"
    """A provider has a [snapshot](periods.md) of each person for each such period, and each row of a client
    meets the last that ended before its date. Both sides set it."""
    columns: Names | None = None
    """Use only these columns, beside id and label. By default, all."""
    drop: Names = Field(default_factory=list)
    """Columns to leave out."""
    types: dict[Text, ColumnKind] = Field(default_factory=dict)
    """Column -> `number`, `integer`, `category` or `date`, where the values alone do not settle it."""
    missing: Names | dict[Text, Names] = Field(default_factory=list)
    """Codes for "no value", such as `-9999`, `.a` or `<2`: a list for all columns, or column -> list."""
    header: Names = Field(default_factory=list)
    """The names of the columns, in order, for a CSV file or a sheet that has no header row."""
    encoding: str = "utf-8"
    """The text encoding of a CSV, SAS, Stata or SPSS file, such as `gbk`, `utf-16` or `cp1252`."""
    delimiter: str | None = None
    """The character between a CSV file's cells. By default the header's: `,`, `;`, `|`, tab or `^A`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where the numbers leave it open, as `1,234` does."""
    date_format: str | None = None
    """How dates are written, such as `%d/%m/%Y`. Needed only where they leave it open, like `01/02/2024`."""
    sheet: Text | None = None
    """The name of the Excel sheet. Needed only where several hold the id and label columns."""
    duplicates: Literal["error", "first", "last"] = "error"
    """Which of several differing rows with one id to keep. Identical rows always count once."""
    id_case: IdCase = "auto"
    """Ignore letter case where it means nothing, as in e-mails and hashes; in all ids; or in none."""
    id_width: IdWidth | dict[Text, IdWidth] | None = None
    """Fill all-digit ids up to this width with leading zeros. For one id column: column -> width."""
    by_provider: dict[Text, ProviderKeys] = Field(default_factory=dict)
    """At a client: provider -> its `id`, `id_case` and `period`, where they are not those above."""

    @field_validator("missing")
    @classmethod
    def _few_codes(cls, missing: list[str] | dict[str, list[str]]) -> list[str] | dict[str, list[str]]:
        lists = missing.values() if isinstance(missing, dict) else [missing]
        if any(len(codes) > MAX_MISSING_CODES for codes in lists):
            raise ValueError(f"may name at most {MAX_MISSING_CODES} codes for a column")
        return missing

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except (LookupError, UnicodeError):
            raise ValueError("is not a known text encoding") from None
        return codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        delimiter = delimiter and _DELIMITER_NAMES.get(delimiter, delimiter)
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise ValueError("must be one ASCII character, or `tab`")
        return delimiter

    @model_validator(mode="after")
    def _dated(self) -> Self:
        if self.date is None and {self.period, *(own.period for own in self.by_provider.values())} - {
            "none",
            None,
        }:
            raise ValueError("period needs date, the column that says which period a row belongs to")
        return self

    @property
    def other_ids(self) -> dict[str, str]:
        """Each id column of `by_provider` -> a setting that names it."""
        return {
            name: f"data.by_provider.{provider}.id"
            for provider, own in self.by_provider.items()
            for name in own.id or ()
        }

    def towards(self, peer: str, /) -> Self:
        own = self.by_provider.get(peer)
        return self.model_copy(update=own.model_dump(exclude_none=True)) if own else self

    def terms(self) -> dict[str, str | int]:
        """What two parties must agree on, or equal ids would silently fail to match."""
        return {
            "data.id_case": self.id_case,
            "number of columns in data.id": len(self.id),
            "id normalisation version": NORMALISATION_VERSION,
        }
