"""The cloud's work beside its sessions: freezing the set, decrypting each round, and training."""

import asyncio
import json
import time
from collections import Counter
from typing import Any

from protocols.aggregate import encrypted_sums, steps
from protocols.aggregate.model import Model
from protocols.aggregate.pooled.collection import Collection, LastModel
from protocols.aggregate.pooled.outcome import Outcome, decide, first_family
from protocols.aggregate.results import write_results
from protocols.aggregate.settings import AUTHORITY, MIN_OWNERS, OWNER, CloudSettings
from protocols.aggregate.steps import KEY, STEP
from protocols.aggregate.sums import Layout
from protocols.aggregate.waiting import TICK_S, pause
from protocols.blocks.paillier_keys import accept_key, rejecting_bad_ciphertexts
from protocols.crypto.paillier import KEY_BITS
from protocols.tables.summary import count
from runtime import logs
from runtime.errors import AbortedError, BlindjoinError, explain
from runtime.party import Party
from runtime.session import open_session
from runtime.store.files import write_json

_RETRY_S = 30.0


class Trainer:
    """Takes the job as far as the uploads allow. All its state follows from the store."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held while the record or the uploads change, so that no upload slips past a freeze."""
        self.wanted = asyncio.Event()
        self.news = asyncio.Event()
        """Set, and replaced, after each pass."""
        self.online = Counter[int]()
        """Open sessions, for each seat that has had one."""
        self.max_rounds: dict[int, int] = {}
        """What each seat offered last."""
        self.error: BlindjoinError | None = None
        self.collection: Collection | None = None
        self.arrived: set[int] = set()
        """The record and its uploads as last seen, so that a hundred waiting sessions need not read them."""
        self._decided: tuple[object, Outcome] | None = None
        self._reported: Model | None = None

    def outcome(self, party: Party, collection: Collection) -> Outcome | None:
        """None until it has been worked out for these sums, under today's settings."""
        basis, outcome = self._decided or (None, None)
        return outcome if basis == _basis(party, collection) else None

    def model(self, party: Party, collection: Collection) -> Model | None:
        outcome = self.outcome(party, collection)
        return outcome.model if outcome else None

    async def _look(self, party: Party) -> Collection | None:
        collection = await party.workers.run(Collection.load, party.store)
        arrived = await party.workers.run(collection.arrived, party.store) if collection else set()
        self.collection, self.arrived = collection, arrived
        return collection

    async def adopt(self, party: Party, job: str) -> None:
        """Make the authority's job the current one, on its first upload."""
        async with self.lock:
            current = await self._look(party)
            if current is None or current.id != job:
                async with open_session(party, KEY) as session:
                    await session.send(AUTHORITY, steps.JobId(job=job))
                    seating = await session.receive(AUTHORITY, steps.Seating)
                    accept_key(seating.job.modulus, KEY_BITS, AUTHORITY)
                settings = party.config.section(CloudSettings)
                await party.workers.run(Collection.begin, party.store, seating, settings)
                await self._look(party)
                self.error, self.online, self.max_rounds = None, +self.online, {}

    async def serve(self, party: Party) -> None:
        while True:
            if not party.config.peers_in(OWNER):
                await self.wanted.wait()
            self.wanted.clear()
            try:
                await self.advance(party)
            except BlindjoinError as error:
                party.log.error("aggregate cannot go on", **logs.describe(error))
            await pause(self.wanted, _RETRY_S if self.error else TICK_S)

    async def catch_up(self) -> None:
        """Wait for a whole pass that starts after now."""
        async with self.lock:
            news = self.news
            self.wanted.set()
        await news.wait()

    async def advance(self, party: Party, nobody_else_comes: bool = False) -> None:
        """Do all that the uploads allow."""
        async with self.lock:
            try:
                while await self._next_step(party, nobody_else_comes):
                    pass
                self.error = None
            except Exception as raised:
                self.error = explain(raised)
                raise self.error from self.error.__cause__
            finally:
                self.news.set()
                self.news = asyncio.Event()

    async def _next_step(self, party: Party, nobody_else_comes: bool) -> bool:
        if (collection := await self._look(party)) is None:
            return False
        if collection.sums and self.outcome(party, collection) is None:
            await self._decide(party, collection)
            return True
        if collection.is_open and await self._go_on(party, collection, nobody_else_comes):
            return True
        if (model := self.model(party, collection)) and model is not self._reported:
            with party.step(STEP) as record:  # Last, so that a fault in the test table holds nothing back.
                record.note(**await party.workers.run(_report, party, model))
            self._reported = model
        return False

    async def _go_on(self, party: Party, collection: Collection, nobody_else_comes: bool) -> bool:
        run, settings = party.workers.run, party.config.section(CloudSettings)
        family = first_family(collection.job, settings)
        if not collection.sums and not self.arrived and family != collection.request.family:
            await run(
                collection.asking(steps.Request(round=1, family=family, weights=[]), []).save, party.store
            )
            return True

        overdue = nobody_else_comes or time.time() >= collection.started + settings.deadline_s
        least = MIN_OWNERS if overdue and not collection.frozen else len(collection.seats)
        if len(self.arrived) < least:
            return False
        if len(seats := await run(collection.uploaded, party.store)) >= least:
            with party.step(STEP):
                keyed = collection if collection.secret_sum else await _get_key(party, collection, seats)
                await _decrypt(party, keyed)
        return True

    async def _decide(self, party: Party, collection: Collection) -> None:
        run, settings = party.workers.run, party.config.section(CloudSettings)
        with party.step(STEP):
            history = await run(collection.history)
            decided = await run(decide, collection.job, history, len(collection.seats), settings)
            if decided.model:
                await run(_publish, party, decided.model, collection.owners)
            if request := decided.request:
                if collection.is_open and request.family != collection.request.family:
                    # Some owner may have encrypted for it, so its number cannot be used again.
                    await _change(party, collection, sums=[*collection.sums, b""])
                    return
                if not collection.is_open:
                    await run(collection.asking(request, decided.point).save, party.store)
                    party.log.info("another round", round=request.round, why=decided.why)
        await self._look(party)
        self._decided = _basis(party, collection), decided


def _basis(party: Party, collection: Collection) -> object:
    return collection.id, len(collection.sums), party.config.section(CloudSettings)


async def _change(party: Party, collection: Collection, **changes: Any) -> Collection:
    changed = collection.model_copy(update=changes)
    await party.workers.run(changed.save, party.store)
    return changed


async def _get_key(party: Party, collection: Collection, seats: list[int]) -> Collection:
    # On disk first: if the answer is lost, the authority gives the key again only for the same set.
    collection = await _change(party, collection, frozen=seats)
    try:
        async with open_session(party, KEY) as session:
            await session.send(AUTHORITY, steps.FrozenSet(job=collection.id, seats=seats))
            key = await session.receive(AUTHORITY, steps.CloudKey)
    except AbortedError as error:
        if error.refused:  # This set has no key, so more owners may still make one that gets it.
            await _change(party, collection, frozen=None)
        raise
    return await _change(party, collection, secret_sum=key.secret_sum)


async def _decrypt(party: Party, collection: Collection) -> None:
    job, uploads = collection.job, await party.workers.run(collection.uploads, party.store)
    with rejecting_bad_ciphertexts(f"an {OWNER}"):
        sums = await encrypted_sums.decrypt(
            party, job, collection.secret_sum or b"", collection.request.round, uploads
        )
    entries = Layout.of(job, collection.request).entries
    await _change(party, collection, sums=[*collection.sums, sums[:entries].tobytes()])


def _publish(party: Party, model: Model, owners: list[str]) -> None:
    (party.config.output / "metrics.json").unlink(missing_ok=True)
    LastModel(json_text=json.dumps(model.document("json")), owners=owners).save(party.store)
    write_results(model, party.config.output)


def _report(party: Party, model: Model) -> dict[str, Any]:
    test, result = party.config.section(CloudSettings).test, f"{model.kind} model from {model.owners} owners"
    result += f", in {count(model.rounds, 'round')}"
    notes: dict[str, Any] = {"job": model.job, "owners": model.owners, "model": model.kind}
    if model.why_rounds:
        notes["why_rounds"] = model.why_rounds
    if model.cautions:
        notes["notice"] = " ".join(model.cautions)
    if test:
        from protocols.aggregate.pooled.metrics import measure  # Loads polars, which most clouds never need.

        notes["metrics"] = metrics = measure(model, test, party.log)
        write_json(party.config.output / "metrics.json", metrics)
        result += "".join(f", test {name} {metrics[name]:.4f}" for name in ("auc", "r2") if name in metrics)
    return {**notes, "result": result}
