"""An owner: it takes its key from the authority, and uploads its encrypted sums to the cloud."""

import json
from typing import ClassVar, TypeVar

import numpy as np

from protocols.aggregate import encrypted_sums, steps
from protocols.aggregate.model import Model
from protocols.aggregate.own_table import OwnTable, Rows
from protocols.aggregate.records import Record
from protocols.aggregate.settings import AUTHORITY, CLOUD, OwnerSettings
from protocols.aggregate.steps import ENROL, FETCH, STEP, UPLOAD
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
from runtime.store.store import Store, new_token

M = TypeVar("M", bound=Message)


class Tag(Record):
    """A random token that changes with the rows, which is all the authority learns. A lost one is redrawn."""

    place: ClassVar[str] = "tag"

    digest: bytes
    tag: str

    @classmethod
    def of(cls, store: Store, table: OwnTable) -> str:
        digest = table.digest()
        with store.ledger.transaction():
            known = cls.load(store)
            if known is None or known.digest != digest:
                known = cls(digest=digest, tag=new_token())
                known.save(store)
        return known.tag


class Sent(Record):
    """What was encrypted under one label. It is on disk before it is sent, and never replaced."""

    place: ClassVar[str] = "sent"

    tag: str
    weights: list[float]
    ciphertexts: bytes

    def keep_first(self, store: Store, label: str) -> "Sent":
        with store.ledger.transaction():
            if first := self.load(store, label):
                return first
            self.save(store, label)
        return self


async def aggregate(party: Party, source: "Source | None" = None) -> str:
    """Add the rows of `source`, or of the config's table, to the authority's job. Returns the job's id."""
    run, config = party.workers.run, party.config
    with party.step(STEP, leads=False) as record:
        source = sources.own_table(party) if source is None else source
        table = await run(OwnTable, source, config.section(DataSettings))
        party.log.info("table read", lines=table.summary.lines())
        tag = await run(Tag.of, party.store, table)

        async with open_session(party, ENROL) as session:
            await session.send(AUTHORITY, steps.Arrival(tag=tag))
            if (await session.receive(AUTHORITY, steps.ProfileWanted)).wanted:
                await session.send(AUTHORITY, table.profile)
            key = await _patiently(session, AUTHORITY, steps.OwnerKey)
            accept_key(key.job.modulus, KEY_BITS, AUTHORITY)
            rows = await run(table.conform, key.job.table, key.assured)
            await session.send(AUTHORITY, steps.ClassRows(rows=rows.class_rows))
        if rows.altered:
            party.log.info("cells pooled, filled in or clipped", cells=rows.altered)

        uploads = 0
        async with open_session(party, UPLOAD) as session:
            await session.send(CLOUD, steps.JobId(job=key.job.id))
            while request := (await _patiently(session, CLOUD, steps.Turn)).request:
                ciphertexts = await _answer(party, key, tag, rows, request)
                await session.with_(CLOUD).send_array(steps.EncryptedSums, ciphertexts)
                uploads += 1
        record.note(job=key.job.id, result="uploaded" if uploads else "uploaded before")
    return key.job.id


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
    run, job, design = party.workers.run, key.job, rows.design
    if request.round > (most := party.config.section(OwnerSettings).max_rounds):
        raise RefusedError(f"this owner takes part in at most {most} rounds (aggregate.max_rounds)")
    if len(request.weights) != (design.size - 1 if request.round > 1 else 0):
        raise ProtocolError(f"the {CLOUD}'s weights do not fit the round")
    label = job.label(request.round).decode()
    sent = await run(Sent.load, party.store, label)
    if sent is None:
        try:
            sums = await run(design.sums, rows.blocks(), request.weights)
            entries = design.to_integers(sums, summing.limit(job.seats))
        except OverflowError:
            raise InputError(
                "the sums do not fit their slots: the table has too many rows, or lies far beyond the bounds",
                "check the columns' units. A late owner needs a new job, with bounds that include its own.",
            ) from None
        ciphertexts = await encrypted_sums.encrypt(party, job, key.secret, request.round, entries)
        fresh = Sent(tag=tag, weights=request.weights, ciphertexts=ciphertexts.tobytes())
        sent = await run(fresh.keep_first, party.store, label)
    if (sent.tag, sent.weights) != (tag, request.weights):
        raise RefusedError(
            "this owner has encrypted other sums for this round, and two would give away their difference",
            f"start a new job: change aggregate.job at the {AUTHORITY}.",
        )
    return np.frombuffer(sent.ciphertexts, np.uint64).reshape(summing.ciphertext_count(design.entries), -1)


async def fetch(party: Party) -> Model:
    """The model of the cloud's current job."""
    async with open_session(party, FETCH) as session:
        text = (await session.receive(CLOUD, steps.ModelFile)).json_text
    try:
        return Model.parse(json.loads(text), party.config.output / "model.json")
    except (ValueError, TypeError, RecursionError):
        raise ProtocolError(f"the {CLOUD}'s model is malformed") from None


async def _run(party: Party) -> None:
    await aggregate(party)


def _check(party: Party) -> list[str]:
    return OwnTable(sources.data_path(party.config), party.config.section(DataSettings)).summary.lines()


PART = Part(run=_run, check=_check)
