"""A points scorecard: logistic regression on each column's weight of evidence (WOE).

binning     from counts by bin to merged bins and their WOE, in the clear
choosing    which columns enter, by information value and correlation, in the clear
fitting     the whole computation on shares
clear       the same on one owner's own rows, for the client-only model
card        one owner's whole points, and the scale
sql         a card as a query
"""

from typing import Annotated

from pydantic import Field

BaseScore = Annotated[float, Field(ge=-1e6, le=1e6)]
BaseOdds = Annotated[float, Field(ge=1e-3, le=1e6)]
Pdo = Annotated[float, Field(ge=1, le=200)]
BASE_SCORE, BASE_ODDS, PDO = 600.0, 50.0, 20.0
