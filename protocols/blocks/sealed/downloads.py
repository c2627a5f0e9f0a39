"""The layers that a client downloads once a version, and searches by tag."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from protocols.blocks.sealed import copies, tag_index
from protocols.blocks.sealed.copies import Keeper, Kept, Offer, Offers
from protocols.blocks.sealed.tag_index import TagIndex
from protocols.crypto.sealing import CHECK_WORDS
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError
from runtime.session import Channel
from runtime.store.rowfile import read_blocks
from runtime.store.store import Shelf, holding

SUBJECTS_KEPT = 3
"""A client may score with several models at once."""
STEPS = copies.steps(PROVIDER, CLIENT)


@dataclass(frozen=True)
class Download:
    offer: Offer
    index: TagIndex


def _write_directory(folder: Path, offer: Offer) -> None:
    deque(copies.checked_tags(read_blocks(folder / tag_index.ROWS_FILE), folder, offer.rows), 0)


def _prune(shelf: Shelf, subject: str, current: list[str], kept: Collection[str]) -> None:
    """Keep what is held, the `kept` subjects, the last few others, and of `subject` its `current` layers."""
    items = [(item.name, item.facts(Kept).subject) for item in reversed(shelf.all())]
    recent = [own for own in dict.fromkeys([subject, *(own for _, own in items)]) if own not in kept]
    subjects = {*kept, *recent[:SUBJECTS_KEPT]} - {subject}
    shelf.keep_only([*current, *(name for name, own in items if own in subjects)])


class _Newest(dict[tuple[Path, str], list[str]]):
    """For each shelf and subject, the layers of this party's latest session."""


@contextlib.asynccontextmanager
async def fetched(
    provider: Channel, shelf: Shelf, subject: str, columns: Callable[[Offer], int], kept: Collection[str] = ()
) -> AsyncIterator[list[Download]]:
    """The provider's base and any delta. They replace older layers on the same subject."""
    run, newest = provider.party.workers.run, provider.party.memory(_Newest)
    offers = (await provider.receive(Offers)).offers
    if not 1 <= len(offers) <= 2 or not offers[0].words == offers[-1].words > CHECK_WORDS:
        raise ProtocolError("provider offers no base and delta that belong together")
    items = await Keeper(shelf, tag_index.ROWS_FILE, columns, _write_directory, subject).receive(
        provider, offers
    )
    newest[shelf.path, subject] = names = [item.name for item in items]

    def open_all() -> list[Download]:
        if set(shelf.names()) - set(names):
            _prune(shelf, subject, names, kept)
        return [Download(offer, TagIndex(item.path)) for offer, item in zip(offers, items, strict=True)]

    with holding(items), contextlib.ExitStack() as files:
        for download in (opened := await run(open_all)):
            files.enter_context(download.index.kept_open())
        yield opened
    if newest[shelf.path, subject] != names:
        await run(_prune, shelf, subject, newest[shelf.path, subject], kept)
