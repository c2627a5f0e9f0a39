"""A party that listens: it accepts links, gathers them into sessions and plays its side of each."""

import asyncio
import contextlib
import socket
from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from typing import Self, cast

from aiohttp import web

from runtime import logs
from runtime.compute.workers import Caller, caller
from runtime.config.schema import Config
from runtime.errors import (
    OWN_FAULTS,
    AbortedError,
    BlindjoinError,
    InputError,
    LinkError,
    RefusedError,
    explain,
)
from runtime.net import handshake, listener
from runtime.net.exchange import Exchange
from runtime.net.handshake import Hello
from runtime.net.identity import Trust
from runtime.net.link import CLOSE_S, SOCKET_MESSAGE_LIMIT, Abort, Link
from runtime.part import Answer, Hook, Part
from runtime.party import Party
from runtime.policy import Account, Reserves
from runtime.protocol.steps import MAX_SEATS, seats_of
from runtime.report import StepRecord
from runtime.service import audit
from runtime.service.admission import admit
from runtime.service.publisher import Publisher
from runtime.session import exchange_for, hello_of, take_part
from runtime.tasks import cancel


@dataclass(frozen=True)
class _Running:
    hello: Hello
    dialer: str
    urgent: bool
    exchange: Exchange
    task: asyncio.Task[None]


async def _handlers(exits: contextlib.AsyncExitStack, application: web.Application) -> web.Server:
    runner = web.AppRunner(
        application, access_log=None, shutdown_timeout=CLOSE_S, keepalive_timeout=handshake.HELLO_S
    )
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    return cast(web.Server, runner.server)


async def _hello_on(link: Link) -> Hello:
    try:
        async with asyncio.timeout(handshake.HELLO_S):
            return await handshake.receive_hello(link)
    except TimeoutError:
        raise LinkError(f"{link.peer} sent no hello") from None


class Service:
    def __init__(self, party: Party, parts: Mapping[str, Part], bound: socket.socket | None = None) -> None:
        self.party = party
        self.parts = parts
        self.publisher = Publisher(party, parts)
        self._answers = {
            answer.protocol.name: (job, answer) for job, part in self.parts.items() for answer in part.answers
        }
        self._bound = bound
        self._sessions: dict[tuple[str, str], _Running] = {}
        self._releasing: set[asyncio.Task[None]] = set()
        self._context = party.trust.listening()
        self._stopping = False
        self._exits = contextlib.AsyncExitStack()
        party.observers.append(self._audit)

    async def __aenter__(self) -> Self:
        config = self.party.config
        application = web.Application()
        application.router.add_get(handshake.PATH, self._accept)
        async with contextlib.AsyncExitStack() as exits:
            bound = exits.enter_context(self._bound or listener.bind(config.listen or ""))
            accepting = listener.accept_forever(
                bound, await _handlers(exits, application), lambda: self._context
            )
            exits.push_async_callback(cancel, asyncio.create_task(accepting))
            if config.monitor:
                from runtime.service.monitor import monitoring

                monitor = monitoring(
                    self.party, self._sessions.__len__, lambda: not self._stopping and self.publisher.ready
                )
                handlers = await _handlers(exits, monitor)
                server = await asyncio.get_running_loop().create_server(
                    handlers, sock=listener.bind(config.monitor)
                )
                exits.callback(server.close)
            exits.push_async_callback(self.publisher.close)
            for job, part in self.parts.items():
                if part.serve:
                    exits.push_async_callback(cancel, asyncio.create_task(self._serve(job, part.serve)))
            self._exits = exits.pop_all()
        self.party.log.info("listening", address=config.listen, fingerprint=self.party.trust.own.fingerprint)
        return self

    async def __aexit__(self, *_details: object) -> None:
        self._stopping = True
        for running in self._sessions.values():
            running.exchange.draining = True
        if tasks := [running.task for running in self._sessions.values()]:
            await asyncio.wait(tasks, timeout=self.party.config.limits.drain_s)
            await cancel(*tasks)
        await cancel(*self._releasing)
        await self._exits.aclose()

    async def _serve(self, job: str, serve: Hook) -> None:
        try:
            await serve(self.party)
        except Exception as error:
            self.party.log.error("background work failed", job=job, **logs.describe(explain(error)))

    def reload(self, config: Config) -> None:
        """Take up the config as it now stands, and end the sessions that it would not admit."""
        party = self.party
        for key in ("name", "role", "listen", "monitor", "store", "workers"):
            if getattr(config, key) != getattr(party.config, key):
                raise InputError(f'{config.path}: a change of "{key}" needs a restart')
        trust = Trust(config)
        self._context = trust.listening()
        party.config, party.trust = config, trust
        for running in self._sessions.values():
            try:
                self._admit(running.dialer, running.hello)
            except RefusedError as error:
                running.exchange.fail(error)

    def _admit(self, fingerprint: str, hello: Hello) -> tuple[str, Answer]:
        name = self.party.trust.names.get(fingerprint)
        if name is None:
            raise RefusedError("this certificate is no longer pinned")
        return admit(self.party, self._answers, name, hello)

    def _audit(self, record: StepRecord) -> None:
        try:
            audit.append(self.party.store.root, record)
        except OSError as error:
            self.party.log.error("the audit log cannot be written", **logs.describe(explain(error)))

    async def _accept(self, request: web.Request) -> web.StreamResponse:
        party, transport = self.party, request.transport
        name = party.trust.name_of(request.get_extra_info("ssl_object"))
        if name is None or transport is None:
            raise web.HTTPForbidden
        fingerprint = party.trust.peers[name].fingerprint
        websocket = web.WebSocketResponse(compress=False, max_msg_size=SOCKET_MESSAGE_LIMIT, timeout=CLOSE_S)
        try:
            await websocket.prepare(request)
        except ConnectionError:  # The dialer has left already, which aiohttp would log as a crash.
            raise web.HTTPBadRequest from None
        link = Link(websocket, name, transport.abort)
        seat = party.config.role
        try:
            hello = await _hello_on(link)
            if (named := hello.seat_of(party.trust.own.fingerprint)) in seats_of(seat, MAX_SEATS):
                seat = named
            exchange = await self._welcome(link, fingerprint, hello)
        except BlindjoinError as error:
            with contextlib.suppress(BlindjoinError), party.step("handshake", leads=False) as record:
                record.peers["dialler"] = name
                raise
            await link.close(Abort.of(error, seat))
        else:
            await (exchange.closed.wait() if exchange else link.close())
        return websocket

    async def _welcome(self, link: Link, fingerprint: str, hello: Hello) -> Exchange | None:
        job, answer = self._admit(fingerprint, hello)
        reply = hello_of(self.party, answer.protocol, hello.session, hello.members, hello.probe, link.peer)
        reply = reply.model_copy(update={"greeting": answer.greeting(self.party)})
        exchange = None if hello.probe else self._session_for(hello, fingerprint, job, answer)
        if exchange:
            exchange.attach(hello.role, link)
        # This write comes before any of the session's own, as nothing above has yielded.
        await handshake.send_hello(link, reply)
        return exchange

    def _session_for(self, hello: Hello, fingerprint: str, job: str, answer: Answer) -> Exchange:
        # The opener's certificate is part of the key, so that no client can reach another's session.
        key = hello.members[answer.protocol.roles[0]], hello.session
        if running := self._sessions.get(key):
            same = (running.hello.protocol, running.hello.members) == (hello.protocol, hello.members)
            if not same or not running.exchange.awaits(hello.role):
                raise RefusedError("that session id is in use")
            return running.exchange
        limits = self.party.config.limits
        if self._stopping:
            raise LinkError("it is shutting down")
        # Counted apart, so that a full queue of batch work keeps no score out.
        openers = [opener for (opener, _), own in self._sessions.items() if own.urgent == answer.urgent]
        if len(openers) >= limits.sessions:
            raise BlindjoinError(
                f"it holds its limit of {limits.sessions} sessions (limits.sessions); try again later"
            )
        if openers.count(key[0]) >= limits.sessions_per_peer:
            raise BlindjoinError(
                f"it holds its limit of {limits.sessions_per_peer} sessions for this peer "
                "(limits.sessions_per_peer); try again later"
            )
        exchange = exchange_for(self.party, answer.protocol, hello.members)
        exchange.on_stale = lambda: self.publisher.repair(job)
        context, own = Context(), Caller(answer.urgent)
        context.run(caller.set, own)
        task = asyncio.create_task(self._play(hello, job, answer, exchange), context=context)

        def ended(_task: asyncio.Task[None]) -> None:
            del self._sessions[key]
            self._releasing.add(releasing := asyncio.create_task(self._release(exchange, own)))
            releasing.add_done_callback(self._releasing.discard)

        task.add_done_callback(ended)
        self._sessions[key] = _Running(hello, fingerprint, answer.urgent, exchange, task)
        return exchange

    async def _release(self, exchange: Exchange, own: Caller) -> None:
        await own.finished()
        self.party.capacity.release(exchange)

    async def _play(self, hello: Hello, job: str, answer: Answer, exchange: Exchange) -> None:
        party = self.party
        try:
            with party.step(answer.protocol.step, leads=False) as record:
                record.note(protocol=hello.protocol, session=hello.session)
                opener = party.trust.names.get(hello.members[answer.protocol.roles[0]], "")
                reserve = party.memory(Reserves).of(party.store.ledger, party.workers, opener, job)
                account = Account(party.store.ledger, opener, job, reserve) if answer.needs_grant else None
                async with take_part(
                    party, exchange, hello.session, hello.members, record, account
                ) as session:
                    await self.publisher.ready_for(job, answer.urgent and len(hello.members) == 2)
                    try:
                        await answer.play(session)
                    except BaseException as raised:
                        stopped = (
                            self._stopping and exchange.error is None and not isinstance(raised, Exception)
                        )
                        # Before the opener hears of it, and tries again.
                        if account and (stopped or isinstance(raised, (OSError, *OWN_FAULTS))):
                            await asyncio.wait([party.workers.start(account.refund)])
                        raise
                    finally:
                        await reserve.close()
        except Exception as raised:
            error = explain(raised)
            if error.stale and not isinstance(error, AbortedError):
                self.publisher.repair(job)
            if "at" in (fields := logs.describe(error)):
                party.log.error("session failed", **fields)
