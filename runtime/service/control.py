"""How an operator's command asks a running service to publish: through a socket in its private store."""

import asyncio
import contextlib
import fcntl
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from runtime.errors import BlindjoinError, InputError
from runtime.job import Request
from runtime.service.publisher import Notes
from runtime.store.files import open_private

_PID_FILE, _SOCKET = "service.pid", "service.sock"
_LONGEST_ADDRESS = 100


@contextlib.contextmanager
def sole_service(store: Path) -> Iterator[None]:
    with open(store / _PID_FILE, "a", opener=open_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another service is running on the store {store}") from None
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield


def service_pid(store: Path) -> int | None:
    """The lock, not the file, says whether the service lives."""
    with contextlib.suppress(FileNotFoundError), (store / _PID_FILE).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0) or None
    return None


@contextlib.contextmanager
def _address(store: Path) -> Iterator[str]:
    """A socket's path must be short, so a deep store is reached through its descriptor."""
    folder = os.open(store, os.O_RDONLY)
    try:
        path = str(store / _SOCKET)
        yield path if len(os.fsencode(path)) <= _LONGEST_ADDRESS else f"/proc/self/fd/{folder}/{_SOCKET}"
    finally:
        os.close(folder)


@contextlib.asynccontextmanager
async def answering(
    store: Path, overrides: Sequence[str], publish: Callable[[Request], Awaitable[Notes]]
) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with (
            contextlib.closing(writer),
            contextlib.suppress(ValueError, ConnectionError, asyncio.CancelledError),
        ):
            try:
                request, given = json.loads(await reader.readline())
                for key in (own.partition("=")[0] for own in given if own not in overrides):
                    if key != "store":
                        raise InputError(
                            f"--set {key}: a running service keeps the overrides of its start.",
                            "edit its config, or start it again.",
                        )
                reply = {"notes": await publish(Request(**request))}
            except BlindjoinError as error:
                reply = {"error": {"message": error.message, "hint": error.hint}}
            writer.write(json.dumps(reply).encode())
            await writer.drain()

    with _address(store) as address:
        server = await asyncio.start_unix_server(answer, address)
    try:
        (store / _SOCKET).chmod(0o600)
        yield
    finally:
        server.close()
        (store / _SOCKET).unlink(missing_ok=True)


async def ask(store: Path, request: Request, overrides: Sequence[str]) -> Notes:
    """The outcome of this very request, whatever else the service is asked meanwhile."""
    while True:
        if service_pid(store) is None:
            raise InputError(f"no service is running on {store}", "a service publishes when it starts.")
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError), _address(store) as address:
            reader, writer = await asyncio.open_unix_connection(address)
            break
        await asyncio.sleep(0.05)  # It is starting or stopping.
    with contextlib.closing(writer), contextlib.suppress(ValueError, ConnectionError):
        writer.write(json.dumps([request.model_dump(mode="json"), overrides]).encode() + b"\n")
        reply = json.loads(await reader.read())
        if error := reply.get("error"):
            hints = [error["hint"], "The service goes on with the data that it had."]
            raise BlindjoinError(error["message"], " ".join(filter(None, hints)))
        return dict(reply["notes"])
    raise BlindjoinError("the service stopped")
