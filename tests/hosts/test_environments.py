"""Hosts as they really are: proxies, slow peers, other users' folders, and other systems."""

import asyncio
import configparser
import contextlib
import ipaddress
import os
import socket
import ssl
import stat
import sys
from datetime import UTC, datetime, timedelta

import numba
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from protocols.crypto import kernels
from runtime.config.schema import endpoint
from runtime.errors import InputError, LinkError
from runtime.net import identity, link, listener
from runtime.protocol.messages import Message, Words
from runtime.protocol.steps import Protocol, Step
from runtime.session import hello_of, members_for, open_session
from runtime.store.store import Store, new_token
from tests.support.commands import ROOT, cli, user_environment
from tests.support.proxy import copy
from tests.support.stage import stage


class Rows(Message):
    rows: Words


DOWNLOAD = Protocol("download", ("asker", "server"), (Step("server", "asker", Rows, streamed=True),), "get")


async def send_one(session):
    await session.with_("asker").send_array(Rows, np.array([7], np.uint64))


def test_a_blocked_sender_that_is_cancelled_leaves_the_real_cause_in_the_record(monkeypatch):
    monkeypatch.setattr(link, "CLOSE_S", 0.2)
    sessions, records = asyncio.Queue(), asyncio.Queue()

    async def send_much(session):
        transport = session.exchange.links["asker"]._socket._writer.transport
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        sessions.put_nowait(session)
        await session.with_("asker").send_array(Rows, np.zeros(1 << 22, np.uint64))

    async def main():
        async with stage(DOWNLOAD, {"server": send_much}) as parties:
            asker = parties["asker"]
            parties["server"].observers.append(records.put_nowait)
            hello = hello_of(asker, DOWNLOAD, new_token(), members_for(asker, DOWNLOAD))
            raw = await asker.dialer.dial(asker.config, asker.trust, "server", hello)
            raw._socket.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            protocol = (await sessions.get()).exchange.links["asker"]._socket._writer.protocol
            while not (protocol._drain_waiter and raw._socket._writer.protocol._reading_paused):
                await asyncio.sleep(0.01)
            await raw.write(
                link.Frame.ABORT, link.messages.pack(link.Abort.of(LinkError("no room"), "asker"))
            )
            assert (await records.get()).error == "the asker ended the session: no room"
            await raw.close()

    asyncio.run(asyncio.wait_for(main(), 60))


def proxy_context(folder):
    """For 127.0.0.1. Its certificate is `proxy.crt`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=proxy"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "proxy.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "proxy.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "proxy.crt", folder / "proxy.key")
    return context


def through_proxy(monkeypatch, scheme, answer, context=None):
    """The number that a server sends, through a proxy that gives this `answer` to each CONNECT."""

    async def main():
        async def tunnel(reader, writer):
            with contextlib.closing(writer):
                await reader.readuntil(b"\r\n\r\n")
                writer.write(answer)
                if b"200" in answer:
                    far = await asyncio.open_connection(*parties["server"].config.listen.split(":"))
                    await asyncio.gather(copy(reader, far[1]), copy(far[0], writer))

        async with stage(DOWNLOAD, {"server": send_one}, connect_s=0.3) as parties:
            with contextlib.closing(await asyncio.start_server(tunnel, "127.0.0.1", ssl=context)) as proxy:
                monkeypatch.setenv("https_proxy", f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
                monkeypatch.setenv("no_proxy", "")
                async with open_session(parties["asker"], DOWNLOAD) as session:
                    return (await session.with_("server").receive_array(Rows, (1,), np.uint64)).item()

    return asyncio.run(main())


def test_an_https_proxy_is_checked_against_the_hosts_authorities_and_not_the_pin(tmp_path, monkeypatch):
    proxy = monkeypatch, "https", b"HTTP/1.1 200 OK\r\n\r\n", proxy_context(tmp_path)
    with pytest.raises(LinkError, match="cannot be reached: proxy: this host does not trust its certificate"):
        through_proxy(*proxy)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "proxy.crt"))
    assert through_proxy(*proxy) == 7


@pytest.mark.parametrize(
    ("answer", "words"), [(b"", "it hung up"), (b"HTTP/1.1 407 Log in\r\n\r\n", "it answered HTTP 407")]
)
def test_a_proxys_fault_is_not_blamed_on_certificates(monkeypatch, answer, words):
    with pytest.raises(LinkError, match=f"cannot be reached: proxy: {words}"):
        through_proxy(monkeypatch, "http", answer)


def test_a_socks_proxy_is_named_as_the_fault(monkeypatch):
    with pytest.raises(InputError, match="https_proxy must start with"):
        through_proxy(monkeypatch, "socks5", b"")


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_a_service_on_all_ipv6_addresses_takes_ipv4_callers_too(monkeypatch):
    monkeypatch.setattr(listener, "endpoint", lambda address: endpoint(address)._replace(port=0))
    with listener.bind("[::]:7101") as bound:
        socket.create_connection(("127.0.0.1", bound.getsockname()[1])).close()


def test_kernels_compile_where_no_folder_can_hold_their_cache(monkeypatch):
    def nowhere(*_arguments):
        raise PermissionError

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", nowhere)
    assert kernels.kernel(kernels.INTEGER)(lambda number: 2 * number)(21) == 42


def test_only_the_store_and_the_key_are_private_and_not_the_way_to_them(tmp_path):
    tmp_path.chmod(0o755)
    before = os.umask(0o022)
    try:
        with contextlib.closing(Store(tmp_path / "lib/bureau/state", None)) as store:
            store.shelf("joins", "bank").add("one")
        identity.generate("bureau", tmp_path / "etc/identities/a.crt", tmp_path / "etc/identities/a.key")
    finally:
        os.umask(before)
    open_ = {path for path in tmp_path.rglob("*") if path.stat().st_mode & (stat.S_IROTH | stat.S_IRGRP)}
    assert open_ == {
        tmp_path / name for name in ("lib", "lib/bureau", "etc", "etc/identities", "etc/identities/a.crt")
    }


def test_the_unit_outlives_a_worker_that_is_killed_for_memory():
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(ROOT / "deploy" / "blindjoin@.service")
    assert unit["Service"]["OOMPolicy"] == "continue"


def test_windows_is_told_what_is_supported():
    script = (
        "import argparse, logging, pathlib, sys; sys.platform = 'win32'; "
        "sys.modules.update(resource=None, fcntl=None); import run_party; run_party.main()"
    )
    said = cli("-c", script, "--help", command=[sys.executable], status=1, env=user_environment()).stderr
    assert said.startswith("error: blindjoin needs Linux or macOS") and "WSL" in said
