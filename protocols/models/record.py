"""How a model came about, as a validator asks for it. Each side keeps only what it knows anyway."""

from typing import Any

from protocols.blocks.shares import TableFacts
from protocols.models.evaluation.estimates import Evaluation, Without
from runtime.store.migrations import Facts


class Spent(Facts):
    epsilon: float
    delta: float
    rho: float


class Record(Facts):
    trained: str
    partner: str
    """The client or, at the client, its providers."""
    settings: dict[str, Any]
    """By their keys in a config. Those that were left to the product have the value that it chose."""
    matches: int
    training_rows: int
    held_out_rows: int
    """Estimates, but for an exact regression."""
    privacy: Spent | None
    """None under `exact`."""
    table: TableFacts | None = None
    evaluation: Evaluation | None = None
    hit_rates: dict[str, float] = {}
    """For each provider, the part of the table's rows that it holds. Only the client has these three."""

    def worth(self) -> dict[str, dict[str, Any]]:
        """For each provider: its hit rate, the AUC or R² without it, and how much of that is then lost."""
        without = dict.fromkeys(self.hit_rates, Without(metric=None, lost=None))
        if measured := self.evaluation:
            alone = Without(metric=measured.client_only.metrics[measured.headline], lost=measured.lift)
            without = measured.without or dict.fromkeys(self.hit_rates, alone)
        return {
            name: {"hit_rate": rate, "without": own["metric"], "lost": own["lost"]}
            for name, rate in self.hit_rates.items()
            for own in [without[name].model_dump(mode="json")]
        }
