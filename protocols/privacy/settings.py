"""Each side's settings for the noise."""

from typing import ClassVar, Literal

from pydantic import Field, field_validator

from runtime.settings import Section

DEFAULT_EPSILON = 5.0
LEAST_EPSILON, MOST_EPSILON = 0.1, 100.0


class PrivacySettings(Section):
    key: ClassVar[str] = "privacy"

    epsilon: float | Literal["exact"] = DEFAULT_EPSILON
    """What one model or profile may reveal of one person, from 0.1 to 100, at delta = 1e-6. The strictest
    side's value holds. `exact` turns the noise off if every side says so, and then results can give people
    away."""
    monthly_epsilon: float = Field(default=25.0, ge=0, le=1e9)
    """The cap on all that one peer gets in a calendar month: by default, ten models and a hundred joins."""

    @field_validator("epsilon", mode="before")
    @classmethod
    def _number_or_exact(cls, value: object) -> object:
        number = isinstance(value, int | float) and not isinstance(value, bool)
        if value == "exact" or (number and LEAST_EPSILON <= value <= MOST_EPSILON):  # type: ignore[operator]
            return value
        raise ValueError(f"it must be a number from {LEAST_EPSILON:g} to {MOST_EPSILON:g}, or exact")
