"""Who may run which job, and how much of it. Use is counted in the ledger, so it survives a restart."""

import asyncio
import contextlib
import threading
from collections import Counter, deque
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from runtime.compute.workers import Workers
from runtime.config.schema import Config, Grant
from runtime.errors import BlindjoinError, RefusedError
from runtime.store.ledger import Ledger

_PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", "ever": "ever"}
_TICKS = 5
"""How often in a second a reserve is looked after."""
_MOST_AHEAD = 100
"""A reserve holds at most one in so many of the ids that are left."""
Periods = dict[str, str]
"""For each kind of period, the one that was charged."""


def grant_for(config: Config, client: str, job: str) -> Grant:
    grant = config.policy.get(client, {}).get(job)
    if grant is None:
        raise RefusedError(f"its policy does not grant {job} to this client")
    return grant


def _now() -> datetime:
    return datetime.now(UTC)


def running_totals(ledger: Ledger, key: str, nothing: Mapping[str, float]) -> dict[str, dict[str, Any]]:
    """The use in each running period. All are counted, so that changing `per` gives nothing back.

    A period ends only once a later one begins, so a clock that steps backwards gives nothing back either.
    """
    stored, now, totals = ledger.get(key) or {}, _now(), {}
    for per, period_format in _PERIOD_FORMATS.items():
        fresh = {"period": now.strftime(period_format), **nothing}
        totals[per] = stored[per] if stored.get(per, {}).get("period", "") >= fresh["period"] else fresh
    return totals


def renewal(per: str, totals: Mapping[str, Any]) -> str:
    """When one period's totals start afresh, in words."""
    if per == "ever":
        return "never renews"
    start = datetime.strptime(totals["period"], _PERIOD_FORMATS[per])
    following = start + timedelta(days=1) if per == "day" else (start + timedelta(days=31)).replace(day=1)
    return f"renews on {following:%Y-%m-%d} (UTC)"


def _key(client: str, job: str) -> str:
    return f"quota/{client}/{job}"


def _spent(ledger: Ledger, client: str, job: str) -> dict[str, dict[str, Any]]:
    return running_totals(ledger, _key(client, job), {"sessions": 0, "ids": 0})


def used(ledger: Ledger, client: str, job: str, per: str) -> dict[str, int]:
    spent = _spent(ledger, client, job)[per]
    return {"sessions": spent["sessions"], "ids": spent["ids"]}


def _left(grant: Grant, spent: Mapping[str, Any], unit: str) -> int:
    return int(max(0, getattr(grant, unit) - spent[grant.per][unit]))


def _periods(spent: Mapping[str, Any]) -> Periods:
    return {per: totals["period"] for per, totals in spent.items()}


def _give_back(ledger: Ledger, client: str, job: str, amounts: Mapping[tuple[str, str, str], int]) -> None:
    """`amounts` are by kind of period, period and unit. A period that has ended gets nothing."""
    with ledger.transaction():
        spent = _spent(ledger, client, job)
        for (per, period, unit), amount in amounts.items():
            spent[per][unit] -= amount if spent[per]["period"] == period else 0
        ledger.put(_key(client, job), spent)


class Reserve:
    """Ids charged ahead on disk, so that a stream of queries need not wait for the disk each time.

    It holds what the client uses in a second, and at most a hundredth of what it has left. A crash loses
    that to the client, and so never gives quota back. All sessions of one client and job share it.
    """

    def __init__(self, ledger: Ledger, workers: Workers, client: str, job: str) -> None:
        self._ledger, self._workers, self._client, self._job = ledger, workers, client, job
        self._held = 0
        self._grant = self._latest_grant = Grant()
        self._periods: Periods = {}
        self._lock = threading.Lock()
        """It is never held while the disk is waited for."""
        self._demand = deque([0], _TICKS)
        self._wanted = 0
        self._keeper: asyncio.Task[None] | None = None

    def draw(self, grant: Grant, ids: int) -> Periods | None:
        """Take `ids` from it, if it has them. For the event loop."""
        if self._keeper is None or self._keeper.done():  # A lone query is no stream yet.
            self._keeper = asyncio.create_task(self._keep())
        else:
            self._demand[-1] += ids
        self._latest_grant = grant
        with self._lock:
            if ids > self._held or not self._is_valid():
                return None
            self._held -= ids
            return self._periods

    def _is_valid(self) -> bool:
        today = _now().strftime(_PERIOD_FORMATS["day"])
        return self._grant == self._latest_grant and self._periods.get("day", "") >= today

    async def _keep(self) -> None:
        with contextlib.suppress(BlindjoinError):  # The next query meets the same fault, and reports it.
            while True:
                await asyncio.sleep(1 / _TICKS)
                self._wanted = _TICKS * max(self._demand)
                self._demand.append(0)
                await self._workers.run(self._fill if self._wanted else self.release)
                if not (self._wanted or any(self._demand)):
                    return

    def _fill(self) -> None:
        """The disk first, and only then the count in memory."""
        with self._ledger.lock:
            if not self._is_valid():
                self.release()
            with self._ledger.transaction():
                grant, spent = self._latest_grant, _spent(self._ledger, self._client, self._job)
                more = min(self._wanted, _left(grant, spent, "ids") // _MOST_AHEAD) - self._held
                if more <= self._held // 2 or (self._held and _periods(spent) != self._periods):
                    return
                for totals in spent.values():
                    totals["ids"] += more
                self._ledger.put(_key(self._client, self._job), spent)
            with self._lock:
                self._held, self._grant, self._periods = self._held + more, grant, _periods(spent)

    def release(self) -> bool:
        """Give back what is unused, and say whether there was any. It blocks."""
        with self._ledger.lock:
            with self._lock:
                held, self._held = self._held, 0
            if held:
                amounts = {(per, period, "ids"): held for per, period in self._periods.items()}
                _give_back(self._ledger, self._client, self._job, amounts)
        return bool(held)

    async def close(self) -> None:
        """At the end of a session. Any other one soon fills it again."""
        if self._keeper:
            self._keeper.cancel()
            self._keeper, self._wanted = None, 0
            self._demand.extend([0] * _TICKS)
            await asyncio.wait([self._workers.start(self.release)])


class Reserves(dict[tuple[str, str], Reserve]):
    """A service's, by client and job."""

    def of(self, ledger: Ledger, workers: Workers, client: str, job: str) -> Reserve:
        return self.setdefault((client, job), Reserve(ledger, workers, client, job))


class Account:
    """What one session takes of a client's quota."""

    def __init__(self, ledger: Ledger, client: str, job: str, reserve: Reserve | None = None) -> None:
        self._ledger, self.client, self._job, self._reserve = ledger, client, job, reserve
        self._counted = False
        self._unsettled: Counter[tuple[str, str, str]] = Counter()
        """What has been charged but not served yet, by kind of period, period and unit."""

    def draw(self, config: Config, ids: int) -> bool:
        """Pay from the reserve, if it can. Unlike `charge`, it does not block."""
        if not (self._counted and self._reserve):
            return False
        if periods := self._reserve.draw(grant_for(config, self.client, self._job), ids):
            self._owe(periods, ids)
        return bool(periods)

    def charge(self, config: Config, ids: int) -> None:
        """Count use before it is served. A peer's failure is not refunded, since failures can probe too."""
        grant = grant_for(config, self.client, self._job)
        with self._ledger.lock:
            try:
                self._charge(grant, ids)
            except RefusedError:
                if not (self._reserve and self._reserve.release()):
                    raise
                self._charge(grant, ids)

    def _charge(self, grant: Grant, ids: int) -> None:
        with self._ledger.transaction():
            spent = _spent(self._ledger, self.client, self._job)
            for unit, asked in (("sessions", int(not self._counted)), ("ids", ids)):
                # With its ids spent a session could answer nothing, and each retry would cost another.
                futile = unit == "ids" and not self._counted and spent[grant.per][unit] >= grant.ids > 0
                if asked > (left := _left(grant, spent, unit)) or futile:
                    limit, running = getattr(grant, unit), spent[grant.per]
                    period = "in all" if grant.per == "ever" else f"a {grant.per}"
                    raise RefusedError(
                        f"the {self._job} quota of {limit} {unit} {period} has {left} left, "
                        f"not {asked or 1}: {running[unit]} are spent. It {renewal(grant.per, running)}, "
                        f"and policy.{self.client}.{self._job}.{unit} raises it"
                    )
                for totals in spent.values():
                    totals[unit] += asked
            self._ledger.put(_key(self.client, self._job), spent)
        self._owe(_periods(spent), ids)

    def _owe(self, periods: Periods, ids: int) -> None:
        for per, period in periods.items():
            self._unsettled[per, period, "sessions"] += not self._counted
            self._unsettled[per, period, "ids"] += ids
        self._counted = True

    def settle(self) -> None:
        """All that was charged so far has been served."""
        self._unsettled.clear()

    def refund(self) -> None:
        """Give back what was not served, when that is this party's own fault. It blocks."""
        _give_back(self._ledger, self.client, self._job, self._unsettled)
        self.settle()
