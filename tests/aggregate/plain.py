"""The arithmetic of `aggregate` without its encryption, and the answers that it is compared with."""

import itertools

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from protocols.aggregate.collection import Collection
from protocols.aggregate.model import Model
from protocols.aggregate.own_table import OwnTable
from protocols.aggregate.schema_agreement import agree
from protocols.aggregate.settings import CloudSettings
from protocols.aggregate.steps import Job
from protocols.crypto import summing
from protocols.tables.encode.expanding import raw_features
from protocols.tables.settings import DataSettings


def people(rows, seed, shift=0.0):
    draw = np.random.default_rng(seed)
    age, dose = draw.normal(50 + shift, 12, rows), draw.lognormal(0, 1, rows)
    ward = draw.choice(["east", "west"], rows)
    logit = 0.06 * (age - 50) - 0.3 * dose + 0.5 * (ward == "east")
    ill = np.where(draw.random(rows) < 1 / (1 + np.exp(-logit)), "yes", "no")
    return pl.DataFrame({"age": age, "dose": dose, "ward": ward, "ill": ill})


def split(frame, by=None, shares=(0.15, 0.3, 0.55)):
    frame = frame.sort(by, maintain_order=True) if by else frame.sample(fraction=1, shuffle=True, seed=1)
    ends = np.rint(np.cumsum([0, *shares]) * len(frame)).astype(int)
    return [frame[start:stop] for start, stop in itertools.pairwise(ends)]


class Plain:
    """`on_time` owners agree the schema, and the rest come late."""

    def __init__(self, frames, label, on_time=None, **reading):
        self.tables = [OwnTable(frame, DataSettings(label=label, **reading)) for frame in frames]
        profiles = {seat: table.profile for seat, table in enumerate(self.tables[:on_time])}
        self.agreement = agree(profiles, len(frames))
        self.rows = [table.conform(self.agreement.schema, self.agreement.assured) for table in self.tables]
        self.design = self.rows[0].design

    def entries(self, weights=()):
        limit, design = summing.limit(len(self.rows)), self.design
        return sum(design.to_integers(design.sums(rows.blocks(), list(weights)), limit) for rows in self.rows)

    def train(self, **settings):
        job = Job(id="0" * 32, modulus=b"", seats=len(self.rows), table=self.agreement.schema)
        collection = Collection(id=job.id, job=job, owners=[], started=0, sums=[self.entries().tobytes()])
        while not isinstance(outcome := collection.outcome(CloudSettings(**settings)), Model):
            collection.points.append(outcome[0])
            collection.sums.append(self.entries(outcome[1].weights).tobytes())
        return outcome

    def pooled(self, model):
        """All owners' features, as their guards left them, and their labels."""
        values = np.hstack([rows.values for rows in self.rows])
        return raw_features(values, model.encoding), np.concatenate([rows.labels for rows in self.rows])


def one_hot(frame):
    """Each number, and a flag for each level: of two levels, for the second only."""
    columns = []
    for column in frame:
        if column.dtype == pl.String:
            levels = column.unique().sort()
            columns += [(column == level).to_numpy() for level in levels[len(levels) == 2 :]]
        else:
            columns.append(column.to_numpy())
    return np.column_stack(columns).astype(float)


def standardised(features):
    features = features[:, np.ptp(features, axis=0) > 0]
    return (features - features.mean(axis=0)) / features.std(axis=0)


def optimum(features, labels):
    """The probabilities of scikit-learn's model."""
    features = standardised(features)
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-10, max_iter=200).fit(features, labels)
    return fitted.predict_proba(features)[:, 1]
