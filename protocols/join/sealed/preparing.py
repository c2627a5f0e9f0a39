"""The provider seals its encoded rows, and gives them to the cloud."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from protocols.blocks.published.data import Data, take_up
from protocols.blocks.sealed import copies, sealer
from protocols.blocks.sealed.layers import Layer
from protocols.blocks.sealed.sealer import Contents, Kind
from protocols.crypto import curve
from protocols.join import common
from protocols.join.sealed import rows
from protocols.join.sealed.steps import PREPARE
from protocols.roles import CLOUD
from protocols.tables.encode.encoding import Encoding
from protocols.tables.read.chunks import CELL_CPU_S, Reader
from protocols.tables.stream import Encoded
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import open_session
from runtime.store.migrations import Document
from runtime.tasks import together

SUBJECT = "sealed"


def encoding_of(frozen: Document) -> Encoding:
    return Encoding.model_validate(frozen)


@dataclass(frozen=True)
class _EncodedRows(Kind):
    party: Party
    data: Data
    job = "join"
    subject = SUBJECT

    @contextlib.contextmanager
    def read(self, source: Reader, frozen: Document | None) -> Iterator[Contents]:
        fixed = None if frozen is None else encoding_of(frozen)
        starmap = partial(self.party.workers.starmap, cost_s=source.cells * CELL_CPU_S)
        with Encoded(source, self.data.settings, self.party.store.scratch, fixed, starmap) as encoded:
            if fixed is None:
                self.party.log.info("table read", lines=encoded.summary.lines())
            yield Contents(
                encoded.encoding.model_dump(mode="json"),
                rows.shape_of(encoded.encoding).words,
                lambda: ((ids, values.T) for ids, values in encoded.blocks()),
                rows.seal,
                (encoded.encoding,),
            )


async def publish(publication: Publication) -> None:
    party, data = publication.party, (await publication.once(take_up)).all_periods

    async def warm() -> None:
        """While the table is parsed, which leaves part of a core idle."""
        for function in (curve.blind_under, rows.seal) if data.rows >= common.LARGE_TABLE else ():
            await party.workers.warm(function)

    table, _ = await together(sealer.publish(publication, data, _EncodedRows(party, data)), warm())
    await place(party, table.layers)


async def place(party: Party, layers: Sequence[Layer] = ()) -> None:
    """Have the cloud hold these, and drop whatever this side no longer has."""
    async with open_session(party, PREPARE) as session:
        await session.send(
            CLOUD, copies.Keep(versions=await party.workers.run(party.store.versions("join").names))
        )
        await copies.send(session.with_(CLOUD), [layer.copy() for layer in layers])
