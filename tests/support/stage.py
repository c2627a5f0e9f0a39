"""Any protocol between parties in this process, over real TLS: for testing blocks quickly."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from pathlib import Path

from runtime import logs
from runtime.config.schema import Config
from runtime.net import identity
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.protocol.steps import role_of
from runtime.service.service import Service
from runtime.session import open_session


@contextlib.asynccontextmanager
async def stage(protocol, answers, seats=None, urgent=None, **limits):
    """Yields the parties by role. All but the first role are services, which play `answers[role]`.

    `urgent` is a second protocol, and what they play in it.
    """
    seats = seats or protocol.roles
    async with contextlib.AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        listeners = {role: socket.create_server(("127.0.0.1", 0)) for role in seats[1:]}
        addresses = {role: f"127.0.0.1:{listener.getsockname()[1]}" for role, listener in listeners.items()}
        for role in seats:
            identity.generate(role, folder / f"{role}.crt", folder / f"{role}.key")
        parties = {}
        for role in seats:
            config = Config(
                name=role,
                role=role_of(role),
                identity={"certificate": folder / f"{role}.crt", "key": folder / f"{role}.key"},
                listen=addresses.get(role),
                jobs=[] if role in addresses else ["test"],
                peers={
                    other: {
                        "role": role_of(other),
                        "certificate": folder / f"{other}.crt",
                        "address": addresses.get(other),
                    }
                    for other in seats
                    if other != role
                },
                store=folder / role,
                output=folder / "out",
                limits={"drain_s": 5, **limits},
            )
            config._path = folder / f"{role}.yaml"
            parties[role] = await exits.enter_async_context(Party(config, logs.make_log(logging.ERROR)))
            if role in listeners:
                others = [Answer(*urgent, urgent=True)] if urgent else []
                parts = {"test": Part(answers=[Answer(protocol, answers[role]), *others])}
                await exits.enter_async_context(Service(parties[role], parts, listeners[role]))
        yield parties


def play(protocol, roles, **limits):
    """Run one session with `roles[role](session)` for each role, and return what each returned."""
    results = {}

    def keeping(role):
        async def run(session):
            results[role] = await roles[role](session)

        return run

    async def main():
        opener = protocol.roles[0]
        async with (
            stage(
                protocol,
                {role: keeping(role) for role in roles},
                list(roles) if protocol.several else None,
                **limits,
            ) as parties,
            open_session(parties[opener], protocol) as session,
        ):
            await keeping(opener)(session)

    asyncio.run(main())
    return results
