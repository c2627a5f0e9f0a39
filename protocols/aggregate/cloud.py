"""The cloud's sessions with owners: taking their uploads, and handing out the model."""

import contextlib
import json
import time

import numpy as np

from protocols.aggregate import steps
from protocols.aggregate.pooled.collection import Collection, LastModel
from protocols.aggregate.pooled.outcome import Outcome, decide
from protocols.aggregate.pooled.trainer import Trainer
from protocols.aggregate.records import REPLACED
from protocols.aggregate.settings import MIN_OWNERS, OWNER, CloudSettings
from protocols.aggregate.steps import FETCH, UPLOAD
from protocols.aggregate.sums import Layout
from protocols.aggregate.waiting import TICK_S, pause
from protocols.blocks.paillier_keys import rejecting_bad_ciphertexts
from protocols.crypto import summing
from protocols.crypto.paillier import PublicKey
from runtime.errors import BlindjoinError, LinkError, RefusedError, StaleError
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
    trainer, offer = party.memory(Trainer), await owner.receive(steps.Offer)
    session.record.note(job=offer.job)
    await trainer.adopt(party, offer.job)
    seat = _seat(session, _current(trainer, offer.job))
    trainer.online[seat] += 1
    trainer.max_rounds[seat] = offer.max_rounds
    try:
        note = await _take_rounds(owner, trainer, offer, seat)
    finally:
        trainer.online[seat] -= 1
    await owner.send(steps.Turn(request=None, note=note))


def _current(trainer: Trainer, job: str) -> Collection:
    if trainer.collection is None or trainer.collection.id != job:
        raise StaleError(REPLACED)
    return trainer.collection


async def _take_rounds(owner: Channel, trainer: Trainer, offer: steps.Offer, seat: int) -> str:
    """Returns why the job is not finished, if the owner should come again.

    The set never changes after round 1, so an owner that leaves can stall a round but reveals nothing.
    """
    party, answered, first_upload = owner.party, None, False
    all_here, told, earlier_error = time.monotonic(), 0.0, trainer.error
    trainer.wanted.set()
    while True:
        news, collection = trainer.news, _current(trainer, offer.job)
        if seat not in collection.seats:
            raise RefusedError("the job went on without this owner at its deadline")
        outcome, request = trainer.outcome(party, collection), collection.request
        asked_to_stay = party.config.section(CloudSettings).rounds > 1 and bool(request.family)
        together = offer.together >= len(collection.seats)
        if (
            outcome
            and outcome.model
            and (not outcome.request or request.round > min(trainer.max_rounds.values()))
        ):
            return ""
        if outcome and first_upload and not (together or asked_to_stay):
            return _needs_more(outcome)

        # A round is due. After the first, it counts only once the cloud has decided on the one before.
        if collection.is_open and answered != request and (outcome or not collection.sums):
            answered = request
            if not await party.workers.run(collection.has, party.store, seat):
                await _take(owner, trainer, collection, seat, outcome.why if outcome else "")
                first_upload |= request.round == 1
            continue
        if trainer.error and trainer.error is not earlier_error:
            if asked_to_stay or (outcome and not outcome.model):
                raise BlindjoinError(trainer.error.reason)
            return trainer.error.reason

        # This owner has done its part. It waits only while the others are here or expected.
        absent = (
            set(collection.seats) - trainer.arrived - set(+trainer.online) if collection.is_open else set()
        )
        if absent and not (collection.sums or together or asked_to_stay):
            return ""
        if absent and outcome and outcome.model and not together:
            return _needs_more(outcome)
        # Before the set is frozen, an owner that has not been seen yet has until the deadline.
        may_come = asked_to_stay and not (collection.frozen or together)
        failed = absent & trainer.online.keys() if may_come else absent
        if not failed:
            all_here = time.monotonic()
        elif time.monotonic() - all_here > party.config.limits.connect_s:
            if asked_to_stay or (together and outcome and not outcome.model):
                names = _names(party, collection, failed)
                raise LinkError(f"round {request.round} lacks {names}: run the owners again to go on")
            return _needs_more(outcome) if outcome else ""
        if time.monotonic() - told >= TICK_S:
            await owner.send(
                steps.Waiting(here=len(collection.seats) - len(absent), due=len(collection.seats))
            )
            told = time.monotonic()
        await pause(news, TICK_S)


def _needs_more(outcome: Outcome) -> str:
    return f"it takes another round, as {outcome.why}. Run all owners again, at the same time if you can"


async def _take(owner: Channel, trainer: Trainer, collection: Collection, seat: int, why: str) -> None:
    party, key = owner.party, PublicKey.from_bytes(collection.job.modulus)
    await owner.send(steps.Turn(request=collection.request, note=why))
    shape = summing.ciphertext_count(Layout.of(collection.job, collection.request).entries), key.words
    ciphertexts = await owner.receive_array(steps.EncryptedSums, shape, np.uint64)
    with rejecting_bad_ciphertexts(OWNER):
        key.read(ciphertexts)
    async with trainer.lock:
        if _current(trainer, collection.id).request == collection.request:
            await party.workers.run(collection.keep, party.store, seat, ciphertexts)
            trainer.arrived.add(seat)
    trainer.wanted.set()


def _progress(party: Party, collection: Collection) -> str:
    if not collection.is_open:
        return f"it has the sums of {len(collection.seats)} owners, up to round {len(collection.sums)}"
    missing = set(collection.seats) - set(collection.uploaded(party.store))
    if not missing:
        return "all uploads are in, and not yet decrypted"
    return f"round {collection.request.round} lacks {_names(party, collection, missing)}"


def _no_model(party: Party, collection: Collection | None) -> BlindjoinError:
    trainer, progress = party.memory(Trainer), "no owner has uploaded"
    hint = f"a model takes all owners or, after aggregate.deadline_s, at least {MIN_OWNERS}."
    if collection:
        progress = _progress(party, collection)
        if outcome := trainer.outcome(party, collection):
            progress, hint = f"{_needs_more(outcome)}: {progress}", "an owner stays for as many as it takes."
    return trainer.error or BlindjoinError(f"there is no model yet: {progress}", hint)


def _model_for(session: Session) -> str:
    """The current job's or, for an owner that has not uploaded to that, the one before if it was in it."""
    party = session.party
    if collection := Collection.load(party.store):
        seat = _seat(session, collection)
        if model := party.memory(Trainer).model(party, collection):
            return json.dumps(model.document("json"))
        entered = collection.frozen or collection.has(party.store, seat)
        last = LastModel.load(party.store)
        if last and collection.owners[seat] in (last.owners or collection.owners):
            stored = json.loads(last.json_text)
            # What the first release made of this job stays, with its caution, until the owners run again.
            if not entered or (stored["format"] == 1 and stored["job"] == collection.id):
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
    if not (collection and trainer.model(party, collection)):
        raise await party.workers.run(_no_model, party, collection)


def _check(party: Party) -> list[str]:
    test = party.config.section(CloudSettings).test
    if test is None:
        return ["no test table"]
    from protocols.aggregate.pooled.metrics import check

    return check(test)


def _status(party: Party) -> list[str]:
    if (collection := Collection.load(party.store)) is None:
        return []
    lines = [f"aggregate job {collection.id}: {_progress(party, collection)}"]
    if collection.sums and collection.is_open:
        settings = party.config.section(CloudSettings)
        with contextlib.suppress(BlindjoinError):  # The service's log has that.
            decided = decide(collection.job, collection.history(), len(collection.seats), settings)
            lines += ["there is a model"] * bool(decided.model) + [_needs_more(decided)] * bool(
                decided.request
            )
    return lines


PART = Part(
    answers=[Answer(UPLOAD, upload), Answer(FETCH, fetch)],
    serve=_serve,
    settle=_settle,
    check=_check,
    status=_status,
)
