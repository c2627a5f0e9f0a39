"""Who may call: programs on this host or, over TLS, holders of a token. Never a page in a browser."""

import hashlib
import hmac
import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Self

from aiohttp import web

from protocols.serve.bodies import RequestError
from runtime.config.schema import endpoint
from runtime.errors import InputError

SHORTEST_TOKEN = 32
_TOKEN = re.compile(rb"[A-Za-z0-9._~+/=-]{%d,}" % SHORTEST_TOKEN)  # The letters of RFC 6750.


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _names_this_host(header: str) -> bool:
    host = re.sub(r":\d*$", "", header).strip("[]").lower()
    return host == "localhost" or _is_loopback(host)


def _stays_on_this_host(address: str) -> bool:
    try:
        return all(_is_loopback(str(found[4][0])) for found in socket.getaddrinfo(*endpoint(address)))
    except (ValueError, OSError) as error:
        raise InputError(f"--listen {address}: {getattr(error, 'strerror', error)}") from None


def _digest(token: bytes) -> bytes:
    """Digests are compared, so that not even a token's length shows in the time taken."""
    return hashlib.sha256(token).digest()


def _read_tokens(path: Path) -> list[bytes]:
    try:
        tokens = path.read_bytes().split()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not tokens or not all(map(_TOKEN.fullmatch, tokens)):
        raise InputError(
            f"{path}: each line must be a token of at least {SHORTEST_TOKEN} letters and digits",
            "make one with: openssl rand -hex 32",
        )
    return list(map(_digest, tokens))


def _read_tls(certificate: Path, key: Path) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # Without one, OpenSSL would prompt.
    except OSError as error:
        cause = "they do not belong together, or are not PEM without a password"
        raise InputError(
            f"{certificate} and {key}: {cause if isinstance(error, ssl.SSLError) else error.strerror}"
        ) from None
    return context


@dataclass(frozen=True)
class Access:
    address: str
    tls: ssl.SSLContext | None
    digests: list[bytes]
    """Of the tokens. With none, any program on this host may call."""

    @classmethod
    def of(cls, address: str, certificate: Path | None, key: Path | None, tokens: Path | None) -> Self:
        if bool(certificate) != bool(key):
            raise InputError("TLS needs both --certificate and --key")
        if not _stays_on_this_host(address) and not (certificate and tokens):
            raise InputError(
                f"--listen {address} can be reached from other hosts, which needs TLS and a token",
                "add --certificate, --key and --token-file, or listen on 127.0.0.1.",
            )
        tls = _read_tls(certificate, key) if certificate and key else None
        return cls(address, tls, _read_tokens(tokens) if tokens else [])

    def refuse_browsers(self, request: web.BaseRequest) -> None:
        """Any page that is open on this host can send requests to its loopback."""
        headers = request.headers
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            raise RequestError(HTTPStatus.FORBIDDEN, "requests from web pages are refused")
        # DNS rebinding: a page whose own name now leads here sends no Origin, but names itself as the host.
        if not self.digests and not _names_this_host(headers.get("Host", "localhost")):
            raise RequestError(
                HTTPStatus.FORBIDDEN,
                "without a token, the header Host must be localhost or a loopback address",
            )

    def admits(self, request: web.BaseRequest) -> bool:
        if not self.digests:
            return True
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        shown = _digest(token.strip().encode(errors="replace"))
        matches = [hmac.compare_digest(shown, own) for own in self.digests]
        return any(matches) and scheme.lower() == "bearer"
