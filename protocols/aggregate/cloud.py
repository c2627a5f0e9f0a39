"""The cloud's sessions with owners: taking their uploads, and handing out the model."""

import json
import time

import numpy as np

from protocols.aggregate import steps
from protocols.aggregate.collection import Collection, LastModel
from protocols.aggregate.design import Design
from protocols.aggregate.settings import MIN_OWNERS, OWNER, CloudSettings
from protocols.aggregate.steps import FETCH, UPLOAD
from protocols.aggregate.trainer import Trainer
from protocols.aggregate.waiting import TICK_S, pause
from protocols.blocks.paillier_keys import rejecting_bad_ciphertexts
from protocols.crypto import summing
from protocols.crypto.paillier import PublicKey
from runtime.errors import BlindjoinError, LinkError, RefusedError
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.session import Channel, Session


def _seat(session: Session, collection: Collection) -> int:
    fingerprint = session.party.trust.peers[session.peers[OWNER]].fingerprint
    if fingerprint not in collection.owners:
        raise RefusedError("the authority has not dealt this owner a key for the job")
    return collection.owners.index(fingerprint)


def _names(party: Party, collection: Collection, seats: set[int]) -> str:
    return ", ".join(
        sorted(party.trust.names.get(collection.owners[seat], "an unpinned owner") for seat in seats)
    )


async def upload(session: Session) -> None:
    party, owner = session.party, session.with_(OWNER)
    trainer, job = party.memory(Trainer), (await owner.receive(steps.JobId)).job
    session.record.note(job=job)
    await trainer.adopt(party, job)
    seat = _seat(session, await party.workers.run(Collection.of_job, party.store, job))
    trainer.online[seat] += 1
    try:
        await _take_rounds(owner, trainer, job, seat)
    finally:
        trainer.online[seat] -= 1
    await owner.send(steps.Turn(request=None))


async def _take_rounds(owner: Channel, trainer: Trainer, job: str, seat: int) -> None:
    """The set never changes after round 1, so an owner that leaves can stall a round but reveals nothing."""
    party = owner.party
    run, all_here, earlier_error = party.workers.run, time.monotonic(), trainer.error
    trainer.wanted.set()
    while True:
        news, collection = trainer.news, await run(Collection.of_job, party.store, job)
        if seat not in collection.seats:
            raise RefusedError("the job went on without this owner at its deadline")
        wanted = collection.rounds_wanted(party.config.section(CloudSettings))
        if len(collection.sums) >= wanted or trainer.model(party, job):
            return
        uploaded = await run(collection.uploaded, party.store)
        if collection.is_open and seat not in uploaded:
            await _take(owner, trainer, collection, seat)
            continue
        if collection.request.round == wanted:
            return
        if trainer.error and trainer.error is not earlier_error:
            raise BlindjoinError(trainer.error.reason)
        absent = set(collection.seats) - set(uploaded) - set(+trainer.online)
        # Before the set is frozen, an owner that has not come yet has until the deadline.
        failed = absent if collection.frozen else absent & trainer.online.keys()
        if not failed or not collection.is_open:
            all_here = time.monotonic()
        elif time.monotonic() - all_here > party.config.limits.connect_s:
            names = _names(party, collection, failed)
            raise LinkError(f"round {collection.request.round} lacks {names}: run the owners again to go on")
        await pause(news, TICK_S)
        await owner.send(steps.Waiting(here=len(collection.seats) - len(absent), due=len(collection.seats)))


async def _take(owner: Channel, trainer: Trainer, collection: Collection, seat: int) -> None:
    party, key = owner.party, PublicKey.from_bytes(collection.job.modulus)
    await owner.send(steps.Turn(request=collection.request))
    shape = summing.ciphertext_count(Design(collection.job.table).entries), key.words
    ciphertexts = await owner.receive_array(steps.EncryptedSums, shape, np.uint64)
    with rejecting_bad_ciphertexts(OWNER):
        key.read(ciphertexts)
    async with trainer.lock:
        await party.workers.run(collection.keep, party.store, seat, ciphertexts)
    trainer.wanted.set()


def _progress(party: Party, collection: Collection) -> str:
    if not collection.is_open:
        return f"it has the sums of {len(collection.seats)} owners, up to round {len(collection.sums)}"
    missing = set(collection.seats) - set(collection.uploaded(party.store))
    if not missing:
        return "all uploads are in, and not yet decrypted"
    return f"round {collection.request.round} lacks {_names(party, collection, missing)}"


def _no_model(party: Party, collection: Collection | None) -> BlindjoinError:
    progress = _progress(party, collection) if collection else "no owner has uploaded"
    hint = f"a model takes all owners or, after aggregate.deadline_s, at least {MIN_OWNERS}."
    return party.memory(Trainer).error or BlindjoinError(f"there is no model yet: {progress}", hint)


def _model_for(session: Session) -> str:
    """The current job's or, for an owner that has not uploaded to that, the one before."""
    party = session.party
    if collection := Collection.load(party.store):
        seat = _seat(session, collection)
        if model := party.memory(Trainer).model(party, collection.id):
            return json.dumps(model.document("json"))
        entered = collection.frozen or seat in collection.uploaded(party.store)
        if not entered and (last := LastModel.load(party.store)):
            return last.json_text
    raise _no_model(party, collection)


async def fetch(session: Session) -> None:
    await session.party.memory(Trainer).catch_up()
    await session.send(OWNER, steps.ModelFile(json_text=await session.party.workers.run(_model_for, session)))


async def _serve(party: Party) -> None:
    await party.memory(Trainer).serve(party)


async def _settle(party: Party) -> None:
    """A simulation's owners have all ended, so it need not wait for the deadline."""
    trainer = party.memory(Trainer)
    await trainer.advance(party, nobody_else_comes=True)
    collection = await party.workers.run(Collection.load, party.store)
    if not (collection and trainer.model(party, collection.id)):
        raise await party.workers.run(_no_model, party, collection)


def _check(party: Party) -> list[str]:
    test = party.config.section(CloudSettings).test
    if test is None:
        return ["no test table"]
    from protocols.aggregate.metrics import check

    return check(test)


def _status(party: Party) -> list[str]:
    collection = Collection.load(party.store)
    return [f"aggregate job {collection.id}: {_progress(party, collection)}"] if collection else []


PART = Part(
    answers=[Answer(UPLOAD, upload), Answer(FETCH, fetch)],
    serve=_serve,
    settle=_settle,
    check=_check,
    status=_status,
)
