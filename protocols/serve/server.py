"""The command `serve`: its socket, its signals and its end."""

import asyncio
import contextlib
import gc
import logging
import math
import signal
from argparse import Namespace

from aiohttp import web

from protocols.roles import CLIENT
from protocols.serve.access import Access
from protocols.serve.backend import Backend
from protocols.serve.handlers import Handlers
from runtime import logs
from runtime.cli.commands import on_party
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.net import listener
from runtime.net.link import CLOSE_S
from runtime.party import Party

IDLE_S = 75.0
"""How long a connection may send no whole request. Longer than the 60 s of most load balancers."""
_BACKLOG = 1024


def _silent_logger() -> logging.Logger:
    """aiohttp would log the bytes of a malformed request, which may hold an id."""
    logger = logging.getLogger(__name__)
    logger.disabled = True
    return logger


async def _serve(party: Party, catalog: Catalog, arguments: Namespace) -> None:
    def read_access() -> Access:
        return Access.of(arguments.listen, arguments.certificate, arguments.key, arguments.token_file)

    def read_again() -> None:
        try:
            fresh = read_access()
        except InputError as error:
            party.log.error("the tokens and the certificate stay as they were", **logs.describe(error))
            return
        if access.tls:
            access.tls.sni_callback = lambda connection, *_: setattr(connection, "context", fresh.tls)
        handlers.access = fresh
        party.log.info("read the tokens and the certificate again")

    access = read_access()
    bound = listener.bind(arguments.listen)
    async with contextlib.AsyncExitStack() as exits:
        exits.enter_context(bound)
        backend = await exits.enter_async_context(Backend(party, catalog))
        handlers = Handlers(backend, access, arguments.timeout)
        server = web.Server(
            handlers,
            access_log=None,
            logger=_silent_logger(),
            keepalive_timeout=IDLE_S,
            auto_decompress=False,
        )
        runner = web.ServerRunner(server, shutdown_timeout=CLOSE_S)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, read_again)
        await (site := web.SockSite(runner, bound, ssl_context=access.tls, backlog=_BACKLOG)).start()
        exits.push_async_callback(handlers.drain)
        exits.push_async_callback(site.stop)
        exits.callback(party.log.info, "stopping")
        gc.freeze()
        party.log.info(
            "listening", address=arguments.listen, tls=bool(access.tls), token=bool(access.digests)
        )
        await asyncio.Event().wait()


@on_party(CLIENT)
async def command(party: Party, arguments: Namespace, catalog: Catalog) -> None:
    if not 0 < arguments.timeout < math.inf:
        raise InputError("--timeout must be a number of seconds above 0")
    with contextlib.suppress(asyncio.CancelledError):
        await _serve(party, catalog, arguments)
    party.log.info("stopped")
