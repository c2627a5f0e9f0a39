"""How long a session may go on with a table that a publication has replaced."""

import asyncio
import math
import time

from protocols.blocks.sealed.layers import Table
from runtime.errors import LinkError
from runtime.net.exchange import TICK_S
from runtime.session import Session

OLD_VERSION_S = 600
"""Time for the client to fetch the new one."""


class Grace:
    """It counts from the publication, also while no query comes, and then ends a session that is idle."""

    def __init__(self, session: Session, job: str, table: Table) -> None:
        self._session, self._job, self._table = session, job, table
        self._ends = math.inf
        self._watch()

    def has_begun(self) -> bool:
        if self._table.is_current(self._session.party, self._job):
            self._ends = math.inf
        else:
            self._ends = min(self._ends, time.monotonic() + OLD_VERSION_S)
        return self._ends < math.inf

    def is_over(self) -> bool:
        return time.monotonic() > self._ends

    def _watch(self) -> None:
        exchange = self._session.exchange
        if self.has_begun() and self.is_over() and exchange.is_quiet:
            exchange.fail(LinkError("it has published a newer version"))
        elif not exchange.finished:
            asyncio.get_running_loop().call_later(TICK_S, self._watch)
