"""The authority's making of one schema, from the owners' profiles or from its config."""

import itertools
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import mode

from pydantic import ValidationError

from protocols.aggregate.schema import (
    MAX_FEATURES,
    NO_SUPPORT,
    Column,
    Schema,
    Support,
    by_key,
    count_features,
    misfits,
)
from protocols.aggregate.settings import MIN_OWNERS, StatedColumn
from protocols.aggregate.steps import Profile
from protocols.tables.parse.cells import category
from protocols.tables.parse.labels import positive_class
from protocols.tables.read.headers import header_key
from runtime.errors import InputError, RefusedError

_WIDEST_NOISE = 0.5
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    assured: list[Support]
    """For each column, the levels and variation that some owner vouches for."""
    vouchers: list[list[int]]
    """The seats that vouch for each of those, unless any three include one. A sum needs one of each list."""
    shapers: list[int]
    """The seats of the owners whose profiles went into it."""


def _widened(columns: Sequence[Column]) -> list[float]:
    """Bounds around all owners' own, moved outwards at random so that they show no owner's."""
    bounds = [bound for column in columns for bound in column.bounds]
    if not bounds:
        return []
    low, high, noise = min(bounds), max(bounds), secrets.SystemRandom()
    widest = _WIDEST_NOISE * (high - low)
    return [low - noise.uniform(0, widest), high + noise.uniform(0, widest)]


def _spellings(columns: Sequence[Column]) -> list[set[str | None]]:
    """Each owner's levels. Those that differ only in letter case are one, unless some owner has both."""
    named = [[level for level in column.levels if level] for column in columns]
    apart = {key for own in named for key, times in Counter(map(str.casefold, own)).items() if times > 1}
    usual = {level.casefold(): level for level in sorted(level for own in named for level in own)}
    return [
        {
            usual[level.casefold()] if level and level.casefold() not in apart else level
            for level in column.levels
        }
        for column in columns
    ]


def _tells_owners_apart(columns: Sequence[Column]) -> bool:
    """Whether two owners share no value in it, as with a site's name, or a number that one never records."""
    held: list[set[frozenset[object]]] = [{frozenset(levels) for levels in _spellings(columns) if levels}]
    if all(column.kind != "category" for column in columns):
        held = [
            {frozenset(column.bounds) for column in columns if len(set(column.bounds)) == 1},
            {frozenset([*column.levels, *["number"] * bool(column.bounds)]) for column in columns},
        ]
    if len(columns) == 1:  # Late owners may each have another.
        return any(len(values) == 1 for values in held[0])
    return any(one.isdisjoint(other) for own in held for one, other in itertools.combinations(own, 2))


def _outline(profiles: Sequence[Profile]) -> list[Column]:
    """The names and types that most owners have."""
    tables = [by_key(profile.columns) for profile in profiles]
    keys = [frozenset(table) for table in tables]
    typical = tables[keys.index(mode(keys))]
    kinds = Counter((key, column.kind) for table in tables for key, column in table.items())
    usual = {key: kind for (key, kind), _ in reversed(kinds.most_common()) if kind != "empty"}
    names = {key: mode(table[key].name for table in tables if key in table) for key in typical}
    return [
        Column(name=name, kind=usual.get(key, "empty"), bounds=[], levels=[]) for key, name in names.items()
    ]


def _label(profiles: Sequence[Profile]) -> Column:
    labels = [profile.label for profile in profiles]
    name = mode(label.name for label in labels)
    classes = sorted({level for label in labels for level in label.levels if level})
    if all(label.levels for label in labels) and len(classes) <= 2:
        if len(classes) < 2:
            raise RefusedError(
                "the label has one class at the owners that are here: run one with the other class too"
            )
        wanted = next((profile.positive for profile in profiles if profile.positive), None)
        try:
            positive = positive_class(classes[0], classes[1], wanted)
        except InputError:
            raise RefusedError(
                "an owner's data.positive is neither of the label's two classes"
                if wanted
                else "the label's classes do not say which is the event: set data.positive (init --positive)"
            ) from None
        negative = classes[classes[0] == positive]
        return Column(name=name, kind="category", bounds=[], levels=[negative, positive])
    # Classes 0 and 1 at one owner and 1 and 2 at another must not pass for a number.
    if any(len(label.levels) == 2 or not label.bounds for label in labels):
        raise RefusedError(
            "the owners' labels have more than two classes between them: spell them alike or, if the label "
            "is a number, say so in each owner's data.types"
        )
    return Column(name=name, kind="number", bounds=_widened(labels), levels=[])


def _within_limit(columns: list[Column], label: Column, stated: bool) -> Schema:
    if count_features(columns) > MAX_FEATURES:
        raise RefusedError(f"the columns and their levels are more than the limit of {MAX_FEATURES}")
    return Schema(columns=columns, label=label, stated=stated)


def _support(columns: dict[int, Column], vouching: set[int]) -> tuple[Support, list[set[int]]]:
    """From each seat's column: what is assured in it, and who vouches for each part of that."""
    holders = defaultdict[str | None, set[int]](set)
    for seat, levels in zip(columns, _spellings([*columns.values()]), strict=True):
        for level in levels if seat in vouching else ():
            holders[level].add(seat)
    varied = {seat for seat in vouching if len(set(columns[seat].bounds)) == 2}
    support = Support.model_construct(levels=_in_order(holders), varied=bool(varied))
    return support, [*holders.values(), *[varied] * support.varied]


def _in_order(levels: Iterable[str | None]) -> list[str | None]:
    return sorted(levels, key=lambda level: (level is None, level))


def agree(offered: dict[int, Profile], owners: int) -> Agreement:
    """An owner whose columns differ from the rest has no say, and finds that out from the schema."""
    outline = _outline([offered[seat] for seat in sorted(offered)])
    shapers = [seat for seat in sorted(offered) if not misfits(offered[seat].columns, outline)]
    if not shapers:
        raise RefusedError("the owners' columns differ in type: compare what `check` says of each table")
    tables = {seat: by_key(offered[seat].columns) for seat in shapers}
    vouched = {
        seat: {header_key(offered[seat].columns[place].name) for place in offered[seat].vouched}
        for seat in shapers
    }
    if any(_tells_owners_apart([table[key] for table in tables.values()]) for key in by_key(outline)):
        # That column's entries in a Hessian are one owner's own totals, which get no noise.
        vouched = {}
    columns, assured, vouchers = [], [], set[tuple[int, ...]]()
    for key, column in by_key(outline).items():
        own = [table[key] for table in tables.values()]
        levels = _in_order({level for levels in _spellings(own) for level in levels})
        columns.append(column.model_copy(update={"bounds": _widened(own), "levels": levels}))
        support, holders = _support(
            dict(zip(shapers, own, strict=True)), {seat for seat in vouched if key in vouched[seat]}
        )
        assured.append(support)
        vouchers |= {tuple(sorted(seats)) for seats in holders if owners - len(seats) >= MIN_OWNERS}
    schema = _within_limit(columns, _label([offered[seat] for seat in shapers]), stated=False)
    return Agreement(schema, assured, [*map(list, sorted(vouchers))], shapers)


def _stated_column(name: str, column: StatedColumn) -> Column:
    levels: list[str | None] = [level for level in map(category, column.levels or []) if level]
    ends = [end for end in (column.low, column.high) if end is not None]
    return Column.model_construct(
        name=name,
        kind="date" if isinstance(column.low, date) else "number" if ends else "category",
        bounds=[float((end - _EPOCH).days) if isinstance(end, date) else end for end in ends],
        levels=levels + [None] * column.missing,
    )


def as_stated(columns: dict[str, StatedColumn], label: StatedColumn) -> Agreement:
    own_label = _stated_column("label", label.model_copy(update={"missing": False}))
    try:
        schema = _within_limit([_stated_column(*pair) for pair in columns.items()], own_label, stated=True)
    except ValidationError:
        raise InputError('"aggregate.columns" or "aggregate.label" has one name in two spellings') from None
    return Agreement(schema, [NO_SUPPORT] * len(columns), [], [])
