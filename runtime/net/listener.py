"""Accepting TLS connections, with a bound on what callers who have shown no certificate can hold."""

import asyncio
import contextlib
import socket
import ssl
from collections import Counter
from collections.abc import Callable

from runtime.config.schema import endpoint
from runtime.errors import InputError
from runtime.net.handshake import HELLO_S
from runtime.tasks import cancel

MAX_STRANGERS = 256
_BACKLOG = 1024
_PAUSE_S = 0.1


def bind(address: str) -> socket.socket:
    place = endpoint(address)
    family = socket.AF_INET6 if ":" in place.host else socket.AF_INET
    both = place.host == "::" and socket.has_dualstack_ipv6()  # By default Python shuts IPv4 out.
    try:
        return socket.create_server(place, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None


async def accept_forever(
    listener: socket.socket,
    protocol: Callable[[], asyncio.BaseProtocol],
    context: Callable[[], ssl.SSLContext],
) -> None:
    """A connection gets the `context` of its moment, and reaches `protocol` if its certificate passes."""
    loop = asyncio.get_running_loop()
    strangers: dict[asyncio.Task[None], str] = {}  # Oldest first, each with its host.

    async def shake_hands(connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.connect_accepted_socket(
                protocol, connection, ssl=context(), ssl_handshake_timeout=HELLO_S
            )

    listener.setblocking(False)
    try:
        while True:
            try:
                connection, (host, *_) = await loop.sock_accept(listener)
            except OSError:  # The caller has left already, or descriptors have run out.
                await asyncio.sleep(_PAUSE_S)
                continue
            if len(strangers) >= MAX_STRANGERS:
                # The host that holds the most gives way, so that it cannot shut out the others.
                [(greediest, _)] = Counter(strangers.values()).most_common(1)
                oldest = next(task for task, own in strangers.items() if own == greediest)
                del strangers[oldest]
                oldest.cancel()
            strangers[task := asyncio.create_task(shake_hands(connection))] = host
            task.add_done_callback(lambda done: strangers.pop(done, None))
            await asyncio.sleep(0)  # Accepting does not yield while callers are queued.
    finally:
        await cancel(*strangers)
