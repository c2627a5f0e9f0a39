"""Any protocol between parties in this process, over real TLS: for testing blocks quickly."""

import asyncio
import contextlib
import logging
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

from runtime import identity, logs
from runtime.config import Config
from runtime.job import Answer, Part
from runtime.party import Party
from runtime.service import Service


@contextlib.asynccontextmanager
async def stage(protocol, answers, **limits):
    """Yields the parties by role. All but the first role are services, which play `answers[role]`."""
    async with contextlib.AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory()))
        listeners = {role: socket.create_server(("127.0.0.1", 0)) for role in protocol.roles[1:]}
        addresses = {role: f"127.0.0.1:{listener.getsockname()[1]}" for role, listener in listeners.items()}
        for role in protocol.roles:
            identity.generate(role, folder / f"{role}.crt", folder / f"{role}.key")
        job = SimpleNamespace(name="test", part=lambda role: Part(answers=[Answer(protocol, answers[role])]))
        catalog = SimpleNamespace(jobs_of=lambda _role: [job])
        parties = {}
        for role in protocol.roles:
            config = Config(
                name=role,
                role=role,
                identity={"certificate": folder / f"{role}.crt", "key": folder / f"{role}.key"},
                listen=addresses.get(role),
                jobs=[] if role in addresses else ["test"],
                peers={
                    other: {
                        "role": other,
                        "certificate": folder / f"{other}.crt",
                        "address": addresses.get(other),
                    }
                    for other in protocol.roles
                    if other != role
                },
                store=folder / role,
                output=folder / "out",
                limits={"drain_s": 5, **limits},
            )
            config._path = folder / f"{role}.yaml"
            parties[role] = await exits.enter_async_context(
                Party(config, catalog, logs.make_log(logging.ERROR))
            )
            if role in listeners:
                await exits.enter_async_context(Service(parties[role], listeners[role]))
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
            stage(protocol, {role: keeping(role) for role in roles}, **limits) as parties,
            parties[opener].open(protocol) as session,
        ):
            await keeping(opener)(session)

    asyncio.run(main())
    return results
