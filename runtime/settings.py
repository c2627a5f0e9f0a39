"""The base of every part of a role config."""

from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, field_validator


class Settings(BaseModel):
    """Refuses unknown keys. The string under a field is its entry in the configuration reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        """Pydantic would read `min_matches: true` as 1."""
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation in (int, float):
            raise ValueError("it must be a number")
        return value


class Section(Settings):
    """Settings that a job adds to a role's config, under `key`."""

    key: ClassVar[str]

    def towards(self, _peer: str, /) -> Self:
        """These settings as they hold with one peer."""
        return self


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path that, if relative, starts at the config file's folder."""
