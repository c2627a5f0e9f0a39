"""The cloud's work beside its sessions: freezing the set, decrypting each round, and training."""

import asyncio
import json
import time
from collections import Counter
from typing import Any

from protocols.aggregate import encrypted_sums, steps
from protocols.aggregate.collection import Collection, LastModel
from protocols.aggregate.design import Design
from protocols.aggregate.model import Model
from protocols.aggregate.settings import AUTHORITY, MIN_OWNERS, OWNER, CloudSettings
from protocols.aggregate.steps import KEY, STEP
from protocols.aggregate.waiting import TICK_S, pause
from protocols.blocks.paillier_keys import accept_key, rejecting_bad_ciphertexts
from protocols.crypto.paillier import KEY_BITS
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
        self.error: BlindjoinError | None = None
        self._trained: tuple[CloudSettings, Model] | None = None
        self._untested = False

    def model(self, party: Party, job: str) -> Model | None:
        settings, model = self._trained or (None, None)
        return (
            model if model and model.job == job and settings == party.config.section(CloudSettings) else None
        )

    async def adopt(self, party: Party, job: str) -> None:
        """Make the authority's job the current one, on its first upload."""
        async with self.lock:
            current = await party.workers.run(Collection.load, party.store)
            if current is None or current.id != job:
                async with open_session(party, KEY) as session:
                    await session.send(AUTHORITY, steps.JobId(job=job))
                    seating = await session.receive(AUTHORITY, steps.Seating)
                    accept_key(seating.job.modulus, KEY_BITS, AUTHORITY)
                await party.workers.run(Collection.begin, party.store, seating)
                self.error, self.online = None, +self.online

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
        run, settings = party.workers.run, party.config.section(CloudSettings)
        collection = await run(Collection.load, party.store)
        if collection is None or (self.model(party, collection.id) and not self._untested):
            return False
        if collection.is_open and collection.request.round <= collection.rounds_wanted(settings):
            seats = await run(collection.uploaded, party.store)
            overdue = nobody_else_comes or time.time() >= collection.started + settings.deadline_s
            if seats != collection.seats and (collection.frozen or len(seats) < MIN_OWNERS or not overdue):
                return False
            with party.step(STEP):
                await _decrypt(
                    party, collection if collection.secret_sum else await _get_key(party, collection, seats)
                )
            return True

        with party.step(STEP) as record:
            outcome = await run(collection.outcome, settings)
            if isinstance(outcome, Model):
                await run(_publish, party, outcome)
                self._trained = settings, outcome  # A fault in the test table does not hold the model back.
                self._untested = True
                record.note(**await run(_report, party, outcome))
                self._untested = False
            else:
                point, request = outcome
                await _change(party, collection, points=[*collection.points, point], request=request)
        return True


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
    await _change(party, collection, sums=[*collection.sums, sums[: Design(job.table).entries].tobytes()])


def _publish(party: Party, model: Model) -> None:
    (party.config.output / "metrics.json").unlink(missing_ok=True)
    LastModel(json_text=json.dumps(model.document("json"))).save(party.store)
    model.write(party.config.output)


def _report(party: Party, model: Model) -> dict[str, Any]:
    test, result = party.config.section(CloudSettings).test, f"{model.kind} model from {model.owners} owners"
    if model.rounds > 1:
        result += f", {'converged' if model.converged else 'not yet converged'} in {model.rounds} rounds"
    notes: dict[str, Any] = {"job": model.job, "owners": model.owners, "model": model.kind}
    if test:
        from protocols.aggregate.metrics import measure  # Loads polars, which most clouds never need.

        notes["metrics"] = metrics = measure(model, test, party.log)
        write_json(party.config.output / "metrics.json", metrics)
        result += "".join(f", test {name} {metrics[name]:.4f}" for name in ("auc", "r2") if name in metrics)
    return {**notes, "result": result}
