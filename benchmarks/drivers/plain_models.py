# /// script
# dependencies = ["lightgbm==4.7.0", "optbinning==1.0.0", "pandas"]
# ///
"""The peers of `benchmarks.accuracy`, in an environment of their own.

For each folder named, it trains both on training.csv, and writes their AUC on test.csv to peers.json.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from lightgbm import LGBMClassifier
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score


def measure(folder):
    training, test = (pd.read_csv(folder / name).drop(columns="id") for name in ("training.csv", "test.csv"))
    labels, test_labels = training.pop("label"), test.pop("label")
    texts = [name for name in training if not pd.api.types.is_numeric_dtype(training[name])]

    levels = {name: pd.CategoricalDtype(training[name].dropna().unique()) for name in texts}
    trees = LGBMClassifier(max_depth=4, num_leaves=16, n_jobs=1, verbose=-1)
    trees.fit(training.astype(levels), labels)
    seen = {name: test[name].where(test[name].isin(own.categories)) for name, own in levels.items()}
    scores = {"trees": trees.predict_proba(test.assign(**seen).astype(levels))}

    objects = dict.fromkeys(texts, object)
    card = Scorecard(BinningProcess(list(training), categorical_variables=texts), LogisticRegression())
    card.fit(training.astype(objects), labels, metric_special="empirical", metric_missing="empirical")
    scores["scorecard"] = card.predict_proba(test.astype(objects))
    return {kind: roc_auc_score(test_labels, own[:, 1]) for kind, own in scores.items()}


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        (folder / "peers.json").write_text(json.dumps(measure(folder)))
