"""Logistic and linear regression on shares. The whole computation is `noised_training.train`, or
under `exact`, `fitting.train`.
"""

from typing import Annotated

from pydantic import Field

Strength = Annotated[float, Field(ge=0.001, le=1000)]
