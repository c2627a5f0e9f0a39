"""Copying a provider's layers to a peer. Each travels once, and goes on where it broke off."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from protocols.blocks.locks import Locks
from protocols.blocks.sealed import tag_index
from runtime.errors import ProtocolError, RefusedError
from runtime.protocol.messages import Message, Token, Words
from runtime.protocol.steps import Group, Repeat, Step
from runtime.session import Channel
from runtime.store.migrations import Stored
from runtime.store.rowfile import RowWriter
from runtime.store.store import UNFINISHED, Item, Shelf

MAX_RECORD_WORDS = 1 << 19
_LARGEST_BUCKET = 128  # With four tags a bucket on average, hashes pass this with a chance below 2^-400.

Rows = Annotated[int, Field(ge=1, le=1 << 30)]


class Offer(Message):
    """What is public of a layer."""

    version: Token
    rows: Rows
    words: Annotated[int, Field(ge=1, le=MAX_RECORD_WORDS)]
    """The length of every record."""


class Offers(Message):
    offers: Annotated[list[Offer], Field(max_length=1024)]


class Wanted(Message):
    first_rows: list[Annotated[int, Field(ge=0)] | None]
    """For each offer, the first row that is lacking, or None if the layer is held."""


class LayerRows(Message):
    rows: Words


class Keep(Message):
    versions: list[Token]
    """The cloud removes any other layer that it holds for this provider and job."""


def steps(sender: str, receiver: str) -> Group:
    return Group(
        "",
        Step(sender, receiver, Offers),
        Step(receiver, sender, Wanted),
        Repeat("each layer that is wanted", Step(sender, receiver, LayerRows, streamed=True)),
    )


@dataclass(frozen=True)
class Copy:
    offer: Offer
    blocks: Callable[[int], Iterator[Words]]
    """Its rows, from a given one on."""


async def send(peer: Channel, copies: Sequence[Copy]) -> None:
    await peer.send(Offers(offers=[copy.offer for copy in copies]))
    wanted = (await peer.receive(Wanted)).first_rows
    if len(wanted) != len(copies):
        raise ProtocolError(f"{peer.peer} did not answer each offer")
    for copy, first in zip(copies, wanted, strict=True):
        if first is not None:
            await peer.send_blocks(LayerRows, peer.party.workers.iterate(copy.blocks(first)))


class Kept(Stored):
    offer: Offer | None = None
    """The first release did not store it at the cloud."""
    subject: str = ""


@dataclass(frozen=True)
class Keeper:
    """How a party keeps the layers of one provider and job."""

    shelf: Shelf
    file: str
    columns: Callable[[Offer], int]
    index: Callable[[Path, Offer], None] = lambda _folder, _offer: None
    """Writes any further files, from the one that was received."""
    subject: str = ""

    async def receive(self, provider: Channel, offers: list[Offer]) -> list[Item]:
        """The steps after `Offers`. Sessions take turns, and a turn waits only for the provider."""
        party, run = provider.party, provider.party.workers.run
        if len({offer.version for offer in offers}) < len(offers):
            raise ProtocolError(f"{provider.peer} offers one layer twice")
        async with contextlib.AsyncExitStack() as exits:
            lacking = await run(self._lacking, offers)
            if lacking and party.config.listen:
                size = sum(8 * offer.rows * self.columns(offer) for offer in lacking)
                await party.capacity.require_room_for_tables(provider.session.peers[provider.peer], size)
            for version in sorted(offer.version for offer in lacking):
                await exits.enter_async_context(party.memory(Locks).named(str(self.shelf.path), version))
            writers: dict[Offer, RowWriter] = {}
            for offer in lacking and await run(self._lacking, lacking):
                # A client's store may serve several processes at once, so only a service resumes a file.
                place = (
                    await run(self._resumed, offer)
                    if party.config.listen
                    else exits.enter_context(self.shelf.draft())
                )
                writer = await run(
                    RowWriter, place.path / self.file, np.uint64, self.columns(offer), resume=True
                )
                writers[offer] = exits.enter_context(writer)
            await provider.send(
                Wanted(first_rows=[writers[own].rows if own in writers else None for own in offers])
            )
            for offer, writer in writers.items():
                async for block in provider.receive_blocks(
                    LayerRows, (offer.rows - writer.rows, writer.columns)
                ):
                    await run(writer.append, block)
                await run(self._commit, writer, offer)
        return [Item.read(self.shelf.path / offer.version) for offer in offers]

    def _lacking(self, offers: list[Offer]) -> list[Offer]:
        return [offer for offer in offers if not _stored(self.shelf, offer)]

    def _resumed(self, offer: Offer) -> Item:
        return _stored(_unfinished(self.shelf), offer) or _unfinished(self.shelf).add(
            offer.version, Kept(offer=offer)
        )

    def _commit(self, writer: RowWriter, offer: Offer) -> None:
        writer.close()
        with self.shelf.draft() as draft:
            writer.path.rename(draft.path / self.file)
            self.index(draft.path, offer)
            with contextlib.suppress(RefusedError):  # Another process, or an aborted session, came first.
                draft.commit(offer.version, Kept(offer=offer, subject=self.subject))
        _unfinished(self.shelf).remove(offer.version)


def _unfinished(shelf: Shelf) -> Shelf:
    return shelf.store.shelf(UNFINISHED, *shelf.path.parts[-2:])


def keep_only(shelf: Shelf, versions: list[str]) -> None:
    shelf.keep_only(versions)
    _unfinished(shelf).keep_only(versions)


def _stored(shelf: Shelf, offer: Offer) -> Item | None:
    item = shelf.get(offer.version)
    if item and item.facts(Kept).offer not in (offer, None):
        raise ProtocolError("provider offers two different layers as one version")
    return item


def checked_tags(blocks: Iterator[Words], folder: Path, rows: int) -> Iterator[Words]:
    """Passes a peer's rows on, and writes their directory. Crowded tags would slow each search."""
    directory, last = tag_index.Directory(rows), np.zeros(1, np.uint64)
    for block in blocks:
        heads = np.r_[last, block[:, 0]]
        if (heads[1:] < heads[:-1]).any():
            raise ProtocolError("provider sent tags that are not sorted")
        directory.add(block)
        last = heads[-1:]
        yield block
    if directory.largest > _LARGEST_BUCKET:
        raise ProtocolError("provider sent tags that are not hashes")
    directory.write(folder)
