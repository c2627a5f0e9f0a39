"""How often the 95% intervals of a noised AUC and lift hold the true value: python -m benchmarks.intervals

Each run draws fresh held-out rows, and measures them with the product's computation, on shares between three
threads. The truth is the AUC of the same two scores on millions of rows. docs/accuracy.md has the figures.
"""

from argparse import ArgumentParser
from functools import partial

import numpy as np
from scipy.stats import binom
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import print_table
from protocols.models.evaluation import measuring
from protocols.privacy.accounting import rho_of
from protocols.privacy.settings import DEFAULT_EPSILON
from tests.models.test_evaluation import measured, rows

RHO = 0.94 * rho_of(DEFAULT_EPSILON)  # What `train` leaves for these sums.
LEVEL, BY_CHANCE = 0.95, 0.001
CASES = ((800, -1), (800, -2), (8000, -2))
"""The held-out rows, and their mean logit."""


def coverage(runs):
    for count, base in CASES:
        scores, labels, _ = rows(2_000_000, runs, base=base)
        joint, alone = (roc_auc_score(labels, own) for own in scores)
        events, results = labels.mean(), []
        for seed in range(runs):
            scores, labels, _ = rows(count, seed, base=base)
            measure = partial(measuring.of_classes, rows=count)
            results.append(measured(measure, scores, labels, np.ones(count), RHO, base))
        for name, truth, estimates in (
            ("AUC", joint, [result.joint.metrics["auc"] for result in results]),
            ("Lift", joint - alone, [result.lift for result in results]),
        ):
            low, high = np.array([estimate.interval for estimate in estimates if estimate]).T
            held = (low <= truth) & (truth <= high)
            figures = f"{len(held)}", f"{held.mean():.1%}", f"±{np.mean(high - low) / 2:.3f}"
            met = held.sum() >= binom.ppf(BY_CHANCE, len(held), LEVEL)
            yield f"{count:,}", f"{events:.0%}", name, *figures, bool(met)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    header = ["Held-out rows", "Events", "Measure", "Intervals", "Held the truth", "Mean reach"]
    print_table(header, coverage(parser.parse_args().runs))
