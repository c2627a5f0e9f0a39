"""What the Python clients share: a party with an open link, and a blocking front for it."""

import asyncio
import contextlib
import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

from protocols.blocks import sources
from protocols.blocks.sealed.open_link import Failures, OpenLink, ask_all, error_of
from protocols.roles import CLIENT
from runtime import logs
from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party

L = TypeVar("L", bound=contextlib.AbstractAsyncContextManager[Any])
T = TypeVar("T")
C = TypeVar("C", bound="AsyncClient[Any]")


class AsyncClient(ABC, Generic[L]):
    """For `async with`, which connects. `overrides` are KEY=VALUE, as for `--set`."""

    def __init__(self, config_path: str | Path, catalog: Catalog, overrides: Sequence[str] = ()) -> None:
        self._config = loader.load(Path(config_path), catalog, overrides)
        self._config.require_role(CLIENT)
        self._settings = sources.keyed_settings(self._config)
        self._exits = contextlib.AsyncExitStack()
        self._link: L | None = None

    @abstractmethod
    async def _link_for(self, party: Party) -> L: ...

    @property
    @abstractmethod
    def links(self) -> Sequence[OpenLink[Any, Any]]:
        """One for each provider."""

    @property
    def party(self) -> Party:
        return self.links[0].party

    @property
    def _open(self) -> L:
        if self._link is None:
            raise InputError("the link is closed", 'use the client inside "async with".')
        return self._link

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Self]:
        """In place of `async with` on the client itself, for one that starts while its providers are down."""
        async with (
            Party(self._config, logs.make_log(logging.WARNING)) as party,
            await self._link_for(party) as self._link,
        ):
            try:
                yield self
            finally:
                self._link = None

    async def connect(self, timeout_s: float | None = None) -> Failures:
        """To each provider that is not connected. Any call does this by itself."""
        return (await ask_all(self.links, [[]] * len(self.links), timeout_s))[1]

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as exits:
            await exits.enter_async_context(self.opened())
            failures = await self.connect(math.inf)  # A model's first use waits for its table to be sealed.
            if len(failures) == len(self.links) or any(error.refused for error in failures.values()):
                raise error_of(failures, self.links)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_details: object) -> None:
        await self._exits.aclose()


class BlockingClient(Generic[C]):
    """Connects when it is made, and runs its link on a thread of its own. Any thread may call it."""

    _kind: ClassVar[Callable[..., Any]]

    def __init__(self, config_path: str | Path, catalog: Catalog, overrides: Sequence[str] = ()) -> None:
        self._client: C = type(self)._kind(config_path, catalog, overrides)
        self._closing = asyncio.Event()
        self._closed = False
        self._lock = threading.Lock()
        started = Future[asyncio.AbstractEventLoop]()
        self._thread = threading.Thread(target=asyncio.run, args=[self._live(started)], daemon=True)
        self._thread.start()
        self._loop = started.result()

    async def _live(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        async with contextlib.AsyncExitStack() as exits:
            try:
                await exits.enter_async_context(self._client)
            except Exception as error:
                started.set_exception(error)
            else:
                started.set_result(asyncio.get_running_loop())
                await self._closing.wait()

    def _call(self, method: Callable[..., Coroutine[Any, Any, T]], *arguments: object) -> T:
        with self._lock:
            if self._closed:
                raise InputError("the link is closed")
            future = asyncio.run_coroutine_threadsafe(method(*arguments), self._loop)
        return future.result()

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()
