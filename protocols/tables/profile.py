"""A table as `aggregate` needs it: parsed but not encoded, since all owners must share one encoding."""

import numpy as np
import polars as pl

from protocols.tables import screening
from protocols.tables.encode.expanding import is_missing
from protocols.tables.loading import FREE_TEXT, Loading
from protocols.tables.parse.parsers import CategoryParser, DateParser
from protocols.tables.read.headers import header_key
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import Summary
from runtime.errors import InputError


def read_columns(source: Source, settings: DataSettings) -> tuple[pl.DataFrame, Summary]:
    """Float64 for numbers and dates (days since 1970), String for categories, null for missing values.

    The label comes last, in lower case if it is text, and may have one class only: other owners have the
    other. A wholly empty column is kept, with type Null, for the same reason. Id columns are left out.
    """
    loading = Loading(source, settings, with_ids=False)
    _require_distinct_names(loading)
    runs = [values for _, _, values in loading.rows()]
    summary, columns = loading.summary, []
    for row, parser in enumerate(loading.parsers):
        present = own = np.concatenate([values[row] for values in runs])
        if gaps := bool((missing := is_missing(own)).any()):
            present, own[missing] = own[~missing], np.nan
        column = pl.Series(own, nan_to_null=gaps)
        outcome = "date" if isinstance(parser, DateParser) else "number"
        if parser is loading.label:
            if len(np.unique(present)) > 2:
                screening.require_two_classes(loading, parser, present)
        elif isinstance(parser, CategoryParser):
            screening.require_levels(loading, parser, np.bincount(present.astype(np.intp)))
        elif screening.numbers_the_rows(loading, parser, present, settings):
            summary.left_out[parser.name] = screening.ROW_NUMBER
            continue
        else:
            screening.point_out_far_values(loading, parser, present)
        if isinstance(parser, CategoryParser):
            if parser.free_text:
                summary.left_out[parser.name] = FREE_TEXT
                continue
            names = [name.casefold() if parser.fold_case else name for name in parser.categories]
            column, outcome = pl.Series(names, dtype=pl.String).gather(column.cast(pl.UInt32)), "category"
        if column.null_count() == len(column):
            column, outcome = pl.repeat(None, len(column), eager=True), "empty"
        elif column.null_count():
            outcome += f", {column.null_count():,} missing"
        summary.columns[parser.name] = "label" if parser is loading.label else outcome
        columns.append(column.alias(parser.name))
    return pl.DataFrame(columns), summary


def _require_distinct_names(loading: Loading) -> None:
    """Owners pair their columns by `header_key`."""
    seen: dict[str, str] = {}
    for name in (parser.name for parser in loading.parsers):
        if (other := seen.setdefault(header_key(name), name)) != name:
            raise InputError(
                f'{loading.reader.header.place}: "{other}" and "{name}" have almost the same name.',
                "rename one, or leave it out with data.drop.",
            )
