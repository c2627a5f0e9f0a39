"""`train` in experiments."""

import contextlib
import json
from pathlib import Path

import numpy as np

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models.model import Floats, ModelHalf
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS
from protocols.train.settings import TrainSettings
from protocols.trials import generated, plain
from runtime import logs
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store


def _opened(folder: Path, client: str) -> tuple[Floats, Floats, Floats]:
    """In the join's order: features, labels, and the logits of the client's last model."""
    with contextlib.ExitStack() as stack:
        own, other = (
            stack.enter_context(contextlib.closing(Store(folder / "state" / name, logs.make_log())))
            for name in (client, PROVIDER)
        )
        last = ModelHalf.last(own, PROVIDER)
        partner = ModelHalf.load(other, client, last.id)
        items = shares.shelf(own, PROVIDER).get(last.join), shares.shelf(other, client).get(last.join)
        if not (partner and items[0] and items[1]):
            raise WrongAnswerError("a half of the model or of its join is not stored")
        tables, logits = [], []
        for side, half in ((PROVIDER, partner), (CLIENT, last)):
            with (
                StoredJoin(items[0]).columns_of(side) as first,
                StoredJoin(items[1]).columns_of(side) as second,
            ):
                cells = np.ldexp((first.read() + second.read()).view(np.int64), -FRACTION_BITS)
            words = half.encoding.words
            tables.append(cells * [word.scale for word in words] + [word.shift for word in words])
            logits.append(half.score(tables[-1][:, : half.encoding.features]))
    table = np.hstack(tables)
    return table[:, :-1], table[:, -1], logits[0] + logits[1]


def _verify(folder: Path, point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    rows = json.loads((folder / "out" / client / "report.json").read_text())["steps"]["train"][
        "training_rows"
    ]
    features, labels, logits = (own[:rows] for own in _opened(folder, client))
    gaps = plain.gaps(features, labels, logits, point.settings.get("client.train.C", TrainSettings().C))
    if not gaps["log_loss_gap"] <= plain.ALLOWED_LOSS_GAP:
        raise WrongAnswerError("the log-loss is not that of the optimum")
    return gaps


TRIAL = Trial(generated.labelled_tables, _verify)
