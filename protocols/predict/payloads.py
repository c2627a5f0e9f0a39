"""What a provider seals of each person, for one client and model. Calls block."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from protocols.arrays import Floats, Words
from protocols.blocks.published.data import Data
from protocols.models import disclosure
from protocols.models.contributions import Contributions, contributions
from protocols.models.disclosure import LOGIT_STEP, Disclosure
from protocols.models.model import ModelHalf
from protocols.predict import reasons
from protocols.predict.steps import Legend
from runtime.config.schema import Config
from runtime.party import Party


def granted_reasons(config: Config, client: str) -> int:
    grant = config.policy.get(client, {}).get("predict")
    return grant.reasons if grant else 0


@dataclass(frozen=True)
class Payloads:
    client: str
    half: ModelHalf
    rounding: Disclosure | None
    """None if scores are exact."""
    reasons: int = 0
    """How many each person has at most."""
    step: float = 1
    """The unit of their sizes."""

    @classmethod
    def of(cls, party: Party, client: str, half: ModelHalf, data: Data | None = None) -> Self:
        """Raises InputError if the data, by default the published, does not fit the half."""
        rounding = disclosure.in_force(party, client, half, data)
        columns = len(half.encoding.feature_columns)
        if not (count := min(granted_reasons(party.config, client), columns)):
            return cls(client, half, rounding)
        grid = disclosure.stored(party.store, client, half.id) or disclosure.settle(party, client, half, data)
        return cls(client, half, rounding, count, grid.step or LOGIT_STEP)

    def __reduce__(self) -> tuple[object, ...]:
        """For a cluster: without the functions that it and its half have cached."""
        half = ModelHalf.model_construct(
            **{name: getattr(self.half, name) for name in ModelHalf.model_fields}
        )
        return Payloads, (self.client, half, self.rounding, self.reasons, self.step)

    @property
    def subject(self) -> str:
        """A table is reused for as long as its subject is, so that names all which decides its payloads."""
        parts, rounding = [self.client, self.half.id], self.rounding
        parts += [f"{rounding.centre}+{rounding.step}k"] if rounding and rounding.step else []
        return "/".join(parts + [f"{self.reasons} reasons"] * bool(self.reasons))

    @cached_property
    def _contributions(self) -> Contributions:
        return contributions(self.half)

    def _rounded(self, scores: Floats) -> Floats:
        return self.rounding.rounded(scores) if self.rounding else scores

    def legend(self, config: Config) -> Legend:
        """Any grant that hides the columns' names hides them here too."""
        half, named = self.half, all(grant.names for grant in config.policy.get(self.client, {}).values())
        names = [name[:100] if named else f"code {code}" for code, name in enumerate(half.novelty.names, 1)]
        no_record, neutral = self._rounded(
            np.array([half.no_record(half.encoding), self._contributions.neutral])
        )
        return Legend(
            no_record=float(no_record),
            neutral=float(neutral),
            columns=names * bool(self.reasons),
            step=float(self.step),
        )

    def scores(self, values: Floats) -> Floats:
        """From parsed values of shape (columns, rows)."""
        return self._rounded(self.half.score(values))

    def words(self, values: Floats) -> Words:
        scores, novelty = self.scores(values)[:, None].view(np.uint64), self.half.novelty
        if not self.reasons:
            return scores
        unusual = np.asarray((novelty.unseen(values) | novelty.out_of_range(values)).any(axis=0))
        return np.hstack(
            [scores, reasons.pack(self._contributions.of(values), unusual, self.reasons, self.step)]
        )
