"""The actor: one party's config, store and workers, and the sessions that it takes part in."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from runtime import logs, policy
from runtime.config import Config
from runtime.dialling import Dialler
from runtime.errors import DamagedError, LinkError, explain
from runtime.exchange import Exchange
from runtime.handshake import WIRE_VERSION, Hello
from runtime.identity import Trust
from runtime.job import Catalog
from runtime.publishing import Publisher
from runtime.report import StepRecord
from runtime.session import Session
from runtime.steps import Protocol
from runtime.store import Store, new_token
from runtime.tasks import together
from runtime.workers import Workers

T = TypeVar("T")
_GRACE_S = 5.0
_running_step = ContextVar[StepRecord | None]("running step", default=None)


class Party:
    def __init__(self, config: Config, catalog: Catalog, log: logs.Log) -> None:
        self.config = config
        self.catalog = catalog
        self.log = log.bind(party=config.name)
        self.trust = Trust(config)
        self.workers = Workers(config.workers)
        self.store = Store(config.store, self.log)
        self.publisher = Publisher(self)
        self.dialler = Dialler(self.log)
        self.observers: list[Callable[[StepRecord], None]] = []
        self.given_table: Any = None
        """What a Python caller passed in place of the config's table."""
        self._memory: dict[type[Any], Any] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_details: object) -> None:
        await self.publisher.close()
        await self.dialler.close()
        self.workers.close()
        self.store.close()

    def memory(self, kind: type[T]) -> T:
        """This party's one instance of `kind`: the place for a job's caches and locks."""
        if kind not in self._memory:
            self._memory[kind] = kind()
        instance: T = self._memory[kind]
        return instance

    def progress(self, task: str, total: int) -> contextlib.AbstractContextManager[Callable[[int], None]]:
        return logs.progress(self.log, task, total)

    async def charge(self, client: str, job: str, *, sessions: int = 0, ids: int = 0) -> None:
        """Count against a client's quota, durably, or refuse."""
        self.config.limits.require_within("batch_ids", ids)
        await self.workers.run(policy.charge, self.config, self.store.ledger, client, job, sessions, ids)

    @contextlib.contextmanager
    def step(self, name: str, leads: bool = True) -> Iterator[StepRecord]:
        """Measure a step, from reading its input to storing its result. Sessions inside count towards it."""
        record = StepRecord(name, leads, time.time(), self.workers.cpu_s)
        token = _running_step.set(record)
        try:
            yield record
        except BaseException as raised:
            error = explain(raised)
            record.error = error.message
            if isinstance(error, DamagedError):
                self.store.set_aside(error)
            raise
        finally:
            _running_step.reset(token)
            record.ended, record.cpu_ended = time.time(), self.workers.cpu_s
            for observer in self.observers:
                observer(record)

    def hello(self, protocol: Protocol, session: str, members: dict[str, str], probe: bool = False) -> Hello:
        return Hello(
            wire=WIRE_VERSION,
            protocol=protocol.name,
            session=session,
            role=self.config.role,
            members=members,
            terms=dict(protocol.terms(self.config)),
            probe=probe,
        )

    def members(self, protocol: Protocol) -> dict[str, str]:
        """The fingerprints of the parties with which this one would open a session."""
        others = {
            role: self.trust.peers[self.config.only_peer(role)].fingerprint for role in protocol.roles[1:]
        }
        return {self.config.role: self.trust.own.fingerprint, **others}

    def exchange(self, protocol: Protocol) -> Exchange:
        return Exchange(protocol, self.config.role, self.config.limits, self.workers.activity)

    @contextlib.asynccontextmanager
    async def open(self, protocol: Protocol) -> AsyncIterator[Session]:
        """Open a session as its first role. The block ends well only if every party did its part."""
        with contextlib.ExitStack() as stack:
            record = _running_step.get() or stack.enter_context(self.step(protocol.step))
            async with self.take_part(
                self.exchange(protocol), new_token(), self.members(protocol), record
            ) as session:
                yield session

    @contextlib.asynccontextmanager
    async def take_part(
        self, exchange: Exchange, session: str, members: dict[str, str], record: StepRecord
    ) -> AsyncIterator[Session]:
        protocol, config, trust = exchange.protocol, self.config, self.trust
        try:
            async with exchange:
                peers = {role: trust.names[members[role]] for role in protocol.partners(config.role)}
                record.peers.update(peers)
                hello = self.hello(protocol, session, members)

                async def dial(role: str) -> None:
                    exchange.attach(
                        role, await self.dialler.dial(config, trust, peers[role], hello, exchange)
                    )

                await together(*(dial(role) for role in peers if protocol.dials(config.role, role)))
                try:
                    # A little longer than a dialler tries, since its error is the one that names the address.
                    async with asyncio.timeout(config.limits.connect_s + _GRACE_S):
                        await exchange.all_linked.wait()
                except TimeoutError:
                    absent = min(peers.keys() - exchange.links.keys())
                    raise LinkError(f"the {absent} did not join the session") from None
                yield Session(self, session, peers, record, exchange)
                await exchange.finish()
        finally:
            record.bytes += sum(link.bytes_sent for link in exchange.links.values())
            record.rounds += exchange.rounds
            if exchange.aborted_by:
                record.note(aborted_by=exchange.aborted_by)
