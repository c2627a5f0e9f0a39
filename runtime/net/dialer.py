"""Opening a link to a service."""

import asyncio
import os
import ssl
import time
import urllib.request
from http import HTTPStatus

import aiohttp

from runtime.config.schema import Config, endpoint
from runtime.errors import InputError, LinkError, RefusedError, explain
from runtime.logs import Log
from runtime.net import handshake
from runtime.net.exchange import Exchange
from runtime.net.handshake import Hello
from runtime.net.identity import Trust
from runtime.net.link import CLOSE_S, SOCKET_MESSAGE_LIMIT, Abort, Link

_ATTEMPT_S = 10.0
_HANG_UPS_BEFORE_GIVING_UP = 3


def _proxy_for(host: str) -> str | None:
    """aiohttp's `trust_env` looks only for `wss_proxy` here, which nobody sets."""
    proxy = None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get("https")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _why(error: Exception) -> str:
    """In our own words: aiohttp's may quote a proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"it answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name is not known"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak TLS 1.3"
    if isinstance(error, OSError) and error.errno:
        proxy = "proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return proxy + os.strerror(error.errno).lower()
    return "no answer" if isinstance(error, TimeoutError) else "it hung up"


async def _upgrade_only(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """`ws_connect` would follow a redirect, to any host and without TLS."""
    response = await send(request)
    if response.status != HTTPStatus.SWITCHING_PROTOCOLS:
        response.close()
        raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
    return response


class Dialer:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._http: aiohttp.ClientSession | None = None

    async def dial(
        self, config: Config, trust: Trust, name: str, hello: Hello, exchange: Exchange | None = None
    ) -> Link:
        """Keep trying for `limits.connect_s`, or just once for a probe, and then shake hands."""
        address = config.peers[name].address
        if address is None:
            raise InputError(f'{config.path}: the key "peers.{name}.address" is missing')
        peer = f"{name} at {address}"
        patience = 0 if hello.probe else config.limits.connect_s
        start, told, hang_ups, pause = time.monotonic(), -_ATTEMPT_S, 0, 0.05
        swapped = RefusedError(
            f"{peer} showed a certificate other than the pinned {trust.peers[name].path.name}",
            "compare fingerprints with its operator, and check the address.",
        )
        while True:
            try:
                socket = await self._connect(address, trust.dialling(name))
                break
            except aiohttp.ClientConnectorCertificateError:
                raise swapped from None
            except (aiohttp.ClientError, OSError) as error:
                # In TLS 1.3 a dialler finishes first, so a rejected certificate shows only as a hang-up.
                hung_up = isinstance(error, aiohttp.ServerDisconnectedError | OSError) and not isinstance(
                    error, aiohttp.ClientConnectorError | TimeoutError
                )
                hang_ups = hang_ups + 1 if hung_up else 0
                waited = time.monotonic() - start
                if hang_ups >= _HANG_UPS_BEFORE_GIVING_UP:
                    raise LinkError(
                        f"{peer} does not accept this party's certificate",
                        f"its config must pin the certificate with fingerprint {trust.own.fingerprint}.",
                    ) from None
                if waited >= patience and not hung_up:
                    hint = "check that it runs, and the address, firewall and https_proxy."
                    raise LinkError(f"{peer} cannot be reached: {_why(error)}", hint) from None
                if waited - told >= _ATTEMPT_S and not hung_up:
                    told = waited
                    self._log.info("waiting for a peer", peer=name, address=address, reason=_why(error))
                await asyncio.sleep(pause)
                pause = min(2 * pause, 1.0)

        link = Link(socket, name, lambda: None)  # aiohttp drops a dialled socket whose closing is cancelled.
        try:
            if trust.name_of(socket.get_extra_info("ssl_object")) != name:
                raise swapped
            await handshake.send_hello(link, hello)
            async with asyncio.timeout(max(handshake.HELLO_S, config.limits.silence_s)):
                await handshake.receive_hello(link)
        except TimeoutError:
            await link.close()
            raise LinkError(f"{peer} did not answer the handshake") from None
        except BaseException as error:
            # The peer may count this link as part of the session already, so it is owed the reason.
            abort = Abort.of((exchange and exchange.error) or explain(error), hello.role)
            await link.close(abort.for_seat(hello.seat_of(trust.peers[name].fingerprint)))
            raise
        return link

    async def _connect(self, address: str, context: ssl.SSLContext) -> aiohttp.ClientWebSocketResponse:
        if self._http is None:
            self._http = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), middlewares=[_upgrade_only]
            )
        async with asyncio.timeout(_ATTEMPT_S):
            return await self._http.ws_connect(
                f"wss://{address}{handshake.PATH}",
                ssl=context,
                proxy=_proxy_for(endpoint(address).host),
                max_msg_size=SOCKET_MESSAGE_LIMIT,
                timeout=aiohttp.ClientWSTimeout(ws_close=CLOSE_S),
            )

    async def close(self) -> None:
        if self._http:
            await self._http.close()
