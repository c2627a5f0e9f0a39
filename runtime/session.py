"""What a role's code sees of a session: typed sends and receives, checked by the state machine."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from runtime.capacity import MB, SESSION_BYTES
from runtime.errors import AbortedError, InputError, LinkError, ProtocolError
from runtime.net.exchange import Exchange
from runtime.net.handshake import WIRE_VERSION, Hello
from runtime.party import Party, running_step
from runtime.policy import Account
from runtime.protocol import messages
from runtime.protocol.machine import END
from runtime.protocol.messages import M, Message
from runtime.protocol.steps import MAX_SEATS, Protocol, role_of, seated_as, seats_of
from runtime.report import StepRecord
from runtime.store.store import new_token
from runtime.tasks import as_async, together

CHUNK_BYTES = 1 << 20
_GRACE_S = 5.0
N = TypeVar("N", bound=Message)
S = TypeVar("S", bound=np.generic)


@dataclass(frozen=True)
class Session:
    party: Party
    id: str
    """Chosen by the party that opened the session: a label, and no source of randomness."""
    peers: dict[str, str]
    """For each seat that this party talks to or shares a role with, its name in this party's config."""
    record: StepRecord
    exchange: Exchange
    account: Account | None = None
    """The opener's quota, if the session needs a grant."""

    @property
    def seat(self) -> str:
        return self.exchange.seat

    def seats(self, role: str) -> list[str]:
        return [seat for seat in self.exchange.protocol.roles if role_of(seat) == role]

    def with_(self, seat: str) -> "Channel":
        return Channel(self, seat)

    async def charge(self, ids: int = 0) -> None:
        """Count the session, once, and these ids against the opener's quota, durably. Or refuse."""
        self.party.config.limits.require_within("batch_ids", ids)
        if self.account and not self.account.draw(self.party.config, ids):
            await self.party.workers.run(self.account.charge, self.party.config, ids)

    async def reserve(self, memory: int, stored: int = 0) -> None:
        """Wait until this service has so many bytes of memory and of disk for the session. Or refuse.

        Every service of a batch session calls it once, before it charges. They are served one after another,
        so it must not depend on anything that another service sends only after its own call: only the
        services of a later role may wait for that.
        """
        opener = self.peers[self.exchange.protocol.roles[0]]
        async with self.exchange.in_turn():
            start, memory = time.monotonic(), memory + SESSION_BYTES
            await self.party.capacity.admit(self.exchange, opener, memory, stored)
        self.record.note(reserved_mb=memory // MB, queued_s=round(time.monotonic() - start, 2))

    def settle(self) -> None:
        """What was charged so far has been served, so no later fault refunds it."""
        if self.account:
            self.account.settle()

    async def send(self, seat: str, message: Message) -> None:
        await self.exchange.put(seat, type(message).__name__, self.exchange.next_round, message.__dict__)

    @overload
    async def receive(self, seat: str, kind: type[M], /) -> M: ...
    @overload
    async def receive(self, seat: str, kind: type[M], other: type[N], /) -> M | N: ...
    async def receive(self, seat: str, *kinds: type[Message]) -> Message:
        named = {kind.__name__: kind for kind in kinds}
        envelope = await self.exchange.take(seat, named.__contains__)
        return messages.validate(named[envelope.name], envelope.fields)

    async def next_request(self, seat: str, kind: type[M], last: type[Message]) -> M | None:
        """On a link that stays open: the next `kind`, or None after `last`.

        A service that is stopping ends the session here, when the link falls quiet or is asked again.
        """
        with self.exchange.resting():
            request = await self.receive(seat, kind, last)
        if not isinstance(request, kind):
            return None
        self.exchange.count_request()
        return request

    async def finish(self) -> None:
        """Return once every party has done its part. Runs by itself when a role's code returns."""
        await self.exchange.finish()


@dataclass(frozen=True)
class Channel:
    """A session as seen with one peer. Two-party blocks are written against this."""

    session: Session
    peer: str

    @property
    def party(self) -> Party:
        return self.session.party

    async def send(self, message: Message) -> None:
        await self.session.send(self.peer, message)

    async def receive(self, kind: type[M]) -> M:
        return await self.session.receive(self.peer, kind)

    async def send_stream(self, kind: type[M], stream: Iterable[M] | AsyncIterable[M]) -> None:
        """Waits whenever the peer is a window behind. A whole stream counts as one round."""
        exchange = self.session.exchange
        round_number = 0
        async for message in as_async(stream):
            round_number = round_number or exchange.next_round
            await exchange.put(self.peer, kind.__name__, round_number, message.__dict__)
        await exchange.put(self.peer, kind.__name__ + END, round_number or exchange.next_round, {})

    async def receive_stream(self, kind: type[M]) -> AsyncIterator[M]:
        names = {kind.__name__, kind.__name__ + END}
        while (
            envelope := await self.session.exchange.take(self.peer, names.__contains__)
        ).name == kind.__name__:
            yield messages.validate(kind, envelope.fields)

    async def send_blocks(
        self, kind: type[Message], blocks: Iterable[NDArray[Any]] | AsyncIterable[NDArray[Any]]
    ) -> None:
        """Stream the rows of `blocks`, in chunks, as a message type whose one field is an array."""
        [field] = kind.model_fields

        async def chunks() -> AsyncIterator[Message]:
            async for block in as_async(blocks):
                rows = max(1, CHUNK_BYTES // max(1, block.itemsize * math.prod(block.shape[1:])))
                for start in range(0, len(block), rows):
                    yield kind(**{field: block[start : start + rows]})

        await self.send_stream(kind, chunks())

    async def receive_blocks(
        self, kind: type[Message], shape: tuple[int, ...]
    ) -> AsyncIterator[NDArray[Any]]:
        """The chunks of a stream that must add up to exactly `shape`."""
        [field] = kind.model_fields
        misfit = ProtocolError(f"{kind.__name__} from {self.peer} does not add up to shape {shape}")
        left = shape[0]
        async for message in self.receive_stream(kind):
            block: NDArray[Any] = getattr(message, field)
            if block.shape[1:] != shape[1:] or not 0 < len(block) <= left:
                raise misfit
            left -= len(block)
            yield block
        if left:
            raise misfit

    async def send_array(self, kind: type[Message], array: NDArray[Any]) -> None:
        await self.send_blocks(kind, [array])

    async def receive_array(self, kind: type[Message], shape: tuple[int, ...], dtype: type[S]) -> NDArray[S]:
        """Memory grows with what has arrived, never with what was announced."""
        received = bytearray()
        async for block in self.receive_blocks(kind, shape):
            received += block.reshape(-1).view(np.uint8).data
        return np.frombuffer(received, dtype).reshape(shape)


def members_for(party: Party, protocol: Protocol, peers: Sequence[str] = ()) -> dict[str, str]:
    """For a session that this party opens: each seat, and the fingerprint of the party that takes it.

    `peers` take the seats of their roles, in this order. The config says who takes the others.
    """
    config, members = party.config, {party.config.role: party.trust.own.fingerprint}
    for role in protocol.roles[1:]:
        names = (
            [name for name in peers if config.peers[name].role == role]
            or (config.peers_in(role) if role in protocol.several else [])
            or [config.only_peer(role)]
        )
        if len(names) > MAX_SEATS:
            raise InputError(f'{config.path}: "peers" may hold at most {MAX_SEATS} of the role {role}')
        for seat, name in zip(seats_of(role, len(names)), names, strict=True):
            members[seat] = party.trust.peers[name].fingerprint
    return members


def _own_seat(party: Party, members: dict[str, str]) -> str:
    own = (seat for seat, fingerprint in members.items() if fingerprint == party.trust.own.fingerprint)
    return next(own, party.config.role)


def hello_of(
    party: Party, protocol: Protocol, session: str, members: dict[str, str], probe: bool = False, to: str = ""
) -> Hello:
    return Hello(
        wire=WIRE_VERSION,
        protocol=protocol.name,
        session=session,
        role=_own_seat(party, members),
        members=members,
        terms=dict(protocol.terms(party.config.towards(to))),
        greeting={},
        probe=probe,
    )


def exchange_for(party: Party, protocol: Protocol, members: dict[str, str]) -> Exchange:
    own = seated_as(protocol, members)
    if own is None:
        raise ProtocolError(f"the seats do not fit {protocol.name}")
    # All sessions that share two services ask them for room in the same order, so none can deadlock.
    services = sorted(own.roles[1:], key=lambda seat: (protocol.roles.index(role_of(seat)), members[seat]))
    return Exchange(own, _own_seat(party, members), party.config.limits, party.workers.activity, services)


@contextlib.asynccontextmanager
async def open_session(party: Party, protocol: Protocol, peers: Sequence[str] = ()) -> AsyncIterator[Session]:
    """Open a session as its first role. The block ends well only if every party did its part."""
    with contextlib.ExitStack() as stack:
        record = running_step.get() or stack.enter_context(party.step(protocol.step))
        members = members_for(party, protocol, peers)
        async with take_part(
            party, exchange_for(party, protocol, members), new_token(), members, record
        ) as session:
            yield session


@contextlib.asynccontextmanager
async def take_part(
    party: Party,
    exchange: Exchange,
    session: str,
    members: dict[str, str],
    record: StepRecord,
    account: Account | None = None,
) -> AsyncIterator[Session]:
    protocol, config, trust = exchange.protocol, party.config, party.trust
    peers: dict[str, str] = {}
    try:
        async with exchange:
            peers = {seat: trust.names[members[seat]] for seat in protocol.known_to(exchange.seat)}
            record.session = session
            exchange.on_queued = lambda seat: party.log.info("waiting in a peer's queue", peer=peers[seat])
            record.peers.update(peers)

            async def dial(seat: str) -> None:
                hello = hello_of(party, protocol, session, members, to=peers[seat])
                exchange.attach(seat, await party.dialer.dial(config, trust, peers[seat], hello, exchange))

            await together(*(dial(seat) for seat in peers if protocol.dials(exchange.seat, seat)))
            try:
                # A little longer than a dialer tries, since its error is the one that names the address.
                async with asyncio.timeout(config.limits.connect_s + _GRACE_S):
                    await exchange.all_linked.wait()
            except TimeoutError:
                absent = min(set(protocol.partners(exchange.seat)) - exchange.links.keys())
                raise LinkError(f"the {absent} did not join the session") from None
            yield Session(party, session, peers, record, exchange, account)
            await exchange.finish()
    except AbortedError as error:
        if (seat := error.origin) != role_of(seat) and peers.get(seat, seat) != seat:
            error.hint = f'the {seat} is the peer "{peers[seat]}".'
        raise
    finally:
        record.bytes += sum(link.bytes_sent for link in exchange.links.values())
        record.rounds += exchange.rounds
        if exchange.aborted_by:
            record.note(aborted_by=exchange.aborted_by)
