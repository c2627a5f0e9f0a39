"""How well a model does on a table with labels."""

from pathlib import Path

import numpy as np

from protocols.aggregate.model import Model
from protocols.arrays import Floats
from protocols.tables.encode.encoding import Column, EncodedColumn, Encoding
from protocols.tables.features import read_features
from protocols.tables.profile import read_columns
from protocols.tables.settings import DataSettings
from protocols.tables.summary import NO_LABEL
from runtime.errors import InputError
from runtime.logs import Log

_LEAST_PROBABILITY = 1e-15


def _path(settings: DataSettings) -> Path:
    if settings.path is None or settings.label is None:
        raise InputError('the key "aggregate.test" needs both path and label')
    return settings.path


def check(settings: DataSettings) -> list[str]:
    return read_columns(_path(settings), settings)[1].lines()


def _with_label(encoding: Encoding, name: str) -> Encoding:
    """The label as more features: its value, whether it is missing, and whether it is of neither class."""
    classes = encoding.columns[-1].categories
    word = EncodedColumn(name=name, source=name, kind="number", shift=0, scale=1)
    kinds: list[dict[str, object]] = [{}, {"kind": "missing"}]
    if classes:
        kinds = [{"kind": "level", "code": 1}, {"kind": "level", "code": 2}, {"kind": "pooled"}]
    extra = [word.model_copy(update=kind) for kind in kinds]
    column = Column(name=name, kind="category" if classes else "number", categories=[*classes, None])
    words = encoding.words[: encoding.features] + extra
    return Encoding(words=words, features=len(words), columns=[*encoding.feature_columns, column])


def _ranking(scores: Floats, labels: Floats) -> dict[str, float]:
    """From the two classes' distributions over the distinct scores, so that ties count half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    negative, positive = (np.bincount(ranks, weights) / weights.sum() for weights in (1 - labels, labels))
    probabilities = np.where(labels == 1, scores, 1 - scores).clip(_LEAST_PROBABILITY, 1)
    return {
        "accuracy": float(np.mean((scores > 0.5) == labels)),
        "auc": float(positive @ (negative.cumsum() - negative / 2)),
        "ks": float(np.abs(negative.cumsum() - positive.cumsum()).max()),
        "log_loss": float(-np.log(probabilities).mean()),
    }


def measure(model: Model, settings: DataSettings, log: Log) -> dict[str, float]:
    if model.kind in ("poisson", "cox"):
        raise InputError(f"aggregate.test is not for a {model.kind} model", "remove it.")
    path, features = _path(settings), model.encoding.features
    stream = read_features(path, settings, _with_label(model.encoding, settings.label or ""))
    parts = [
        np.column_stack([model.score(block.features[:, :features]), block.features[:, features:]])
        for block in stream
    ]
    scores, labels, missing, *unknown = np.concatenate(parts).T if parts else np.empty((3, 0))
    if np.any(unknown):
        raise InputError(
            f"{path}: the label has a value that is neither of the model's two classes.", "spell them alike."
        )
    scores, labels = scores[missing == 0], labels[missing == 0]
    stream.summary.rows, stream.summary.columns[settings.label or ""] = len(labels), "label"
    stream.summary.skip(NO_LABEL, int(missing.sum()))
    log.info("table read", lines=stream.summary.lines())
    if len(np.unique(labels)) < 2:
        raise InputError(
            f"{path}: the label must have at least two values for a test.", "check aggregate.test."
        )
    metrics = _ranking(scores, labels) if model.encoding.columns[-1].categories else {}
    if model.kind != "logistic":
        error = float(np.mean((scores - labels) ** 2))
        metrics |= {"rmse": error**0.5, "r2": 1 - error / float(labels.var())}
    return {"rows": len(labels), **metrics}
