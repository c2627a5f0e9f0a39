"""Logistic and linear regression on shares. `fitting.train` is the whole computation."""

from typing import Annotated

from pydantic import Field

Strength = Annotated[float, Field(ge=0.001, le=1000)]
