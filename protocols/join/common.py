"""What both flows do alike."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from protocols.blocks import shares
from protocols.blocks.sealed import copies
from protocols.blocks.sources import id_terms
from protocols.join.settings import Flow, flow_of
from protocols.models import model
from protocols.roles import CLOUD, PROVIDER
from protocols.tables.settings import DataSettings
from runtime.config.schema import Config
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.protocol.steps import Terms
from runtime.session import Session
from runtime.store.store import Item, Shelf, Store

MAX_COLUMNS = 1 << 15
LARGE_TABLE = 100_000
"""A smaller one draws only small batches, for which no worker process need stand by."""
_IN_MEMORY = 32
"""A base and a delta for each provider of the largest session."""
T = TypeVar("T")


def terms(config: Config) -> Terms:
    if config.role == CLOUD:
        return {}
    period = config.section(DataSettings).period  # Only a join has it: other jobs use the newest period.
    return {**id_terms(config), "join.flow": flow_of(config), "data.period": period}


def require_flow(config: Config, flow: Flow) -> None:
    """A peer can leave a term out of its handshake."""
    if flow_of(config) != flow:
        raise RefusedError(f"its join.flow is not {flow}")


def too_few(minimum: int) -> RefusedError:
    return RefusedError(
        f"fewer than {minimum} ids are common to both tables (join.min_matches). If more were expected, "
        "check that both sides name the same kind of id, written the same way: prefixes, leading zeros, "
        "letter case"
    )


def for_each(session: Session, values: Mapping[str, T]) -> T | dict[str, T]:
    """For a report: the lone provider's value, or each provider's by its name."""
    return (
        values[PROVIDER] if PROVIDER in values else {session.peers[seat]: own for seat, own in values.items()}
    )


def retain(party: Party, partner: str) -> None:
    """Remove old joins with a partner, but none that a model was trained on or a session holds. It blocks."""
    joins, most = shares.shelf(party.store, partner), party.config.retention.results
    if len(joins.names()) > most:
        needed = {item.document["join"] for item in model.shelf(party.store, partner).all()}
        for item in joins.all()[:-most]:
            if item.name not in needed and item != joins.current():
                joins.discard(item.name)


def cloud_shelf(store: Store, flow: Flow, provider: str) -> Shelf:
    return store.shelf("layers" if flow == "sealed" else "indexes", provider)


class _Loaded(OrderedDict[Path, Any]):
    """The filters and directories that the cloud used last."""


async def loaded(party: Party, item: Item, read: Callable[[Item], T]) -> T:
    cache = party.memory(_Loaded)
    own: T = cache.pop(item.path, None) or await party.workers.run(read, item)
    cache[item.path] = own
    for path in [path for path in cache if not path.is_dir()] + list(cache)[:-_IN_MEMORY]:
        cache.pop(path, None)
    return own


def keep_only(store: Store, provider: str, versions: list[str]) -> None:
    """At the cloud, in both flows, since the provider may have changed from one to the other. It blocks."""
    for flow in get_args(Flow):
        copies.keep_only(cloud_shelf(store, flow, provider), versions)
