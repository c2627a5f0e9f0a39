"""The public facts of a regression, and which of them are allowed."""

from protocols.models.model import ModelKind
from protocols.models.regression import Strength
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import RefusedError
from runtime.protocol.messages import Count, Message
from runtime.protocol.steps import seats_of

MAX_ROWS = 1 << 23
MAX_FEATURES = 1000
MATCHES_PER_FEATURE = 5
GROUP_ROWS = 10
"""The fewest rows that a result may speak of."""


class Shape(Message):
    """All that the parties have in common. The course of the computation depends on nothing else."""

    kind: ModelKind
    rows: Count
    held_out: Count
    provider_features: list[Count]
    """For each provider."""
    client_features: Count
    strength: Strength

    @property
    def features(self) -> int:
        return sum(self.provider_features) + self.client_features

    @property
    def training(self) -> int:
        return self.rows - self.held_out

    @property
    def owners(self) -> list[str]:
        """The seat that owns each column: the features, then the label."""
        counts = zip(seats_of(PROVIDER, len(self.provider_features)), self.provider_features, strict=True)
        return [seat for seat, count in counts for _ in range(count)] + [CLIENT] * (self.client_features + 1)

    def require_within_limits(self) -> None:
        if not 0 < self.features <= MAX_FEATURES or self.rows > MAX_ROWS:
            raise RefusedError(
                f"training takes 1 to {MAX_FEATURES:,} encoded columns and at most {MAX_ROWS:,} matches; "
                f"this join has {self.features:,} and {self.rows:,}"
            )

    def require_allowed(self) -> None:
        """Without noise."""
        self.require_within_limits()
        self.require_enough_rows()
        if self.held_out != held_out_rows(min(self.held_out, self.rows // 2)):
            raise RefusedError(
                f"held-out rows come in groups of {GROUP_ROWS}, from two groups to half of all"
            )

    def require_enough_rows(self) -> None:
        if self.rows < (least := max(MATCHES_PER_FEATURE * self.features, 2 * GROUP_ROWS)):
            raise RefusedError(
                f"{self.rows:,} matches are too few for {self.features:,} encoded columns: with under "
                f"{least:,}, coefficients would tell of single rows. Bring more ids, or fewer columns"
            )
        if 2 * self.training < least and 2 * self.held_out > self.rows:
            raise RefusedError(f"the hold-out leaves {self.training:,} rows to train on, which is too few")


def held_out_rows(wanted: int) -> int:
    """Whole groups, so that two trainings never differ by a row or two; and none, rather than very few."""
    return wanted - wanted % GROUP_ROWS if wanted >= 2 * GROUP_ROWS else 0
