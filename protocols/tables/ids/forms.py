"""What a table's ids look like, in words that hold for a group of them and so give none away.

A form has a few words for each id column, such as `digits width-8 leading-zeros`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.ids.normal_form import parts_of
from protocols.tables.parse import dates

_LEAST_IDS, _SAMPLE = 25, 1000
_KINDS = {
    "digits": re.compile("[0-9]+"),
    "ISO-dates": re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}( .*)?"),
    "e-mail": re.compile(r"\S+@\S+"),
    "letters-or-digits": re.compile(r"[^\W_]+"),
}


def _kind(part: str) -> str:
    known = next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(part)), None)
    return known or ("other-dates" if dates.readings(part, None) else "separated-text")


def _columns(ids: pl.Series, count: int) -> Iterator[tuple[str, Sequence[str]]]:
    """Each id column's key in a form, and its share of some distinct ids."""
    ids = ids.drop_nulls()
    sample = set(ids.gather_every(len(ids) // _SAMPLE + 1).to_list())
    for number, parts in enumerate(zip(*(parts_of(own, count) for own in sample), strict=True), 1):
        yield f"id column {number}", list(set(parts))


def form_of(ids: pl.Series, count: int) -> dict[str, str]:
    """`count` is the number of id columns. One with few distinct values has no form."""
    form = {}
    for key, parts in _columns(ids, count):
        kinds, widths = Counter(map(_kind, parts)), Counter(map(len, parts))
        [(kind, of_kind)], [(width, of_width)] = kinds.most_common(1), widths.most_common(1)
        if len(parts) < _LEAST_IDS or of_kind < MIN_LEVEL_ROWS:
            continue
        upper, lower = sum(map(str.isupper, parts)), sum(map(str.islower, parts))
        words = {
            kind: True,
            f"width-{width}": len(parts) - of_width < MIN_LEVEL_ROWS,
            "leading-zeros": kind == "digits" and sum(part[0] == "0" for part in parts) >= MIN_LEVEL_ROWS,
            "upper-case": 2 * upper > len(parts) and lower < MIN_LEVEL_ROWS,
            "lower-case": 2 * lower > len(parts) and upper < MIN_LEVEL_ROWS,
        }
        form[key] = " ".join(word for word, holds in words.items() if holds)
    return form


def padded_widths(form: Mapping[str, str], names: Sequence[str]) -> dict[str, int]:
    """For each id column that is filled to one width with zeros."""
    columns = (form.get(f"id column {number}", "") for number in range(1, len(names) + 1))
    found = (re.search("width-([0-9]+) leading-zeros", words) for words in columns)
    return {name: int(own[1]) for name, own in zip(names, found, strict=True) if own}


def differences(ids: pl.Series, names: Sequence[str], form: Mapping[str, str], peer: str) -> list[str]:
    """Where `ids`, from the columns with these `names`, do not have a peer's `form`, and what helps."""
    return [
        f'the ids in "{name}" differ in form from those of {peer} ({form[key].replace(" ", ", ")}): {advice}'
        for name, (key, parts) in zip(names, _columns(ids, len(names)), strict=False)
        if key in form and (advice := _difference(parts, form[key].split(" ")))
    ]


def _difference(parts: Sequence[str], words: list[str]) -> str | None:
    width = next((int(word[6:]) for word in words if re.fullmatch("width-[0-9]+", word)), None)
    widths = set(map(len, parts))
    zeros = [part for part in parts if part[0] == "0" and part.isdigit()]
    if "leading-zeros" in words and width and any(part.isdigit() and len(part) < width for part in parts):
        return f"some here are shorter. If they lost their zeros, set data.id_width: {width}."
    if words[0] == "digits" and "leading-zeros" not in words and len(widths) == 1 and zeros:
        own = len(zeros[0])
        if (width or 0) < own:
            return f"some here start with 0. If those there lost it, it needs data.id_width: {own}."
    if words[0] not in map(_kind, parts):
        kinds = Counter(map(_kind, parts))
        advice = "make the column a date in data.types, on both sides." * ("dates" in words[0] + min(kinds))
        return f"those here are {kinds.most_common(1)[0][0]}. {advice.capitalize()}".strip()
    other_case = {"upper-case": str.islower, "lower-case": str.isupper}.get(words[-1])
    if other_case and 10 * sum(map(other_case, parts)) > len(parts):
        return "some here are in the other case. If it means nothing, set data.id_case: fold on both sides."
    if width and width not in widths:
        return "none here has that width. Look for a prefix, a check digit or another kind of hash."
    return None
