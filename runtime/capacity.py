"""A service's memory and disk, and the queue in which batch sessions wait for their part of them."""

import asyncio
import contextlib
import gc
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from runtime.compute import usage
from runtime.compute.workers import Workers
from runtime.config.schema import Limits
from runtime.errors import BlindjoinError, RefusedError
from runtime.net.exchange import TICK_S, Exchange
from runtime.store.store import Store

MB = 10**6
SESSION_BYTES = 32 * MB
"""What any batch session needs beside its arrays: its links' windows, and the blocks on their way."""
_OWN_BYTES = 256 * MB  # The interpreter, its libraries and its worker processes.
_LARGE_BYTES = 256 * MB


def _megabytes(size: float) -> str:
    return f"{size / MB:,.0f} MB" if size >= 10 * MB else f"{size / MB:.2g} MB"


@dataclass(eq=False)
class _Claim:
    peer: str
    memory: int
    exchange: Exchange
    stored: int = 0
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class Capacity:
    """Sessions start in the order of their coming. One that a peer's own sessions hold up is passed over."""

    def __init__(self, limits: Callable[[], Limits], store: Store, workers: Workers) -> None:
        self._limits, self._store, self._workers = limits, store, workers
        self._running: dict[Exchange, _Claim] = {}
        self._waiting: list[_Claim] = []
        self._held = 0

    @cached_property
    def _default_memory(self) -> int:
        """The rest is for publishing, for scoring and lookups, and for what queued sessions have sent."""
        whole = usage.memory_bytes()
        return max(whole * 3 // 4 - _OWN_BYTES, whole // 4)

    @property
    def memory(self) -> int:
        """For all batch sessions together."""
        given = self._limits().memory_mb
        return given * MB if given else self._default_memory

    @property
    def reserved(self) -> int:
        return min(self._held, self.memory // 2) + sum(claim.memory for claim in self._running.values())

    @property
    def queued(self) -> int:
        return len(self._waiting)

    async def admit(self, exchange: Exchange, peer: str, memory: int, stored: int) -> None:
        """Return once the session may take so many bytes, which it then has until `release`. Or refuse."""
        claim = _Claim(peer, memory, exchange)
        self._waiting.append(claim)
        try:
            await self._wait(claim)
        finally:
            exchange.queued = False
            if claim in self._waiting:
                self._waiting.remove(claim)
                self._start_next()
        if stored:
            await self._claim_disk(claim, stored)

    @contextlib.contextmanager
    def holding(self, memory: int) -> Iterator[None]:
        """For work that never queues, such as publishing. New sessions leave it that, up to half of all."""
        self._held += memory
        try:
            yield
        finally:
            self._held -= memory
            self._start_next()

    async def require_room_for_tables(self, provider: str, size: int) -> None:
        kept = await self._workers.run(self._store.bytes_of, provider)
        self._require_stored("tables_mb", kept, size, "a lower retention.versions at the provider frees some")

    def _require_stored(self, key: str, spent: int, size: int, way_out: str) -> None:
        if spent + size > (limit := getattr(self._limits(), key) * MB):
            raise RefusedError(
                f"it stores {_megabytes(limit)} at most for this peer: {_megabytes(spent)} are spent, and "
                f"this session could add {_megabytes(size)}. limits.{key} raises it, and {way_out}"
            )

    def release(self, exchange: Exchange) -> None:
        if claim := self._running.pop(exchange, None):
            if claim.memory >= _LARGE_BYTES:
                gc.collect()  # Arrays that a cycle or a traceback holds would be there for the next session.
            self._start_next()

    async def _wait(self, claim: _Claim) -> None:
        """It looks again at each tick, since a new config may have changed the limits."""
        admitted = asyncio.create_task(claim.admitted.wait())
        try:
            for _ in range(round(self._limits().queue_s / TICK_S) + 1):
                if claim.memory > self.memory:
                    raise RefusedError(
                        f"this session needs about {_megabytes(claim.memory)} of memory, and it has "
                        f"{_megabytes(self.memory)} for all sessions. Bring fewer rows or columns; "
                        "limits.memory_mb raises it, if its host has the memory"
                    )
                self._start_next()
                if claim.admitted.is_set():
                    return
                self._require_place(claim)
                claim.exchange.queued = True
                if (await asyncio.wait([admitted], timeout=TICK_S))[0]:
                    return
        finally:
            admitted.cancel()
        raise self._busy(f"this one has waited for {self._limits().queue_s:g} s (limits.queue_s)")

    def _require_place(self, claim: _Claim) -> None:
        """Peers send up to a window while they wait. Whoever has sent the most loses its last session."""
        if claim.exchange.draining:
            raise BlindjoinError("it is shutting down")
        if sum(own.exchange.unread for own in self._waiting) > self.memory // 8:
            unread = dict.fromkeys((own.peer for own in self._waiting), 0)
            for own in self._waiting:
                unread[own.peer] += own.exchange.unread
            greediest = max(unread, key=unread.__getitem__)
            if claim is [own for own in self._waiting if own.peer == greediest][-1]:
                raise self._busy("its queue is full")

    def _busy(self, cause: str) -> BlindjoinError:
        return BlindjoinError(
            f"{len(self._running)} of its {self._limits().running} places for batch work (limits.running) "
            f"and {_megabytes(self.reserved)} of its {_megabytes(self.memory)} of memory (limits.memory_mb) "
            f"are taken, and {cause}; try again later"
        )

    def _start_next(self) -> None:
        """A peer's sessions get half of the places and half of the memory, but a lone one may take it all."""
        places, memory = self._limits().running, self.memory
        for claim in list(self._waiting):
            own = [other.memory for other in self._running.values() if other.peer == claim.peer]
            if own and (len(own) >= places // 2 or sum(own) + claim.memory > memory // 2):
                continue
            if len(self._running) >= places or self.reserved + claim.memory > memory:
                return
            self._waiting.remove(claim)
            self._running[claim.exchange] = claim
            claim.admitted.set()

    async def _claim_disk(self, claim: _Claim, size: int) -> None:
        store = self._store
        # One that ends during the count may have stored its result where the count had been already.
        others = {other for other in self._running.values() if not other.exchange.finished}
        kept, disk = await self._workers.run(
            lambda: (store.bytes_of(claim.peer), shutil.disk_usage(store.root))
        )
        others |= {other for other in self._running.values() if not other.exchange.finished}
        spent = kept + sum(other.stored for other in others if other.peer == claim.peer)
        self._require_stored("stored_mb", spent, size, "its operator can remove old joins and models")
        if size > (free := disk.free - sum(other.stored for other in others)) // 2:
            raise BlindjoinError(
                f"this session could store {_megabytes(size)}, which is over half of the "
                f"{_megabytes(max(free, 0))} that are free on its disk"
            )
        claim.stored = size
