"""Who may run which job, and how much of it. Use is counted in the ledger, so it survives a restart."""

from datetime import UTC, datetime

from runtime.config import Config, Grant
from runtime.errors import RefusedError
from runtime.ledger import Ledger

_PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m", "ever": "ever"}


def grant_for(config: Config, client: str, job: str) -> Grant:
    grant = config.policy.get(client, {}).get(job)
    if grant is None:
        raise RefusedError(f"its policy does not grant {job} to this client")
    return grant


def _key(client: str, job: str, per: str) -> str:
    return f"quota/{client}/{job}/{per}"


def used(ledger: Ledger, client: str, job: str, per: str) -> dict[str, int]:
    record = ledger.get(_key(client, job, per))
    if record and record["period"] == datetime.now(UTC).strftime(_PERIOD_FORMATS[per]):
        return {"sessions": record["sessions"], "ids": record["ids"]}
    return {"sessions": 0, "ids": 0}


def charge(config: Config, ledger: Ledger, client: str, job: str, sessions: int, ids: int) -> None:
    """Count use before it is served. A failed session is not refunded, since failures can probe too."""
    grant = grant_for(config, client, job)
    asked = {"sessions": sessions, "ids": ids}
    with ledger.transaction():
        for unit, spent in used(ledger, client, job, grant.per).items():
            limit = getattr(grant, unit)
            if asked[unit] and spent + asked[unit] > limit:
                period = "in all" if grant.per == "ever" else f"a {grant.per}"
                left = max(0, limit - spent)
                raise RefusedError(
                    f"the {job} quota of {limit} {unit} {period} has {left} left, not {asked[unit]}"
                )
        # Every period is counted, so that changing `per` gives nothing back.
        for per, period_format in _PERIOD_FORMATS.items():
            totals = {unit: spent + asked[unit] for unit, spent in used(ledger, client, job, per).items()}
            ledger.put(
                _key(client, job, per), {"period": datetime.now(UTC).strftime(period_format), **totals}
            )
