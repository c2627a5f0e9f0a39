"""A side's ledger of what each peer has been given, and the monthly cap on it."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from protocols.privacy.accounting import DELTA, Cost, epsilon_of
from protocols.privacy.settings import PrivacySettings
from protocols.roles import PROVIDER
from runtime import policy
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.policy import Account
from runtime.session import Session

_NOTHING = {"rho": 0.0, "delta": 0.0, "exact": 0}


def _spent(party: Party, peer: str) -> dict[str, dict[str, Any]]:
    return policy.running_totals(party.store.ledger, f"privacy/{peer}", _NOTHING)


class _SpentOnRivalError(RefusedError):
    """What one provider has been given is no business of the session's other parties."""

    @property
    def reason(self) -> str:
        return "its privacy budget for one of this session's providers is spent"


def _charge(party: Party, peers: Sequence[str], cost: Cost) -> None:
    ledger, cap = party.store.ledger, party.config.section(PrivacySettings).monthly_epsilon
    added = {"exact": 1} if math.isinf(cost.rho) else {"rho": cost.rho, "delta": cost.delta}
    with ledger.transaction():
        for peer in peers:
            spent = _spent(party, peer)
            month = spent["month"]
            if "rho" in added and (total := epsilon_of(month["rho"] + cost.rho)) > cap:
                is_rival = len(peers) > 1 and peer in party.config.peers_in(PROVIDER)
                kind, whom = (_SpentOnRivalError, peer) if is_rival else (RefusedError, "this peer")
                raise kind(
                    f"the {party.config.role}'s privacy budget for {whom} is epsilon {cap:g} a month: "
                    f"{epsilon_of(month['rho']):.2f} is spent, and this would make it {total:.2f}. "
                    f"It {policy.renewal('month', month)}, and privacy.monthly_epsilon raises it"
                )
            for totals in spent.values():
                totals.update({unit: totals[unit] + amount for unit, amount in added.items()})
            ledger.put(f"privacy/{peer}", spent)


def _charge_both(party: Party, account: Account, ids: int, cost: Cost, others: Iterable[str]) -> None:
    party.config.limits.require_within("batch_ids", ids)
    with party.store.ledger.transaction():
        _charge(party, [account.client, *others], cost)
        account.charge(party.config, ids)


async def charge(party: Party, peers: Iterable[str], cost: Cost) -> None:
    """Record an output against each of these peers, durably, or refuse it. Nothing is ever refunded.

    Await it before sending the cloud anything that it needs for the output.
    """
    await party.workers.run(_charge, party, list(peers), cost)


async def charge_with_quota(session: Session, ids: int, cost: Cost, others: Iterable[str] = ()) -> None:
    """A provider's side: the opener pays from its quota and its budget, or else from neither.

    `others` are the providers that get a part of the output, and pay from their budgets.
    """
    await session.party.workers.run(
        _charge_both, session.party, cast(Account, session.account), ids, cost, others
    )


class _Rehearsed(Exception):
    """Rolls a transaction back."""


def _rehearse(party: Party, charging: Callable[[], None]) -> None:
    with contextlib.suppress(_Rehearsed), party.store.ledger.transaction():
        charging()
        raise _Rehearsed


async def require_left(party: Party, peers: Iterable[str], cost: Cost) -> None:
    """Refuse what `charge` would, before any other side has paid for it. Nothing is recorded."""
    await party.workers.run(_rehearse, party, partial(_charge, party, list(peers), cost))


async def require_left_with_quota(
    session: Session, job: str, ids: int, cost: Cost, others: Iterable[str] = ()
) -> None:
    """The same for `charge_with_quota`."""
    party = session.party
    account = Account(party.store.ledger, cast(Account, session.account).client, job)
    await party.workers.run(_rehearse, party, partial(_charge_both, party, account, ids, cost, others))


def _describe(totals: Mapping[str, Any]) -> str:
    if totals["exact"]:
        return f"no bound ({totals['exact']:,} exact, and epsilon {epsilon_of(totals['rho']):.2f} besides)"
    return f"epsilon {epsilon_of(totals['rho']):.2f} at delta {DELTA + totals['delta']:.2g}"


def status(party: Party) -> list[str]:
    cap, lines = party.config.section(PrivacySettings).monthly_epsilon, []
    for peer in party.config.peers:
        spent = _spent(party, peer)
        if spent["ever"]["rho"] or spent["ever"]["exact"]:
            lines.append(
                f"  {peer}  this month: {_describe(spent['month'])}; ever: {_describe(spent['ever'])}"
            )
    return [f"privacy spent, of epsilon {cap:g} a month for each peer:", *lines] if lines else []
