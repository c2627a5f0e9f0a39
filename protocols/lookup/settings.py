"""The provider's and the client's settings for `lookup`."""

import json
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from protocols.tables.settings import Text
from runtime.config.schema import Name
from runtime.settings import Section


def _or_else(advice: str) -> WrapValidator:
    """Pydantic would name the first kind of a union only."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValueError:
            raise ValueError(advice) from None

    return WrapValidator(validate)


View = Annotated[Literal["all"] | list[Text], _or_else("write all, or a list such as [region, balance]")]
Cover = Annotated[
    Literal["all"] | Annotated[int, Field(ge=1, strict=True)], _or_else("write all, or a number of records")
]


def subject_of(view: View) -> str:
    """Clients that see the same columns share a table."""
    return json.dumps(view)


class ProviderLookupSettings(Section):
    key: ClassVar[str] = "lookup"

    columns: dict[Name, View] = Field(default_factory=dict)
    """For each client that is granted lookup, the columns that it may see beside the id: a list, or `all`."""
    max_table_mb: int = Field(default=4000, ge=1)
    """The limit on a sealed table, in which every record is padded to the length of the longest."""


class ClientLookupSettings(Section):
    key: ClassVar[str] = "lookup"

    cover: Cover = "all"
    """The records among which each id hides from the provider. With a number, the provider learns a bucket of
    about so many for each id, and the cloud need not hold the table."""
    format: Literal["csv", "xlsx", "parquet"] = "csv"
    """The format of the result. Parquet keeps the types of the provider's columns."""
