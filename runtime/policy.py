"""Who may run which job, and how much of it. Use is counted in the ledger, so it survives a restart."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from runtime.config.schema import Config, Grant
from runtime.errors import RefusedError
from runtime.store.ledger import Ledger

_PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", "ever": "ever"}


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


def _spent(ledger: Ledger, client: str, job: str) -> dict[str, dict[str, Any]]:
    return running_totals(ledger, f"quota/{client}/{job}", {"sessions": 0, "ids": 0})


def used(ledger: Ledger, client: str, job: str, per: str) -> dict[str, int]:
    spent = _spent(ledger, client, job)[per]
    return {"sessions": spent["sessions"], "ids": spent["ids"]}


class Account:
    """What one session takes of a client's quota. Calls block."""

    def __init__(self, ledger: Ledger, client: str, job: str) -> None:
        self._ledger, self.client, self._job = ledger, client, job
        self._counted = False
        self._unsettled: Counter[tuple[str, str, str]] = Counter()
        """What has been charged but not served yet, by kind of period, period and unit."""

    def charge(self, config: Config, ids: int) -> None:
        """Count use before it is served. A peer's failure is not refunded, since failures can probe too."""
        grant = grant_for(config, self.client, self._job)
        with self._ledger.transaction():
            spent = _spent(self._ledger, self.client, self._job)
            for unit, asked in (("sessions", int(not self._counted)), ("ids", ids)):
                limit, running = getattr(grant, unit), spent[grant.per]
                if asked > (left := max(0, limit - running[unit])):
                    period = "in all" if grant.per == "ever" else f"a {grant.per}"
                    raise RefusedError(
                        f"the {self._job} quota of {limit} {unit} {period} has {left} left, not {asked}: "
                        f"{running[unit]} are spent. It {renewal(grant.per, running)}, "
                        f"and policy.{self.client}.{self._job}.{unit} raises it"
                    )
                for totals in spent.values():
                    totals[unit] += asked
            self._ledger.put(f"quota/{self.client}/{self._job}", spent)
        for per, totals in spent.items():
            self._unsettled[per, totals["period"], "sessions"] += not self._counted
            self._unsettled[per, totals["period"], "ids"] += ids
        self._counted = True

    def settle(self) -> None:
        """All that was charged so far has been served."""
        self._unsettled.clear()

    def refund(self) -> None:
        """Give back what was not served, when that is this party's own fault."""
        with self._ledger.transaction():
            spent = _spent(self._ledger, self.client, self._job)
            for (per, period, unit), amount in self._unsettled.items():
                spent[per][unit] -= amount if spent[per]["period"] == period else 0
            self._ledger.put(f"quota/{self.client}/{self._job}", spent)
        self.settle()
