"""How a model came about, as a validator asks for it. Each side keeps only what it knows anyway."""

from typing import Any

from pydantic import BaseModel

from protocols.blocks.shares import TableFacts
from protocols.models.evaluation.estimates import Evaluation


class Spent(BaseModel, frozen=True, extra="forbid", defer_build=True):
    epsilon: float
    delta: float
    rho: float


class Record(BaseModel, frozen=True, extra="forbid", defer_build=True):
    trained: str
    partner: str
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
    """Only the client has these two."""
