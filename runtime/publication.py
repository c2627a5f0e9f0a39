"""One attempt to publish, as the jobs see it: each adds what it will serve, and then all switch at once."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

from runtime.job import Request
from runtime.party import Party, running_step
from runtime.store.store import Item
from runtime.store.versions import Release

T = TypeVar("T")


class Publication(contextlib.ExitStack):
    """It lasts over retries, and holds the items that were added, so that none is made twice."""

    def __init__(self, party: Party, cause: Literal["start", "request", "repair"], request: Request) -> None:
        super().__init__()
        self.party = party
        self.cause = cause
        """Only a start or a request may take up new data. To a repair, any new file may be half-written."""
        self.request = request
        self.release: Release = {}
        self.has_same_data = False
        """Set once the data is known to be that which is served already."""
        self._results: dict[object, Any] = {}

    @property
    def notes(self) -> dict[str, Any]:
        """Those of the step that is being recorded."""
        record = running_step.get()
        return record.notes if record else {}

    async def once(self, work: Callable[["Publication"], Awaitable[T]]) -> T:
        """For what several jobs need, such as reading the data."""
        if work not in self._results:
            self._results[work] = await work(self)
        result: T = self._results[work]
        return result

    def add(self, job: str, subject: str, *items: Item) -> None:
        for item in items:
            self.enter_context(item.held())
        self.release.setdefault(job, {})[subject] = list(map(self.party.versions.path_of, items))
