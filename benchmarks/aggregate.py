"""`aggregate`: its speed, for benchmarks.targets; and, when run, its gap from the pooled fit.

python -m benchmarks.aggregate [--studies N] takes a few minutes. It runs the owners' and the cloud's own
arithmetic, with its noise and its fixed point, and leaves out only the encryption.
"""

import secrets
import time
from argparse import ArgumentParser
from collections import defaultdict
from pathlib import Path

import numpy as np
import phe
import polars as pl
from threadpoolctl import threadpool_limits

from benchmarks.measuring import ours, print_table, row
from protocols.aggregate.pooled.outcome import decide
from protocols.aggregate.pooled.rounds import ALLOWED_ERROR_GAP, ALLOWED_GAP
from protocols.aggregate.settings import CloudSettings, OwnerSettings
from runtime.errors import BlindjoinError
from tests.aggregate.plain import Plain, gaps, split
from tests.aggregate.studies import KINDS, READING, awkward_study, study

COLUMNS = 30
UNSEEN = 5000  # The gauge was set on lower seeds.
PUBLIC = Path("../shared/data")


def aggregate():
    public, _ = phe.generate_paillier_keypair(n_length=3072)
    start = time.process_time()
    for _ in range(30):
        public.encrypt(secrets.randbits(60))
    # The entries of one matrix of sums, although an owner uploads two.
    unpacked_s = (time.process_time() - start) / 30 * (COLUMNS + 2) * (COLUMNS + 3) / 2
    for owners, rows, seconds, megabytes in ((5, 200_000, 15, 1000), (100, 10_000, 30, None)):
        figures = ours("aggregate", rows=rows, columns=COLUMNS, parties=owners)
        yield row(
            f"Aggregate {owners} owners x {rows:,} x {COLUMNS}", figures["aggregate.wall_s"], " s", seconds
        )
        yield row("... largest party's memory", figures["peak_rss_mb.largest"], " MB", megabytes)
        owner_s = np.median([figures[f"cpu_s.owner{number + 1}"] for number in range(owners)])
        work = "... an owner's CPU time, reading included, against `phe` on each entry"
        yield (
            work,
            f"{unpacked_s / owner_s:.0f} times less",
            "30 times less",
            bool(unpacked_s >= 30 * owner_s),
        )


def real_tables():
    """Each with the label `y`, and a column by which owners can be unlike."""
    from sklearn.datasets import load_breast_cancer
    from statsmodels import datasets

    def shipped(name):
        return pl.DataFrame(getattr(datasets, name).load_pandas().data.to_dict("list"))

    yield "RAND health, poor health", shipped("randhie").rename({"hlthp": "y"}).drop("hlthg", "hlthf"), "lpi"
    yield "Fair's survey", shipped("fair").with_columns(y=pl.col("affairs").sign()).drop("affairs"), "age"
    yield "US election, 1996", shipped("anes96").rename({"vote": "y"}), "age"
    cancer = load_breast_cancer()
    yield "Breast cancer", pl.DataFrame(cancer.data[:, :10]).with_columns(y=cancer.target), "column_1"
    for name, file, separator, label, by in (
        ("Card default", "UCI_Credit_Card.csv", ",", "default.payment.next.month", "LIMIT_BAL"),
        ("Bank marketing", "bank.csv", ";", "y", "age"),
        ("German credit", "credit.csv", ",", "default", "amount"),
    ):
        if (PUBLIC / file).exists():
            frame = pl.read_csv(PUBLIC / file, separator=separator, infer_schema_length=None)
            yield name, frame.drop("ID", strict=False).rename({label: "y"}), by


def jobs(studies):
    """The name of a line of the table, the owners' frames, and the family."""
    for name, frame, unlike in real_tables():
        for owners in (3, 10, 50):
            for by in (None, unlike, "y") * (len(frame) >= 50 * owners):
                yield name, split(frame, by, [1 / owners] * owners), "logistic"
    draw = np.random.default_rng(0)
    for seed in range(studies):
        family, kind = draw.choice(["logistic"] * 4 + ["poisson", "cox"]), draw.choice(["alike", *KINDS])
        owners, rate = int(draw.choice([3, 3, 3, 5, 10, 20, 50])), draw.choice([0.01, 0.05, 0.2, 0.5])
        rows = min(int(draw.choice([200, 500, 1500, 5000, 15_000])), 60_000 // owners)
        if owners * rows * rate >= 40:
            frames = study(UNSEEN + seed, owners, rows, rate, kind, int(draw.choice([2, 4, 10, 20])), family)
            yield f"Generated, {kind if family == 'logistic' else family}", frames, family
    for seed in range(UNSEEN, UNSEEN + studies):
        frames, family = awkward_study(seed)
        yield f"Awkward, {family}", frames, family


def accuracy(studies, only):
    lines = defaultdict(list)
    for name, frames, family in jobs(studies):
        if only and name not in only:
            continue
        try:
            plain = Plain(frames, "y", **READING[family])
            model = plain.train(model=family)
            early = decide(plain.job, plain.history[:1], len(frames), CloudSettings(model=family)).model
        except BlindjoinError as error:
            print(f"{name}: no model: {error.message}")
            continue
        gap, error_gap = gaps(plain, model)
        early_gap = gaps(plain, early)[0] if early and model.rounds > 1 else 0
        withheld = len(model.estimated) - len(model.standard_errors)
        lines[name].append((model.rounds, early is not None, withheld, max(gap, early_gap), error_gap))
    for name, figures in sorted(lines.items()):
        rounds, early, withheld, gap, error_gap = np.array(figures).T
        cells = [len(rounds), sum(rounds == 1), int(early.sum()), int(rounds.max()), int(withheld.sum())]
        met = gap.max() <= ALLOWED_GAP and error_gap.max() <= ALLOWED_ERROR_GAP
        within_rounds = rounds.max() <= OwnerSettings().max_rounds
        yield (
            name,
            *map(str, cells),
            f"{gap.max():.2f}",
            f"{error_gap.max():.2%}",
            bool(met and within_rounds),
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--only", nargs="+", metavar="TABLE", help="these lines of the table")
    header = [
        "Table",
        "Jobs",
        "One upload",
        "... if owners leave",
        "Most rounds",
        "Withheld",
        "Coefficient",
        "Standard error",
    ]
    with threadpool_limits(1):
        print_table(header, list(accuracy(**vars(parser.parse_args()))))
