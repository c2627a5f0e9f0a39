"""Opening a link to a service."""

import asyncio
import os
import ssl
import time
import urllib.request
from functools import cached_property
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp.connector import Connection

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
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise InputError("https_proxy must start with http:// or https://")
    return proxy


class _ProxyError(aiohttp.ClientError):
    """Its text says what the proxy did, before there was a tunnel."""


class _Connector(aiohttp.TCPConnector):
    """Tells a proxy from the peer behind it. aiohttp gives both one TLS context and one set of errors."""

    @cached_property
    def _public(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _get_ssl_context(self, req: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        is_proxy = req.is_ssl() and req.url.path != handshake.PATH
        return self._public if is_proxy else super()._get_ssl_context(req)

    async def connect(self, req: aiohttp.ClientRequest, *rest: Any, **more: Any) -> Connection:
        try:
            return await super().connect(req, *rest, **more)
        except (aiohttp.ClientError, OSError) as error:
            at_peer = (
                isinstance(error, aiohttp.ClientConnectorError)
                and error.host == req.url.raw_host
                and error.port == req.port
            )
            if req.proxy is None or at_peer:
                raise
            raise _ProxyError(_why(error)) from None


def _why(error: Exception) -> str:
    """In our own words: aiohttp's may quote a proxy's password."""
    if isinstance(error, _ProxyError):
        return f"proxy: {error}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"it answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host name is not known"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "this host does not trust its certificate (SSL_CERT_FILE names the authorities that it trusts)"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak TLS 1.3"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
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
        self.greetings: dict[str, dict[str, str]] = {}
        """What each peer said last."""
        self._unanswered_since: dict[str, float] = {}
        self._http: aiohttp.ClientSession | None = None

    @property
    def unanswered_s(self) -> float:
        """The longest time for which a peer that it has dialled has not taken a connection."""
        return max((time.monotonic() - since for since in self._unanswered_since.values()), default=0)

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
        proxy = _proxy_for(endpoint(address).host)
        swapped = RefusedError(
            f"{peer} showed a certificate other than the pinned {trust.peers[name].path.name}",
            "compare fingerprints with its operator, and check the address."
            + (" The proxy must not intercept TLS." if proxy else ""),
        )
        self._unanswered_since.setdefault(name, start)
        while True:
            try:
                socket = await self._connect(address, trust.dialling(name), proxy)
                self._unanswered_since.pop(name, None)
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
                self.greetings[name] = (await handshake.receive_hello(link)).greeting
        except TimeoutError:
            await link.close()
            raise LinkError(f"{peer} did not answer the handshake") from None
        except BaseException as error:
            # The peer may count this link as part of the session already, so it is owed the reason.
            abort = Abort.of((exchange and exchange.error) or explain(error), hello.role)
            await link.close(abort.for_seat(hello.seat_of(trust.peers[name].fingerprint)))
            raise
        return link

    async def _connect(
        self, address: str, context: ssl.SSLContext, proxy: str | None
    ) -> aiohttp.ClientWebSocketResponse:
        if self._http is None:
            self._http = aiohttp.ClientSession(connector=_Connector(limit=0), middlewares=[_upgrade_only])
        async with asyncio.timeout(_ATTEMPT_S):
            return await self._http.ws_connect(
                f"wss://{address}{handshake.PATH}",
                ssl=context,
                proxy=proxy,
                max_msg_size=SOCKET_MESSAGE_LIMIT,
                timeout=aiohttp.ClientWSTimeout(ws_close=CLOSE_S),
            )

    async def close(self) -> None:
        if self._http:
            await self._http.close()
