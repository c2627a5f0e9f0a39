"""The published data, and what each attempt to publish makes of it."""

import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from protocols.blocks.published.building import Builder, hashes_hold, read_alike, worn_out
from protocols.blocks.published.changes import read_edits
from protocols.blocks.published.check import BreakError, Specimen, check, check_periods
from protocols.blocks.published.newest import newest
from protocols.blocks.published.version import SHELF, Data, Head, Source
from protocols.blocks.sources import DataFile, keyed_settings
from protocols.tables.fingerprint import fingerprint
from protocols.tables.ids.periods import require_snapshots
from protocols.tables.summary import count
from runtime.capacity import MB
from runtime.errors import BlindjoinError, InputError, StaleError
from runtime.party import Party
from runtime.publication import Publication
from runtime.store.migrations import Stored
from runtime.store.store import Item

__all__ = ["BreakError", "Data", "id_form", "memory_for", "published", "require_published", "take_up"]

LINEAGE_S = 31 * 86_400
_BYTES_A_ROW, _BYTES_A_CELL, _FULL_BUFFERS = 60, 40, 400 * MB
_SOURCES = "data/sources"
_REVERT = "put the changes into the data file and run publish; or undo them with publish --revert."


class _Sources(Stored):
    """Kept in the ledger, so that damage to a head cannot hide that changes were applied."""

    by_head: dict[str, Source]


@dataclass(frozen=True)
class _Last:
    """What was published last, as far as it is left."""

    name: str = ""
    source: Source | None = None
    head: Item | None = None
    data: Data | None = None


def published(party: Party) -> Data | None:
    """That of the current release, or its newest period. It reads two manifests."""
    items = party.versions.items(SHELF)
    return newest(Data(*items)) if items else None


def require_published(party: Party) -> Data:
    if (data := published(party)) is None:
        raise StaleError("it has no published data; its log says why")
    return data


def id_form(party: Party) -> dict[str, str]:
    """For `Answer.greeting`. A fault in the store is for the session to meet and report."""
    with contextlib.suppress(BlindjoinError, OSError):
        return require_published(party).facts.id_form
    return {}


def memory_for(data: Data) -> int:
    """To read and seal it, as measured: something for each row, and the buffers that its cells fill."""
    cells = data.rows * len(data.facts.layout.names)
    return _BYTES_A_ROW * data.rows + min(_BYTES_A_CELL * cells, _FULL_BUFFERS)


async def take_up(publication: Publication) -> Data:
    """For `Publication.once`. As `published`, it gives the newest period of data that has several."""
    party, request = publication.party, publication.request
    whole = not (request.changes or request.deletions)
    last = await party.workers.run(_last, party, verified=whole)
    if publication.cause == "request" and last.data:  # At a start, sessions wait for it anyway.
        publication.enter_context(party.capacity.holding(memory_for(last.data)))
    if publication.cause == "repair" and last.data:
        data = last.data
    else:
        try:
            data = await (_from_file if whole else _from_edits)(publication, last)
            is_new = publication.cause != "repair" and not (last.data and last.data.id == data.id)
            if data.facts.periods and is_new and not request.force:
                await party.workers.run(_check_periods, last.data, data)
        except BreakError as error:
            if publication.cause != "start" or not last.data:
                raise
            party.log.error("the data file is refused", cause=error.message, hint=error.hint)
            _notice(publication, f"the published data stays, since {error.message}")
            data = last.data
    publication.add(SHELF, "", *data.items)
    publication.has_same_data = bool(last.data and last.data.id == data.id)
    await party.workers.run(_remember, party, data, last)
    return newest(data)


def _check_periods(before: Data | None, data: Data) -> None:
    """Scores come from the newest period alone, and one bad period would hardly show among many."""
    name, counts = data.facts.layout.name, data.facts.periods
    known = before.facts.periods if before and before.settings.period == data.settings.period else {}
    try:
        require_snapshots(name, counts, data.settings.period, known)
    except InputError as error:
        raise BreakError(error.message, error.hint) from None
    if known:
        check_periods(name, known, counts)
    if before:
        old, new = (Specimen(own.sample(), own.settings, own.rows) for own in (newest(before), newest(data)))
        check(old, new, name=f"the newest period of {name}")


def _notice(publication: Publication, text: str) -> None:
    publication.notes["notice"] = text


def _sources(party: Party) -> dict[str, Source]:
    return _Sources.parse(
        party.store.ledger.get(_SOURCES) or {"by_head": {}}, party.store.root / _SOURCES
    ).by_head


def _remember(party: Party, data: Data, last: _Last) -> None:
    if data.head.name not in (sources := _sources(party)):
        wanted = {last.name, *party.store.versions(SHELF).names()}
        kept = {name: source for name, source in sources.items() if name in wanted}
        party.store.ledger.put(
            _SOURCES, _Sources(by_head=kept | {data.head.name: data.facts.source}).document()
        )


def _heads(party: Party) -> list[Item]:
    """Oldest first."""
    return [item for item in party.store.versions(SHELF).all() if "lineage" in item.document]


def _last(party: Party, verified: bool) -> _Last:
    """A damaged item is set aside."""
    names = [Path(path).name for path in party.versions.current.get(SHELF, {}).get("", [])]
    if not names:
        # The ledger may have been deleted. Only changes that the file lacks would be lost with it.
        heads = _heads(party)
        if not heads or not heads[-1].facts(Head).source.edited:
            return _Last()
        names = [heads[-1].facts(Head).table, heads[-1].name]
    table, head = (_opened(party, name, verified) for name in names)
    source = head.facts(Head).source if head else _sources(party).get(names[1])
    return _Last(names[1], source, head, Data(table, head) if table and head else None)


def _opened(party: Party, name: str, verified: bool) -> Item | None:
    shelf = party.store.versions(SHELF)
    with party.store.setting_aside():
        return shelf.sound(name) if verified else shelf.get(name)
    return None


async def _resumed(
    publication: Publication, last: _Last, inputs: list[object], build: Callable[[Builder], Awaitable[Data]]
) -> Data:
    """What an unfinished attempt left on the shelf for the same input, or else what `build` makes."""
    party, request = publication.party, publication.request
    attempt = hashlib.sha256(repr([last.name, request.full, request.force, *inputs]).encode()).hexdigest()

    def find() -> Data | None:
        for head in _heads(party):
            if (facts := head.facts(Head)).attempt == attempt:
                is_new = not last.data or facts.table != last.data.table.name
                if _opened(party, head.name, True) and (table := _opened(party, facts.table, is_new)):
                    return Data(table, head)
        return None

    return await party.workers.run(find) or await build(Builder(party, attempt))


def _aged(data: Data) -> bool:
    return time.time() - data.facts.lineage_began >= LINEAGE_S


async def _from_file(publication: Publication, last: _Last) -> Data:
    party, request, data, source = publication.party, publication.request, last.data, last.source
    file = await DataFile.of(party)
    same = source is not None and source.fingerprint == file.fingerprint
    guarded = source is not None and source.edited and not request.revert
    if guarded and not data and (same or publication.cause == "repair"):
        raise InputError("the published data is damaged, and the changes applied to it are lost.", _REVERT)
    if publication.cause == "repair" and not same:
        raise InputError(
            "the data file has changed since it was published", "run publish when the file is ready."
        )
    if (
        source
        and guarded
        and not read_alike(source, file.settings)
        and source.fingerprint == await party.workers.run(fingerprint, file.path, source.settings)
    ):
        raise BreakError(
            "the data settings changed, and reading the file again would undo the changes.", _REVERT
        )
    if data and same and (guarded or data.fingerprint):
        if guarded:
            _notice(
                publication,
                f"{file.path.name} is as it was, so the changes applied since stay. "
                "publish --revert undoes them.",
            )
        if request.full or (publication.cause == "request" and _aged(data)):
            return await _resumed(publication, last, ["compact"], lambda builder: builder.compacted(data))
        return data
    if guarded:
        _notice(
            publication, f"{file.path.name} has changed, and takes the place of the changes applied before."
        )
    continued = data if data and not request.full and not _aged(data) else None
    return await _resumed(
        publication,
        last,
        ["file", file.fingerprint],
        lambda builder: builder.from_file(file, last.head, continued, checked=not request.force),
    )


async def _from_edits(publication: Publication, last: _Last) -> Data:
    party, request, run = publication.party, publication.request, publication.party.workers.run
    if request.revert:
        raise InputError("--revert takes the data file as it is, so it goes without other files.")
    if not (before := last.data):
        cause = "the published data is damaged" if last.name else "nothing has been published yet"
        raise InputError(f"{cause}, so no changes can be applied.", "publish the whole file first.")
    if not read_alike(before.facts.source, keyed_settings(party.config)):
        raise InputError(
            "the data settings changed since the data was published, so no changes can be applied.",
            "publish the whole file first.",
        )
    files = [
        await _edits_file(party, path) if path else None for path in (request.changes, request.deletions)
    ]

    async def build(builder: Builder) -> Data:
        try:
            edits = await run(read_edits, before, request.changes, request.deletions, not request.force)
        finally:
            for file in filter(None, files):
                file.require_unchanged()
        rehashed = not hashes_hold(before)
        anew = request.full or _aged(before) or rehashed
        data = await builder.compacted(before, final=False) if rehashed else before
        data, unknown = await run(builder.with_edits, data, edits, checked=not request.force, final=not anew)
        publication.notes["unknown_deletions"] = unknown
        passed_over = [f"{count(unknown, 'id')} to delete that the data does not hold"] * bool(unknown)
        passed_over += [f"{count(edits.empty_ids, 'row')} with an empty id"] * bool(edits.empty_ids)
        if passed_over:
            _notice(publication, f"passed over {' and '.join(passed_over)}.")
        if anew or worn_out(len(await run(data.touched)), data.rows):
            return await builder.compacted(data)
        return data

    return await _resumed(publication, last, ["edits", *(file and file.fingerprint for file in files)], build)


async def _edits_file(party: Party, path: Path) -> DataFile:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.", "give a path that the service can read.")
    return await DataFile.of(party, path)
