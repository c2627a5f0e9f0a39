"""What the default noise costs a regression: held-out AUC or R² against the exact optimum's.

Run it with `python -m benchmarks.noise`. The noised fit is the product's, on shares between three threads, on
the product's encoding of the whole table. docs/accuracy.md has the figures.
"""

import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import polars
from sklearn.metrics import r2_score, roc_auc_score

from benchmarks.measuring import print_table
from protocols.tables.encode.expanding import raw_features
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from protocols.trials import generated
from tests.support.credit import LABEL, PUBLIC
from tests.train import noised, plain

ALLOWED_LOSS = 0.01
LOGISTIC_MATCHES, LINEAR_MATCHES = 4_000, 10_000


def made(columns, logistic):
    draw = np.random.default_rng(columns)
    features = generated.features(draw, 30_000, columns)
    scores = features @ draw.normal(size=columns)
    label = (
        generated.labels(draw, scores) if logistic else scores + draw.normal(0, scores.std() / 2, len(scores))
    )
    return polars.DataFrame({**generated.as_columns(features, "x"), "y": label})


def tables(public, others):
    """Title, table and label."""
    if public.exists():
        cards = polars.read_csv(public / PUBLIC.name, infer_schema_length=None).drop("ID")
        yield "`bank.csv`", polars.read_csv(public / "bank.csv", separator=";"), "y"
        for label in (LABEL, "LIMIT_BAL", "BILL_AMT1", "AGE"):
            yield f"`{PUBLIC.name}`, `{label}`", cards, label
    for columns in (10, 50):
        for logistic in (True, False):
            yield f"Generated, {columns} columns", made(columns, logistic), "y"
    for path in others:
        yield f"`{path.name}`", polars.read_csv(path, infer_schema_length=None), "label"


def encoded(table, label):
    """Features, labels, and their encoded columns."""
    settings = DataSettings(id=["row"], label=label)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Table(table.with_row_index("row"), settings, Path(scratch), binned=True) as read,
    ):
        values, encoding = np.hstack(list(read.values())), read.encoding
    return (
        raw_features(values, encoding),
        values[-1],
        encoding.words[: encoding.features] + encoding.words[-1:],
    )


def rows(arguments):
    for title, table, label in tables(arguments.public, arguments.tables):
        features, labels, columns = encoded(table, label)
        logistic, pairs = set(labels) <= {0, 1}, []
        matches = arguments.matches or (LOGISTIC_MATCHES if logistic else LINEAR_MATCHES)
        matches, measure = min(matches, len(labels)), roc_auc_score if logistic else r2_score
        for run in range(arguments.runs):
            order = np.random.default_rng(run).permutation(len(labels))
            fit, test = np.split(order, [round(0.8 * matches)])
            ours = noised.train(features[fit], labels[fit], columns=list(columns), seed=run).scores
            models = plain.optimum(features[fit], labels[fit]), ours
            pairs.append([measure(labels[test], model(features[test])) for model in models])
        exact, under_noise = np.mean(pairs, axis=0)
        figures = f"{exact:.4f}", f"{under_noise:.4f}", f"{under_noise - exact:+.4f}"
        yield (
            title,
            "AUC" if logistic else "R²",
            f"{matches:,}",
            *figures,
            bool(exact - under_noise <= ALLOWED_LOSS),
        )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path, help="further CSV files, with a column `label`")
    parser.add_argument("--public", type=Path, default=PUBLIC.parent, help="the UCI files' folder")
    parser.add_argument("--matches", type=int, help="default: 4,000 for two classes, and 10,000 for a number")
    parser.add_argument("--runs", type=int, default=20, help="each on another sample")
    print_table(["Table", "Measure", "Matches", "Exact", "Noised", "Difference"], rows(parser.parse_args()))
