"""What a regression costs on a slow link and on a wide table, under the default noise and under `exact`."""

from benchmarks.measuring import SLOW_LINK, ours, row


def training(rows, columns, **point):
    """All columns are the provider's, and all rows match. A fifth of them is held out."""
    return ours("train", rows=rows, batch=rows, overlap=1, columns=columns, **point)


def regression_far():
    for exact in (False, True):
        figures = training(5000, 25, link=SLOW_LINK, exact=exact)
        work = "... under `exact`" if exact else "Regression, 5,000 x 25, on the slow link"
        yield row(work, figures["train.wall_s"], " s", None if exact else 6)
        yield row("... rounds", figures["train.rounds"], "")
        yield row("... traffic", figures["train.bytes"] / 1e6, " MB")


def regression_wide():
    for exact in (False, True):
        figures = training(10_000, 1000, exact=exact)
        work = "... under `exact`" if exact else "Regression, 10,000 x 1,000"
        yield row(work, figures["train.wall_s"], " s")
        yield row("... the provider's CPU time", figures["cpu_s.provider.train"], " s", None if exact else 20)
