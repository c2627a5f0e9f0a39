"""Locks by name, so that sessions which need the same work do it once."""

import asyncio
from weakref import WeakValueDictionary


class Locks:
    """For `party.memory`. A lock lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[tuple[str, ...], asyncio.Lock]()

    def named(self, *name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())
