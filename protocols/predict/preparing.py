"""The table of partial scores that the provider seals for each client and model."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from protocols.blocks.locks import Locks
from protocols.blocks.published.check import BreakError, shift
from protocols.blocks.published.data import Data, memory_for, published, require_published, take_up
from protocols.blocks.sealed import sealer
from protocols.blocks.sealed.downloads import SUBJECTS_KEPT
from protocols.blocks.sealed.sealer import Block, Contents, Kind, Sealer
from protocols.crypto import sealing
from protocols.models import registry
from protocols.models.model import ModelHalf
from protocols.predict import steps
from protocols.predict.payloads import Payloads
from protocols.roles import CLIENT
from protocols.tables.features import map_features
from protocols.tables.read.chunks import CELL_CPU_S, Reader
from runtime.compute.workers import Workers
from runtime.errors import InputError, RefusedError, StaleError
from runtime.publication import Publication
from runtime.session import Session
from runtime.store.migrations import Document
from runtime.store.store import Store, holding


@dataclass(frozen=True)
class _Scores(Kind):
    workers: Workers
    data: Data
    payloads: Payloads
    job = "predict"

    @property
    def subject(self) -> str:
        return self.payloads.subject

    @contextlib.contextmanager
    def read(self, source: Reader, frozen: Document | None) -> Iterator[Contents]:
        encoding, absent = self.payloads.half.encoding, steps.absent(bool(self.payloads.reasons))
        for column in encoding.feature_columns:
            if source.header.find(column.name, "the model") not in self.data.used:
                raise InputError(f'data.columns or data.drop leaves out its column "{column.name}".')

        def blocks() -> Iterator[Block]:
            starmap = self.workers.on_cluster(source.cells * CELL_CPU_S)
            yield from map_features(self.payloads.words, source, self.data.settings, encoding, starmap)

        yield Contents({}, len(absent) + sealing.CHECK_WORDS, blocks, sealing.seal, (absent,))

    def require_like(self, before: Data) -> None:
        """Columns that each pass the check may together move a model's scores."""
        if before.id != self.data.id:
            old, new = (replace(self, data=data)._sampled() for data in (before, self.data))
            if found := shift((old, new)):
                raise InputError(f"its scores are {found}.")

    def _sampled(self) -> pl.Series:
        with self.read(self.data.sample(), None) as contents:
            return pl.concat(
                [
                    pl.Series(values.view(np.float64)[:, 0])
                    for _, values in contents.blocks()
                    if values is not None
                ]
            )


def _drop_format_1(store: Store) -> list[str]:
    """Scores that release 0.1.0 sealed have ids in an earlier normal form. Returns what they were of."""
    subjects = []
    for client in store.shelf("sealed-scores").names():
        shelf = store.shelf("sealed-scores", client)
        subjects += [f"{client}/{item.document['subject']}" for item in shelf.all()]
        shelf.keep_only([])
    return subjects


async def publish(publication: Publication) -> None:
    """Seal the new scores of every model in use before the switch, so that no client waits for them."""
    party, data = publication.party, await publication.once(take_up)
    run, config = party.workers.run, party.config
    await run(data.reader, True)  # Repeated ids are the operator's to hear of, even with no model yet.
    before = None
    with contextlib.suppress(StaleError), party.store.setting_aside():
        before = await run(published, party) if publication.cause != "repair" else None
    subjects = [*party.versions.current.get("predict", {}), *await run(_drop_format_1, party.store)]
    for client, model in dict.fromkeys(tuple(subject.split("/")[:2]) for subject in subjects):
        if "predict" in config.policy.get(client, {}) and (
            half := await run(ModelHalf.load, party.store, client, model)
        ):
            try:
                payloads = await run(Payloads.of, party, client, half, data)
                if payloads.rounding and payloads.rounding.waits:
                    continue
                scores = _Scores(party.workers, data, payloads)
                if before and not publication.request.force:
                    await run(scores.require_like, before)
                await sealer.publish(publication, data, scores)
            except InputError as error:
                cause = (
                    f"the data does not fit the model {model}, with which {client} scores: {error.message}"
                )
                if not publication.request.force and publication.cause != "repair":
                    raise BreakError(
                        cause,
                        "correct the file, or run the same command with --force. "
                        "A model that cannot read the data is then given up.",
                    ) from None
                party.log.warning("a model is no longer served", cause=cause)
    sealer.report(publication, data.id, data.rows, 0)


async def seal_if_new(session: Session, half: ModelHalf) -> Payloads:
    """At a model's first use.

    A client's tables are sealed one at a time, and sessions share the work.
    """
    party, client = session.party, session.peers[CLIENT]
    versions = party.versions
    session.record.note(sealed_rows=0, sealing_s=0.0)

    def newest(subjects: list[str]) -> list[str]:
        promoted = tuple(f"{client}/{model}" for model in registry.kept_for(party.store, client))
        others = [own for own in subjects if own.startswith(f"{client}/") and not own.startswith(promoted)]
        dropped = others[:-SUBJECTS_KEPT]
        return [own for own in subjects if own not in dropped]

    async def seal() -> None:
        while subject not in versions.current["predict"]:  # Again, if new data was published meanwhile.
            started, switches, data = (
                time.monotonic(),
                versions.switches,
                await party.workers.run(require_published, party),
            )
            with (
                holding(data.items),
                party.capacity.holding(memory_for(data)),
                Sealer(party, data, _Scores(party.workers, data, payloads)) as own,
            ):
                items = (await own.table()).items
                await party.workers.run(versions.amend, switches, "predict", subject, items, newest)
            session.record.note(sealed_rows=own.sealed_rows, sealing_s=round(time.monotonic() - started, 4))

    try:
        payloads = await party.workers.run(Payloads.of, party, client, half)
        if payloads.rounding:
            payloads.rounding.require_approved(half.id)
        if (subject := payloads.subject) not in versions.current["predict"]:
            await party.memory(Locks).run_to_end(seal, "predict", client)
    except InputError as error:
        party.log.error("the data does not fit a model", model=half.id, error=error.message)
        raise RefusedError("its data no longer fits this model, and its log says why; train again") from None
    return payloads
