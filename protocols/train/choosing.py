"""From the names in `train.columns` and `train.monotone` to a side's columns."""

from collections.abc import Mapping, Sequence

from protocols.tables.encode.encoding import Encoding
from protocols.tables.read.headers import header_key
from runtime.errors import InputError, RefusedError

_THEIRS = "provider:"


def _by_key(encoding: Encoding) -> dict[str, str]:
    """Names as written win over those that differ only in case or spaces."""
    names = [column.name for column in encoding.feature_columns]
    return {header_key(name): name for name in names} | {name: name for name in names}


def _find(known: Mapping[str, str], name: str) -> str | None:
    return known.get(name) or known.get(header_key(name))


def at_client(
    encoding: Encoding, wanted: Sequence[str] | None, providers: Sequence[str]
) -> tuple[set[str], list[list[str] | None]]:
    """Its own columns, and the names that go to each provider. No provider is sent a rival's."""
    known = _by_key(encoding)
    if wanted is None:
        return {*known.values()}, [None] * len(providers)
    if encoding.label and encoding.label.name in wanted:
        raise InputError(f'train.columns: "{encoding.label.name}" is the label', "remove it.")
    found, theirs = {name: _find(known, name) for name in wanted}, {name: list[str]() for name in providers}
    for name in (name for name in found if not found[name]):
        owner, colon, column = name.partition(":")
        if colon and owner in theirs:
            theirs[owner].append(column)
        elif len(providers) == 1:
            theirs[providers[0]].append(name.removeprefix(_THEIRS))
        else:
            raise InputError(
                f'train.columns: "{name}" is not a column of the client in this join',
                f"write a provider's column after its name, such as {providers[0]}:{name}.",
            )
    return {*filter(None, found.values())}, [*theirs.values()]


def at_provider(encoding: Encoding, wanted: Sequence[str] | None, shows_names: bool) -> set[str]:
    """A client that is not shown the names must not find them out by trying."""
    known = {f"column {at}": column.name for at, column in enumerate(encoding.feature_columns, 1)}
    known |= _by_key(encoding) if shows_names else {}
    if wanted is None:
        return {*known.values()}
    found = [_find(known, name) for name in wanted]
    if None in found:
        raise RefusedError(
            f'train.columns: neither side has a column "{wanted[found.index(None)]}" in this join. '
            "The job profile lists the provider's"
        )
    return {*filter(None, found)}


def directions(encoding: Encoding, monotone: Mapping[str, str]) -> dict[str, int]:
    known, kinds = _by_key(encoding), {column.name: column.kind for column in encoding.feature_columns}
    for name in monotone:
        if kinds.get(_find(known, name) or "", "category") == "category":
            raise InputError(
                f'train.monotone: the join has no column of numbers or dates "{name}" of this side'
            )
    return {_find(known, name) or "": 1 if way == "increasing" else -1 for name, way in monotone.items()}
