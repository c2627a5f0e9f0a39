"""How what an earlier release stored is brought to today's format.

A format is a list of migrations, of which the first takes format 1 to format 2. To change a format, add one.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from runtime.errors import BlindjoinError

T = TypeVar("T")
Document = dict[str, Any]
Migration = Callable[[Document, Path], Document]
"""Gets a document and where it lies. It runs at each reading, so it may add files but must change none."""


def require_readable(found: object, newest: int, path: Path) -> int:
    if type(found) is not int or not 1 <= found <= newest:
        raise BlindjoinError(
            f"{path.name} has format {found}, and this release reads formats up to {newest}",
            "upgrade blindjoin.",
        )
    return found


def migrated(value: T, found: object, migrations: Sequence[Callable[[T, Path], T]], path: Path) -> T:
    for migration in migrations[require_readable(found, len(migrations) + 1, path) - 1 :]:
        value = migration(value, path)
    return value


class Facts(BaseModel):
    """A part of something `Stored`, whose format covers it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Stored(Facts):
    """Typed facts with a format: those of a store's item, a record of the ledger, or a model file."""

    migrations: ClassVar[Sequence[Migration]] = ()

    @classmethod
    def parse(cls, document: Mapping[str, Any], path: Path) -> Self:
        fields = dict(document)
        found = fields.pop("format", 1)  # Some facts of format 1 do not say so.
        return cls.model_validate(migrated(fields, found, cls.migrations, path))

    def document(self, mode: str = "python") -> Document:
        return {"format": len(self.migrations) + 1, **self.model_dump(mode=mode)}
