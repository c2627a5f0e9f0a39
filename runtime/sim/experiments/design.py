"""An experiment's YAML file, and the points that it spans."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from runtime.config import loader
from runtime.settings import Settings
from runtime.sim.slow_link import LinkShape


class Point(Settings):
    rows: int = Field(default=10_000, ge=1)
    """The provider's rows, or each owner's."""
    columns: int = Field(default=10, ge=0)
    """The provider's feature columns, or the owners'."""
    text_bytes: int = Field(default=0, ge=0)
    """The length of one more column of the provider's, which holds random letters."""
    batch: int = Field(default=1000, ge=1)
    """A client's rows."""
    client_columns: int = Field(default=0, ge=0)
    """A client's feature columns, beside its label."""
    overlap: float = Field(default=0.5, ge=0, le=1)
    """The part of a client's ids that the provider holds."""
    providers: int = Field(default=1, ge=1)
    """Each has so many rows and columns, and holds another draw of the client's ids."""
    parties: int | None = Field(default=None, ge=1)
    """Clients, which run at once (by default one), or owners (by default three)."""
    sessions: int = Field(default=1, ge=1)
    """How often each client runs its last job."""
    exact: bool = False
    """Whether all sides turn the noise off, as with `init --exact`."""
    link: LinkShape = Field(default_factory=LinkShape)
    seed: int = 0
    """For the tables. Each repeat adds one."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """ROLE.KEY: VALUE, for every party in that role. Under `fixed` and `sweep`, write these as plain keys."""


class Plot(Settings):
    x: str
    """A swept key."""
    y: list[str]
    """Columns of the table, each in a panel of its own, such as `join.wall_s`."""
    log_x: bool = False
    log_y: bool = False


class Design(Settings):
    title: str
    job: str
    repeats: int = Field(default=1, ge=1)
    fixed: dict[str, Any] = Field(default_factory=dict)
    """Keys of a point that stay the same."""
    sweep: dict[str, list[Any]]
    """Keys of a point, with the values to try. Every combination is run."""
    plot: Plot | None = None
    """Each combination of the other swept keys is one line, through the medians of the repeats."""

    def points(self, path: Path) -> Iterator[tuple[dict[str, Any], Point]]:
        for values in itertools.product(*self.sweep.values()):
            swept = dict(zip(self.sweep, values, strict=True))
            keys = self.fixed | swept
            settings = {key: keys.pop(key) for key in list(keys) if "." in key}
            yield swept, loader.validate(Point, {**keys, "settings": settings}, path)
