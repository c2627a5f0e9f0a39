"""An owner: it takes its key from the authority, and uploads its encrypted sums to the cloud."""

import json
from pathlib import Path
from typing import ClassVar, TypeVar

import numpy as np

from protocols.aggregate import encrypted_sums, steps
from protocols.aggregate.guards.history import Earlier, History, Tag, Taken
from protocols.aggregate.guards.own_table import OwnTable
from protocols.aggregate.guards.rows import Rows
from protocols.aggregate.local.contribution import contribution
from protocols.aggregate.model import Model
from protocols.aggregate.records import Record
from protocols.aggregate.settings import AUTHORITY, CLOUD, Family, OwnerSettings
from protocols.aggregate.steps import ENROL, FETCH, STEP, UPLOAD
from protocols.aggregate.sums import Layout
from protocols.blocks import sources
from protocols.blocks.paillier_keys import accept_key
from protocols.crypto import summing
from protocols.crypto.paillier import KEY_BITS, Ciphertexts
from protocols.tables.settings import DataSettings, Source
from runtime.errors import InputError, ProtocolError, RefusedError
from runtime.part import Part
from runtime.party import Party
from runtime.protocol.messages import Message
from runtime.session import Session, open_session
from runtime.store.migrations import Document
from runtime.store.store import Store

M = TypeVar("M", bound=Message)


def _with_family(document: Document, _path: Path) -> Document:
    return {**document, "family": "logistic" if document["weights"] else None, "point": document["weights"]}


class Sent(Record):
    """What was encrypted under one label. It is on disk before it is sent, and never replaced."""

    place: ClassVar[str] = "sent"
    migrations = (_with_family,)

    tag: str
    family: Family | None
    weights: list[float]
    point: list[float]
    """Where the loss was expanded: at the weights, or at this owner's own fit."""
    ciphertexts: bytes

    def keep_first(self, store: Store, label: str) -> "Sent":
        with store.ledger.transaction():
            if first := self.load(store, label):
                return first
            self.save(store, label)
        return self


async def aggregate(party: Party, source: "Source | None" = None) -> str:
    """Add the rows of `source`, or of the config's table, to the authority's job. Returns the job's id."""
    settings = party.config.section(OwnerSettings)
    with party.step(STEP, leads=False) as record:
        source = sources.own_table(party) if source is None else source
        table = await party.workers.run(OwnTable, source, party.config.section(DataSettings), settings)
        party.log.info("table read", lines=table.summary.lines())
        key, tag, rows = await _enrol(party, table)
        if rows.altered or rows.left_out:
            party.log.info("the guards changed the table", cells=rows.altered, rows_left_out=rows.left_out)

        uploads = 0
        async with open_session(party, UPLOAD) as session:
            offer = steps.Offer(job=key.job.id, max_rounds=settings.max_rounds, together=key.together)
            await session.send(CLOUD, offer)
            while (turn := await _patiently(session, CLOUD, steps.Turn)).request:
                if turn.note:
                    party.log.info("another round", round=turn.request.round, why=turn.note)
                ciphertexts = await _answer(party, key, tag, rows, turn.request)
                await session.with_(CLOUD).send_array(steps.EncryptedSums, ciphertexts)
                uploads += 1
        if turn.note:
            party.log.warning("the job is not finished", why=turn.note)
        record.note(job=key.job.id, result="uploaded" if uploads else "uploaded before")
    return key.job.id


async def _enrol(party: Party, table: OwnTable) -> tuple[steps.OwnerKey, str, Rows]:
    run, store, settings = party.workers.run, party.store, party.config.section(OwnerSettings)
    async with open_session(party, ENROL) as session:
        welcome = await session.receive(AUTHORITY, steps.Welcome)
        await run((await run(Earlier, store, settings, welcome.keyless)).foresee, table)
        tag = await run(Tag.of, store, table)
        await session.send(AUTHORITY, steps.Arrival(tag=tag))
        if welcome.wants_profile:
            await session.send(AUTHORITY, table.profile)
        key = await _patiently(session, AUTHORITY, steps.OwnerKey)
        accept_key(key.job.modulus, KEY_BITS, AUTHORITY)

        await run(History.forget, store, {*key.void, *settings.forget})
        earlier = await run(Earlier, store, settings, (), key.job.first_release)
        taken = Taken(table=key.job.table, assured=earlier.narrowed(key.job.table, key.assured))
        rows = await run(earlier.conform, table, taken.table, taken.assured)
        await session.send(AUTHORITY, steps.ClassRows(rows=rows.class_rows, covered=len(rows.thin) > 0))
    await run(History.add, store, key.job.id, taken, table, rows)
    return key, tag, rows


async def _patiently(session: Session, peer: str, kind: type[M]) -> M:
    shown = None
    while isinstance(message := await session.receive(peer, steps.Waiting, kind), steps.Waiting):
        if message != shown and message.here < message.due:
            session.party.log.info("waiting for other owners", peer=peer, here=message.here, due=message.due)
        shown = message
    return message


async def _answer(
    party: Party, key: steps.OwnerKey, tag: str, rows: Rows, request: steps.Request
) -> Ciphertexts:
    """A round's ciphertexts: made once, and after that the very same bytes or a refusal."""
    run, job = party.workers.run, key.job
    if request.round > (most := party.config.section(OwnerSettings).max_rounds):
        raise RefusedError(
            f"the model needs another round, and this owner takes part in at most {most} rounds",
            "raise its aggregate.max_rounds.",
        )
    if len(request.weights) not in (0, rows.design.size * (request.round > 1)) or not (
        request.family or request.round == 1
    ):
        raise ProtocolError(f"the {CLOUD}'s request does not fit the round")
    label, layout = job.label(request.round).decode(), Layout.of(job, request)
    sent = await run(Sent.load, party.store, label)
    if sent is None:
        last = await run(Sent.load, party.store, job.label(request.round - 1).decode())
        sums, point = await run(contribution, job, rows, request, last.point if last else [])
        try:
            entries = layout.to_integers(sums, summing.limit(job.seats))
        except OverflowError:
            raise InputError(
                "the sums do not fit their slots: the table has too many rows, or lies far beyond the bounds",
                "check the columns' units. A late owner needs a new job, with bounds that include its own.",
            ) from None
        ciphertexts = (await encrypted_sums.encrypt(party, job, key.secret, request.round, entries)).tobytes()
        fresh = Sent(
            tag=tag, family=request.family, weights=request.weights, point=point, ciphertexts=ciphertexts
        )
        sent = await run(fresh.keep_first, party.store, label)
    if (sent.tag, sent.family, sent.weights) != (tag, request.family, request.weights):
        raise RefusedError(
            "this owner has encrypted other sums for this round, and two would give away their difference",
            f"start a new job: change aggregate.job at the {AUTHORITY}.",
        )
    return np.frombuffer(sent.ciphertexts, np.uint64).reshape(summing.ciphertext_count(layout.entries), -1)


async def fetch(party: Party) -> Model:
    """The model of the cloud's current job."""
    async with open_session(party, FETCH) as session:
        text = (await session.receive(CLOUD, steps.ModelFile)).json_text
    try:
        return Model.parse(json.loads(text), party.config.output / "model.json")
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ProtocolError(f"the {CLOUD}'s model is malformed") from None


async def _run(party: Party) -> None:
    await aggregate(party)


def _check(party: Party) -> list[str]:
    settings = party.config.section(DataSettings), party.config.section(OwnerSettings)
    return OwnTable(sources.data_path(party.config), *settings).summary.lines()


PART = Part(run=_run, check=_check)
