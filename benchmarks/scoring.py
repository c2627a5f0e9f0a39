"""Scores against a large table, one at a time and in a batch, beside what the curve alone costs."""

import os
import statistics

import polars

import blindjoin
from benchmarks.measuring import row, run_client, serving, timed
from protocols.crypto import curve, x25519

BATCH = 10_000


def _curve_s(ids):
    """An id takes three X25519: to blind, to answer and to unblind. Here on all cores, with nothing else."""
    points, scalar = curve.hash_to_points([b"%d" % number for number in range(1024)]), curve.fresh_scalar()
    return 3 * ids * timed(lambda: x25519.multiply(points, scalar), 9) / len(points) / os.cpu_count()


def predict(rows=10**6):
    with serving("predict", rows=rows, columns=5, batch=BATCH, client_columns=3) as hosts:

        def step(*settings):
            return run_client(hosts, "jobs=[predict]", *settings)["predict"]

        sealing_s = hosts.report("client")["steps"]["predict"]["table_s"]
        yield row(f"Seal {rows:,} scores, and download them", sealing_s, " s", 12)
        step("jobs=[train, predict]", "train.kind=trees")
        times = [step()["wall_s"] for _ in range(5)]
        yield row(
            "Score 10,000 ids with trees: the job, from file to file", statistics.median(times), " s", 0.2
        )
        table = polars.read_csv(hosts.folder / "client.csv", infer_schema=False)
        with blindjoin.Scorer(hosts.config("client")) as scorer:
            yield row("... on an open link", timed(lambda: scorer.score_table(table), 7), " s", 0.2)
            yield row("... their X25519 alone, on all cores", _curve_s(BATCH), " s")
            records = iter(table.to_dicts())
            yield row(
                "One score on an open link", 1000 * timed(lambda: scorer.score(next(records)), 2000), " ms", 2
            )
            whole_s = timed(lambda: scorer.answer([next(records)]), 2000)
            yield row("... with its fallback, reasons, marks and drift", 1000 * whole_s, " ms")
