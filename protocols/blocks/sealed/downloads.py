"""A provider's rows, sorted by tag, as a client downloads them once a version and keeps them."""

import contextlib
from typing import Annotated

import numpy as np
from pydantic import Field

from protocols.blocks.sealed import tag_index
from protocols.blocks.sealed.queries import Rows
from protocols.blocks.sealed.tag_index import TagIndex
from protocols.crypto.sealing import CHECK_WORDS
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError, RefusedError
from runtime.protocol.messages import Message, Token, Words
from runtime.protocol.steps import Group, OneOf, Step
from runtime.session import Channel
from runtime.store.migrations import Stored
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.store import Draft, Item, Shelf

MAX_RECORD_WORDS = 1 << 19
_SUBJECTS_KEPT = 3
_RUN = 128


class Offer(Message):
    """What is public of a sealed table."""

    version: Token
    rows: Rows
    words: Annotated[int, Field(gt=CHECK_WORDS, le=MAX_RECORD_WORDS)]
    """The length of every record."""


class Download(Stored):
    offer: Offer
    subject: str


class Wanted(Message):
    wanted: bool


class TaggedRows(Message):
    rows: Words


STEPS = Group(
    "",
    Step(PROVIDER, CLIENT, Offer),
    Step(CLIENT, PROVIDER, Wanted),
    OneOf("the rows", Group("wanted", Step(PROVIDER, CLIENT, TaggedRows, streamed=True)), Group("cached")),
)


async def serve(client: Channel, offer: Offer, file: RowFile) -> None:
    await client.send(offer)
    if (await client.receive(Wanted)).wanted:
        await client.send_blocks(TaggedRows, client.party.workers.iterate(file.blocks()))


def prune(shelf: Shelf, newest: Item) -> None:
    """Keep one table for each of the last few subjects: a client may score with several models at once."""
    by_subject: dict[str, str] = {}
    for item in (newest, *reversed(shelf.all())):
        by_subject.setdefault(item.document["subject"], item.name)
    shelf.keep_only(list(by_subject.values())[:_SUBJECTS_KEPT])


async def fetch(provider: Channel, shelf: Shelf, subject: str, columns: int) -> tuple[Offer, TagIndex]:
    """The provider's rows of `columns` words. They replace any older ones on the same subject."""
    run = provider.party.workers.run
    offer = await provider.receive(Offer)
    item = await run(shelf.get, offer.version)
    if item and item.facts(Download).offer != offer:
        raise ProtocolError("provider offers two different tables as one version")
    await provider.send(Wanted(wanted=item is None))
    if item:
        return offer, await run(TagIndex, item.path)

    def keep(draft: Draft, heads: Words) -> TagIndex:
        _require_sorted_and_even(heads[:, 0])
        tag_index.write_directory(draft.path, heads)
        facts = Download(offer=offer, subject=subject)
        # Another job of this client may have stored the same version meanwhile.
        with contextlib.suppress(RefusedError):
            prune(shelf, draft.commit(offer.version, facts))
        return TagIndex(shelf.path / offer.version)

    with shelf.draft() as draft:
        heads = []
        with RowWriter(draft.path / tag_index.ROWS_FILE, np.uint64, columns) as writer:
            async for block in provider.receive_blocks(TaggedRows, (offer.rows, columns)):
                heads.append(block[:, :1].copy())
                await run(writer.append, block)
        return offer, await run(lambda: keep(draft, np.concatenate(heads)))


def _require_sorted_and_even(heads: Words) -> None:
    """Crowded tags would make each search read them all. Hashes fail this with a chance below 2^-190."""
    narrowest = min((1 << 64) // len(heads) * (_RUN // 8), 1 << 63)
    if (heads[1:] < heads[:-1]).any() or (heads[_RUN:] - heads[:-_RUN] < narrowest).any():
        raise ProtocolError("provider sent tags that are not sorted hashes")
