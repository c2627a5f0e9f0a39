"""What a party's store holds: versions, results, quota and sessions."""

import json
from collections import Counter, deque
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from runtime import policy
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.part import Note, parts_of
from runtime.party import Party
from runtime.service import audit, control
from runtime.store.store import VERSIONS, Item, Shelf, Store

_RECENT = 5


def _shelves(store: Store) -> list[Shelf]:
    paths = {manifest.parents[1] for manifest in store.root.glob("items/**/manifest")}
    return [Shelf(store, path) for path in sorted(paths, key=lambda path: (VERSIONS not in path.parts, path))]


def _notes(party: Party, catalog: Catalog) -> dict[str, Note]:
    parts = parts_of(catalog, party.config.role).values()
    return {name: note for part in parts if part.notes for name, note in part.notes(party).items()}


def _describe(item: Item, *marks: str) -> str:
    megabytes = sum(path.stat().st_size for path in item.path.iterdir()) / 1e6
    created = datetime.fromtimestamp(item.created, UTC)
    return "  ".join(
        ["", item.name, f"{created:%Y-%m-%d %H:%M} UTC", f"{megabytes:.1f} MB", *filter(None, marks)]
    )


def _sessions(path: Path) -> Iterator[str]:
    outcomes = Counter[str]()
    recent: deque[str] = deque(maxlen=_RECENT)
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
                peers = ", ".join(entry["peers"].values())
                recent.append(f"  {entry['time']}  {entry['step']}  {peers}  {entry['error'] or 'done'}")
                outcomes[entry["outcome"]] += 1
            except (ValueError, KeyError):
                outcomes["unreadable"] += 1
    yield "sessions: " + ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    yield from recent


def status(party: Party, catalog: Catalog, everything: bool = False) -> Iterator[str]:
    config, store = party.config, party.store
    pid = control.service_pid(store.root)
    state = (f", running as process {pid}" if pid else ", not running") if config.listen else ""
    yield f"{config.name} ({config.role}){state}"
    notes = _notes(party, catalog)
    in_use = {name for name, note in notes.items() if note.in_use}
    for shelf in _shelves(store):
        name = shelf.path.relative_to(store.root / "items")
        items, current = shelf.all(), name.parts[0] != VERSIONS and shelf.current()
        recent = items if everything or name.parts[0] == VERSIONS else items[-_RECENT:]
        shown = [item for item in items if item.name in in_use or item in recent]
        yield f"{name}: {len(items)}" + (f", {len(shown)} shown" if len(shown) < len(items) else "")
        for item in shown:
            if note := notes.get(item.name):
                yield _describe(item, note.text, note.in_use or "the last one" * (item == current))
            else:
                yield _describe(item, "current" * (item == current or party.versions.is_current(item)))
    if config.policy:
        yield "quota left:"
    for client, grants in config.policy.items():
        for job_name, grant in grants.items():
            used = policy.used(store.ledger, client, job_name, grant.per)
            left = [
                f"{max(0, getattr(grant, unit) - used[unit]):,} of {getattr(grant, unit):,} {unit}"
                for unit in used
            ]
            yield f"  {client}  {job_name}  {', '.join(left)}" + (
                "" if grant.per == "ever" else f" this {grant.per}"
            )
    for peer in config.peers if config.listen else ():
        if size := store.bytes_of(peer):
            yield f"stored for {peer}: {size / 1e6:,.1f} MB"
    if (store.root / audit.FILE).exists():
        yield from _sessions(store.root / audit.FILE)
    # Jobs that keep something in common name the same function for it.
    for describe in dict.fromkeys(part.status for part in parts_of(catalog, config.role).values()):
        yield from describe(party) if describe else ()


def remove(party: Party, catalog: Catalog, name: str) -> None:
    """Remove a version or a result. Sessions that have it open finish on it."""
    store, notes = party.store, _notes(party, catalog)
    name = next((own for own, note in notes.items() if note.alias == name), name)
    if name in notes and (cause := notes[name].in_use):
        raise InputError(
            f"{notes[name].alias or name} is {cause}",
            "promote others first or, as a provider, revoke the grant.",
        )
    shelves = [shelf for shelf in _shelves(store) if name in shelf.names()]
    if not shelves:
        raise InputError(f"{store.root} holds nothing called {name}", "status --all lists what it holds.")
    for shelf in shelves:
        if party.versions.is_current(Item(shelf.path / name, 0, {})):
            raise InputError(f"{name} is the current version", "publish another first.")
        shelf.remove(name)
