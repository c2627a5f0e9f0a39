"""`profile` in experiments and fault tests."""

import json
from pathlib import Path

import numpy as np

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import MAX_BINS, MISSING, NO_RECORD, Encoding
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.trials import generated
from runtime import logs
from runtime.job import Catalog
from runtime.protocol.steps import seats_of
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store

_ALLOWED_DEVIATIONS = 7


def _encoding(folder: Path, party: str, join: str) -> Encoding:
    with Store(folder / "state" / party, logs.make_log()) as store:
        for partner in store.shelf("joins").names():
            if item := shares.shelf(store, partner).get(join):
                return StoredJoin(item).encoding
    raise WrongAnswerError("a half of the profile's join is not stored")


def _verify(folder: Path, point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    profiled = json.loads((folder / "out" / client / "profile.json").read_text())
    table = generated.plain_join(folder, point.providers)
    labels, errors = table[generated.LABEL].to_numpy(), []
    columns = {(column["owner"], column["name"]): column for column in profiled["columns"]}
    for owner in (*seats_of(PROVIDER, point.providers), CLIENT):
        encoding = _encoding(folder, client if owner == CLIENT else owner, profiled["join"])
        bins = np.vstack([block.bins for block in read_features(table, DataSettings(), encoding)])
        bins[bins == MISSING] = NO_RECORD  # A generated record has no empty cell.
        first = owner == CLIENT or point.providers == 1
        for column, own in zip(encoding.feature_columns, bins.T, strict=True):
            plain = np.bincount(2 * own + labels, minlength=2 * MAX_BINS).reshape(-1, 2)[
                first : len(column.bins)
            ]
            found = [
                (cell["good"], cell["bad"])
                for cell in columns.pop((owner, column.name), {"bins": []})["bins"]
            ]
            if len(found) != len(plain):
                raise WrongAnswerError("a column's bins are not those of its encoding")
            errors.append(abs(found - plain).max())
    if columns or max(errors) > _ALLOWED_DEVIATIONS * (profiled["privacy"]["deviation"] or 0):
        raise WrongAnswerError("the counts are not those of the plain join")
    return {"largest_count_error": float(max(errors))}


TRIAL = Trial(generated.labelled_tables, _verify)
