"""Columns that can be read, and would still spoil a model without a sign."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import is_missing
from protocols.tables.loading import Loading, too_many_classes
from protocols.tables.parse.parsers import CategoryParser, NumberParser, Parser
from protocols.tables.parse.series import distinct, text_of
from protocols.tables.read.added import is_row_number
from protocols.tables.read.headers import header_key
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

ROW_NUMBER = "a row number"
_FEW_LEVELS, _FEW_SHAPES, _LOOKED_AT = 20, 30, 500
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_UNIT = re.compile(r"[^-+\s()./_#]")
_SERIAL = re.compile(r"[^\W\d]+(?:[-_ ][^\W\d]+)*[-_ #]?\d[-\d_]*|.*[@/].*\.[a-z]+.*")
"""A word and a number, an e-mail address or a link: a name, and no quantity."""
_WORD_AND_YEAR = re.compile(r"[^\W\d]{3,}\.?[- ](?:19|20)\d\d")
_CODE = re.compile(r"-?9+(?:9[0-8])?|-[1-8]")


def numbers_the_rows(loading: Loading, parser: Parser, sample: Floats, settings: DataSettings) -> bool:
    """`sample` has some or all of a column's values that are not missing, here and below."""
    chosen = header_key(parser.name) in map(header_key, settings.columns or ())
    if chosen or parser.declared or parser is loading.label or not isinstance(parser, NumberParser):
        return False
    return is_row_number(parser.name, sample, loading.summary.rows + sum(loading.summary.skipped.values()))


def point_out_far_values(loading: Loading, parser: Parser, sample: Floats) -> None:
    """Such a value is mostly a code for "no value", and as a number it flattens the column."""
    for end, value in (("lowest", sample.min()), ("highest", sample.max())) if len(sample) else ():
        rows = np.count_nonzero(sample == value)
        if value == 0 or rows < max(MIN_LEVEL_ROWS, len(sample) / 200):
            continue
        is_code = isinstance(parser, NumberParser) and _CODE.fullmatch(f"{value:.15g}")
        rest = sample[np.abs(sample - value) > (2 if is_code and abs(value) > 90 else 0)]
        if len(rest) < MIN_LEVEL_ROWS or not (span := np.ptp(rest)):
            continue
        gap = np.abs(rest - value).min()
        if gap > 3 * span or (is_code and (value < 0 <= rest.min() < rest.max() - 9 or gap > span / 2 > 1)):
            # A customary code is nobody's value, so it may be shown.
            loading.summary.notices.append(
                f'column "{parser.name}": {rows / len(sample):.0%} of the values are '
                f"{f'{value:.15g}' if is_code else f'the {end} one'}, far from the others. "
                'If that means "no value", name it in data.missing'
            )


def require_levels(loading: Loading, parser: CategoryParser, counts: NDArray[np.int64]) -> None:
    """Amounts or dates in an unknown spelling are text, nearly all of it in levels too rare to learn from."""
    rare = counts[counts < MIN_LEVEL_ROWS]
    if not parser.free_text and (len(rare) <= _FEW_LEVELS or rare.sum() < 0.8 * counts.sum()):
        return
    for chunk in () if parser.declared else loading.reader.chunks():
        text = text_of(chunk.columns[parser.position].head(100 * _LOOKED_AT))
        if cells := distinct(text)[:_LOOKED_AT]:
            if first := _first_quantity(cells):
                raise InputError(
                    f'{chunk.place(text.index_of(first) or 0)}, column "{parser.name}": the column seems to '
                    "hold amounts or dates in a spelling that is not known, and would be of no use as text.",
                    "write plain numbers, or set data.date_format. Otherwise list it in data.drop, "
                    "or make it a category in data.types.",
                )
            break
    if not parser.free_text:
        loading.summary.notices.append(
            f'column "{parser.name}": nearly all its levels are too rare for a model to learn from'
        )


def _first_quantity(cells: list[str]) -> str | None:
    """If most cells are numbers with a unit or a word, in a few shapes."""
    shapes = {
        cell: shape
        for cell in cells
        if (shape := _NUMBER.sub("#", cell)) != cell
        and _UNIT.search(shape)
        and (_WORD_AND_YEAR.fullmatch(cell) or not _SERIAL.fullmatch(cell))
    }
    usual = [rows for _, rows in Counter(shapes.values()).most_common(_FEW_SHAPES) if rows > 1]
    return next(iter(shapes)) if sum(usual) >= 0.8 * len(cells) else None


def require_two_classes(loading: Loading, label: Parser, sample: Floats) -> None:
    """A label with a third value is no number to be predicted, unless `data.types` says so.

    Call it for a label that has more than two values.
    """
    values, counts = np.unique(sample, return_counts=True)
    order, is_text = np.argsort(-counts, kind="stable"), isinstance(label, CategoryParser)
    if len(values) < 2:
        return
    if not is_text:
        few_others = len(values) <= 3 or 5 * counts[order[2:]].sum() < counts[order[1]]
        if label.declared or len(sample) < 2 * MIN_LEVEL_ROWS or not few_others:
            return
    for chunk in loading.reader.chunks():
        own = label.marked(chunk)
        if (third := ~is_missing(own) & ~np.isin(own, values[order[:2]])).any():
            error = too_many_classes(chunk.place(int(third.argmax())), label.name)
            error.hint = "correct the cell, or leave such rows out with data.missing." + (
                " For a label that is a quantity, make it a number in data.types." * (not is_text)
            )
            raise error
