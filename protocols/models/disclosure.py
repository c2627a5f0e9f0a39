"""What a provider's partial scores may tell its client: 8 bits a person, and no one column unless approved.

Both are settled once for each model, on the sample of the published data, and kept in the provider's ledger.
Calls block.
"""

import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.blocks.published.data import Data, require_published
from protocols.models import model
from protocols.models.model import ModelHalf
from protocols.privacy.accounting import rho_of
from protocols.privacy.level import own_level
from protocols.privacy.settings import DEFAULT_EPSILON, PrivacySettings
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import MAX_BINS, MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import bin_bytes, is_missing
from protocols.tables.features import read_features
from runtime import policy
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.store.migrations import Stored
from runtime.store.store import Store, holding

VALUES = 256
LOGIT_STEP = 1 / 16
MOST_EXPLAINED = 0.95
Cause = Literal["one column", "many models"]
_CAUSES = {
    "one column": f"one of the provider's columns explains over {MOST_EXPLAINED:.0%} of its part, or sorts "
    "its scores, so that they would show that column",
    "many models": "this client has had many models this month, and their scores add up to whole records",
}
_ROOM_TO_DRIFT = 1.5
_FEW_SPLITS = 24
_MODELS_SHOWN, _COLUMNS_SHOWN = 5, 20


def _winsorised(values: Floats) -> Floats:
    return np.asarray(values.clip(*np.quantile(values, [0.01, 0.99])))


def _explained(scores: Floats, values: Floats, bins: NDArray[Any]) -> float:
    """The largest part of the variance that a column explains, as a line or by its bins' means.

    Each row of `scores` is one version of them, which is centred and not all zero.
    """
    known, sizes = ~is_missing(values), np.bincount(bins)
    line = np.zeros(len(values))
    if known.any():
        line[known] = (clipped := _winsorised(values[known])) - clipped.mean()
    most = 0.0
    for own in scores:
        total = own @ own
        within = total - (np.bincount(bins, own) ** 2 / np.maximum(sizes, 1)).sum()
        # Adjusted for the number of bins, which alone would explain a small sample.
        by_bins = 1 - within / total * (len(own) - 1) / max(len(own) - np.count_nonzero(sizes), 1)
        most = max(most, by_bins, (line @ own) ** 2 / (line @ line) / total if line.any() else 0)
    return float(min(most, 1))


def _sorts(scores: Floats, ranking: NDArray[np.intp], bins: NDArray[Any]) -> bool:
    """Whether a row's rank among the scores gives its bin away. `ranking` is the order that sorts them.

    Small columns that are mixed in take variance from a column of few values, and leave its scores apart.
    """
    sizes = np.bincount(bins)
    means = np.bincount(bins, scores) / np.maximum(sizes, 1)
    guesses = np.repeat(order := means.argsort(), sizes[order])
    wrong, blindly_wrong = np.count_nonzero(guesses != bins[ranking]), len(bins) - sizes.max()
    return bool(
        np.ptp(scores) and blindly_wrong >= MIN_LEVEL_ROWS and wrong < (1 - MOST_EXPLAINED) * blindly_wrong
    )


def _quantile_bins(values: Floats) -> NDArray[Any]:
    return np.searchsorted(np.sort(values)[:: -(-len(values) // MAX_BINS)], values)


def _grid(scores: Floats, logistic: bool) -> tuple[float, float]:
    """The centre and the step. They are coarse, and the most extreme rows have no part in them."""
    if logistic:
        return round(float(np.median(scores))), LOGIT_STEP
    depth = min(max(MIN_LEVEL_ROWS - 1, len(scores) // 1000), len(scores) // 4)
    low, high = np.sort(scores)[[depth, -1 - depth]]
    width = high - low or np.ptp(scores) or abs(low) or 1
    step = 2.0 ** math.ceil(math.log2(_ROOM_TO_DRIFT * width / VALUES))
    return round((low + high) / 2 / (16 * step)) * 16 * step, step


class Disclosure(Stored):
    noised: bool
    """Some side was not `exact` at training."""
    centre: float
    step: float | None
    """None for a noised scorecard, whose whole points have few enough totals as they are."""
    explained: dict[str, float]
    """For each of the provider's columns, from 0 to 1. Correlated columns explain the same part."""
    shown: list[str]
    """The columns of which `predict` would be a lookup. Empty if the provider has only one."""
    surplus: bool = False
    """It came after as many models as a month's budget pays for at the provider's own epsilon."""
    approved: bool = False

    @classmethod
    def of(cls, half: ModelHalf, values: Floats, noised: bool, several: bool) -> Self:
        """`values` are some of the provider's rows, parsed: (columns, rows).

        `several`: it has several columns, even if the half uses just one.
        """
        scores, encoding = half.score(values), half.encoding
        centre, step = _grid(scores, half.logistic)
        bins = (
            bin_bytes(values, encoding).T.astype(np.intp, order="C")
            if encoding.binned
            else [*map(_quantile_bins, values)]
        )
        # A few far rows would hide a column in the plain scores, and winsorising would hide a rare flag.
        both = np.array([own - own.mean() for own in (scores, _winsorised(scores)) if np.ptp(own)])
        explained = {
            column.name: _explained(both, own, own_bins)
            for column, own, own_bins in zip(encoding.feature_columns, values, bins, strict=True)
        }
        # In a few trees the best split always sorts the scores, whatever the label.
        few = half.forest and sum(len(own.splits) for own in half.forest.trees) <= _FEW_SPLITS
        ranking = scores.argsort()
        return cls(
            noised=noised,
            centre=centre,
            step=None if noised and half.card else step,
            explained=explained,
            shown=[
                name
                for column, (name, part) in enumerate(explained.items())
                if several and (part > MOST_EXPLAINED or (not few and _sorts(scores, ranking, bins[column])))
            ],
        )

    def rounded(self, scores: Floats) -> Floats:
        if self.step is None:
            return scores
        steps = np.rint((scores - self.centre) / self.step).clip(-VALUES // 2, VALUES // 2 - 1)
        return np.asarray(self.centre + self.step * steps + 0.0)  # -0.0 would be a 257th value.

    def applies(self, party: Party) -> bool:
        return self.noised or not own_level(party.config).exact

    @property
    def waits(self) -> Cause | None:
        if self.approved:
            return None
        if self.shown:
            return "one column"
        return "many models" if self.surplus else None

    def require_approved(self, model_id: str) -> None:
        if self.waits:
            raise RefusedError(waiting(self.waits, model_id))


def waiting(cause: Cause, model_id: str) -> str:
    return f"{_CAUSES[cause]}. The model waits until the provider runs: run-party approve CONFIG {model_id}"


def _count_model(party: Party, client: str) -> bool:
    """Whether it is a surplus one. A low epsilon makes a model cheap, and its scores no coarser."""
    ledger, settings = party.store.ledger, party.config.section(PrivacySettings)
    counted = policy.running_totals(ledger, key := f"disclosure/{client}", {"models": 0})
    counted["month"]["models"] += 1
    ledger.put(key, counted)
    each = rho_of(own_level(party.config).epsilon or DEFAULT_EPSILON)
    return bool(counted["month"]["models"] * each > rho_of(settings.monthly_epsilon))


def _key(client: str, model_id: str) -> str:
    return f"disclosure/{client}/{model_id}"


def stored(store: Store, client: str, model_id: str) -> Disclosure | None:
    document = store.ledger.get(key := _key(client, model_id))
    return Disclosure.parse(document, store.root / key) if document else None


def keep(party: Party, client: str, model_id: str, disclosure: Disclosure) -> None:
    party.store.ledger.put(_key(client, model_id), disclosure.document())


def _noised(half: ModelHalf) -> bool:
    """The half itself says so, since its training may have broken off before anything was settled."""
    return bool(half.record and half.record.privacy)


def settle(party: Party, client: str, half: ModelHalf, data: Data | None = None) -> Disclosure:
    """Raises InputError if the data, by default the published, does not fit the half."""
    data, noised = data or require_published(party), _noised(half)
    with holding(data.items):
        blocks = list(read_features(data.sample(), data.settings, half.encoding))
    several = len(data.used) > len(data.settings.id) + 1
    fresh = Disclosure.of(half, np.hstack([block.values for block in blocks]), noised, several)
    with party.store.ledger.transaction():
        if first := stored(party.store, client, half.id):
            return first
        fresh = fresh.model_copy(update={"surplus": noised and _count_model(party, client)})
        keep(party, client, half.id, fresh)
    return fresh


def in_force(party: Party, client: str, half: ModelHalf, data: Data | None = None) -> Disclosure | None:
    """None if scores are exact: every side was `exact` at training, and this one still is."""
    disclosure = stored(party.store, client, half.id)
    if disclosure is None and (_noised(half) or not own_level(party.config).exact):
        disclosure = settle(party, client, half, data)
    return disclosure if disclosure and disclosure.applies(party) else None


def every(party: Party) -> list[tuple[str, str, Disclosure]]:
    """Client, model and disclosure, with each client's models oldest first."""
    return [
        (client, item.name, disclosure)
        for client in party.config.peers_in(CLIENT)
        for item in model.shelf(party.store, client).all()
        if (disclosure := stored(party.store, client, item.name))
    ]


def status(party: Party) -> list[str]:
    lines = []
    for place, (client, model_id, disclosure) in enumerate(known := every(party)):
        waits = disclosure.applies(party) and disclosure.waits
        if waits or place >= len(known) - _MODELS_SHOWN:
            ranked = sorted(disclosure.explained.items(), key=lambda pair: -pair[1])[:_COLUMNS_SHOWN]
            state = "  waits for approve" if waits else "  approved" * disclosure.approved
            shown = [f"    its scores show {', '.join(disclosure.shown)}"] * bool(disclosure.shown)
            lines += [
                f"  {client}  {model_id}{state}",
                "    " + ", ".join(f"{name} {part:.0%}" for name, part in ranked),
                *shown,
            ]
    return ["how much of its part each column explains:", *lines] if lines else []
