"""A credit-card table for tests whose point is not that very table."""

import numpy as np
import polars

from tests.support.commands import ROOT

PUBLIC = ROOT.parent / "shared" / "data" / "UCI_Credit_Card.csv"
LABEL = "default.payment.next.month"


def credit_table(**reading):
    """The public table if it is beside the checkout, and otherwise a generated one of its shape."""
    return polars.read_csv(PUBLIC if PUBLIC.exists() else _generated(30_000).write_csv().encode(), **reading)


def _generated(rows):
    draw = np.random.default_rng(1)
    risk = draw.normal(size=rows)
    limits = 10_000 * draw.integers(1, 80, rows)
    columns = {
        "ID": np.arange(1, rows + 1),
        "LIMIT_BAL": ["5e+05" if limit == 500_000 else str(limit) for limit in limits],  # As R writes it.
        "SEX": draw.integers(1, 3, rows),
        "EDUCATION": draw.integers(0, 7, rows),
        "MARRIAGE": draw.integers(0, 4, rows),
        "AGE": draw.integers(21, 80, rows),
        "PAY_0": np.rint(risk + draw.normal(size=rows)).astype(int),
        "BILL_AMT1": (limits * draw.uniform(-0.05, 1, rows)).astype(int),
        LABEL: (risk + draw.logistic(size=rows) > 1.5).astype(int),
    }
    return polars.DataFrame(columns)
