"""A card as one query in standard SQL. Users' text goes into it only as quoted identifiers and literals."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from protocols.models.scorecard.card import Card
from protocols.tables.encode.encoding import MISSING, OTHER, Column, Encoding
from protocols.tables.parse.cells import MISSING_AMONG_NUMBERS, MISSING_SPELLINGS
from protocols.tables.parse.spelling import missing_codes
from protocols.tables.settings import DataSettings

Cases = Iterator[tuple[str | None, int]]
"""Conditions in the order of their testing, each with its points. The last is None: for all else."""


def _identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _among(expression: str, texts: Iterable[str]) -> str:
    return f"{expression} IN ({', '.join(map(_literal, texts))})"


def _level_cases(column: Column, points: list[int], cell: str, text: str) -> Cases:
    """A level is found in any letter case, unless the table had it in several."""
    yield f"{cell} IS NULL OR {_among(f'LOWER({text})', sorted(MISSING_SPELLINGS))}", points[MISSING]
    if column.missing:
        yield _among(text, column.missing), points[MISSING]
    own = dict(zip(column.binned_levels, points[OTHER + 1 :], strict=True))
    exact, folded = dict[int, list[str]](), dict[int, list[str]]()
    for code, name in enumerate(column.categories):
        if name is not None:
            value, usual = (own.get(place, points[OTHER]) for place in (code, column.code(name.casefold())))
            if value != usual or (
                value != points[OTHER] and not name.isascii()
            ):  # LOWER may know only ASCII.
                exact.setdefault(value, []).append(name)
            if value == usual != points[OTHER]:
                folded.setdefault(value, []).extend(
                    [name.lower(), *[f"{name}.0"] * name.lstrip("-").isdigit()]
                )
    yield from ((_among(text, names), value) for value, names in exact.items())
    yield from ((_among(f"LOWER({text})", names), value) for value, names in folded.items())
    yield None, points[OTHER]


def _range_cases(column: Column, points: list[int], cell: str, text: str) -> Cases:
    codes = [
        *zip(
            missing_codes(column.name, column.kind, DataSettings(), column),
            points[MISSING + 1 :],
            strict=False,
        )
    ]
    yield from ((f"{text} = {_literal(code.text)}", own) for code, own in codes)
    yield f"{cell} IS NULL OR {_among(f'LOWER({text})', sorted(MISSING_AMONG_NUMBERS))}", points[MISSING]

    def compared(sign: str, value: float) -> str:
        if column.kind == "date":
            return f"{text} {sign} {_literal(column.spelled(value))}"
        return f"CAST({cell} AS DOUBLE PRECISION) {sign} {column.spelled(value)}"

    yield from ((compared("=", code.value), own) for code, own in codes if code.value is not None)
    ranges = points[column.first_interval :]
    for edge, (below, above) in zip(column.edges, pairwise(ranges), strict=True):
        if below != above:
            yield compared("<", edge), below
    yield None, ranges[-1]


def query(card: Card, encoding: Encoding) -> str:
    """Each row of the table `applicants`, and this owner's `points` for it."""
    terms = [str(card.base_points or 0)]
    for _, column, own in card.sources(encoding):
        cell = f"a.{_identifier(column.name)}"  # SQLite would read an unknown bare name as a literal.
        cases = _level_cases if column.kind == "category" else _range_cases
        lines = [
            f"      WHEN {condition} THEN {points}" if condition else f"      ELSE {points}"
            for condition, points in cases(column, own.points, cell, f"TRIM(CAST({cell} AS VARCHAR(1000)))")
        ]
        terms.append("\n".join(["CASE", *lines, "    END"]))
    return "SELECT a.*,\n  " + "\n  + ".join(terms) + " AS points\nFROM applicants AS a;\n"
