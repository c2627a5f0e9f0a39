"""What every job's prepared version has in common, and when one serves again."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from protocols.blocks.sources import DataFile, id_terms
from runtime.errors import BlindjoinError, InputError, StaleError
from runtime.party import Party
from runtime.publication import Publication
from runtime.store.migrations import Stored
from runtime.store.store import Item


class Version(Stored):
    recipe: list[Any]
    """The data and settings that it was made from."""
    id_terms: dict[str, str | int]


V = TypeVar("V", bound=Version)


async def data_file(publication: Publication) -> DataFile:
    """For `Publication.once`."""
    party = publication.party
    data = await DataFile.of(party)
    if publication.cause == "repair" and data.fingerprint != party.store.ledger.get("published"):
        raise InputError(
            "the data file has changed since it was published", "run publish when the file is ready."
        )
    party.store.ledger.put("published", data.fingerprint)
    return data


async def reuse_or_prepare(
    publication: Publication,
    job: str,
    subject: str,
    recipe: list[Any],
    prepare: Callable[[], Awaitable[Item]],
) -> Item:
    party = publication.party
    shelf = party.store.versions(job)

    def find() -> Item | None:
        names = [item.name for item in shelf.all() if item.document["recipe"] == recipe]
        return shelf.sound(names[-1]) if names else None

    found = await party.workers.run(find)
    if not found:
        (await publication.once(data_file)).require_unchanged()
    publication.add(job, subject, version := found or await prepare())
    publication.notes["reused"] = publication.notes.get("reused", True) and found is not None
    return version


async def served(party: Party, job: str, subject: str, kind: type[V]) -> tuple[Item, V]:
    """The version on which a new session runs."""
    items = await party.workers.run(party.versions.items, job, subject)
    if not items:
        raise StaleError(f"it has not yet published a version for this {job}")
    facts = items[0].facts(kind)
    # The handshake compared the config's settings, and the last good version may be older than those.
    if facts.id_terms != id_terms(party.config):
        raise BlindjoinError("its id settings changed, and no version is prepared with them yet")
    return items[0], facts
