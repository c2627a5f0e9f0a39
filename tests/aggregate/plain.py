"""The arithmetic of `aggregate` without its encryption, and the answers that it is compared with."""

import itertools

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

from protocols.aggregate.guards.own_table import OwnTable
from protocols.aggregate.keys.schema_agreement import agree
from protocols.aggregate.local.contribution import contribution
from protocols.aggregate.pooled.outcome import Round, decide, first_family
from protocols.aggregate.settings import CloudSettings, OwnerSettings
from protocols.aggregate.steps import Job, Request
from protocols.aggregate.sums import Layout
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


def table_of(frame, label="ill", own=None, **reading):
    return OwnTable(frame, DataSettings(label=label, **reading), OwnerSettings(**own or {}))


class Plain:
    """`on_time` owners agree the schema, and the rest come late. `own` is their `aggregate` section."""

    def __init__(self, frames, label, on_time=None, own=None, **reading):
        self.tables = [table_of(frame, label, own, **reading) for frame in frames]
        profiles = {seat: table.profile for seat, table in enumerate(self.tables[:on_time])}
        self.agreement = agree(profiles, len(frames))
        self.rows = [table.conform(self.agreement.schema, self.agreement.assured) for table in self.tables]
        self.job = Job(id="0" * 32, modulus=b"", seats=len(frames), table=self.agreement.schema)
        self._points = [[]] * len(frames)

    def sums(self, request):
        """What the cloud decrypts."""
        layout, limit, total = Layout.of(self.job, request), summing.limit(len(self.rows)), 0
        for seat, rows in enumerate(self.rows):
            sums, self._points[seat] = contribution(self.job, rows, request, self._points[seat])
            total += layout.to_integers(sums, limit)
        return layout.from_integers(total)

    def train(self, stay=True, **settings):
        """Unless the owners `stay`, the first model that the cloud publishes. It keeps the `history`."""
        settings, point, self.history = CloudSettings(**settings), [], []
        request = Request(round=1, family=first_family(self.job, settings), weights=[])
        while True:
            self.history.append(Round(request.family, point, self.sums(request)))
            outcome = decide(self.job, self.history, len(self.rows), settings)
            leaving = not stay or len(self.history) >= OwnerSettings().max_rounds
            if not outcome.request or (outcome.model and leaving):
                return outcome.model
            request, point = outcome.request, outcome.point

    def pooled(self, model):
        """All owners' features, as their guards left them, and their labels."""
        values = np.hstack([np.array(rows.values) for rows in self.rows])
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


def pooled_fit(plain, model):
    """statsmodels on the rows as the guards leave them: the names of the terms, and its fit."""
    import statsmodels.api as sm  # Slow to load.

    features, labels = plain.pooled(model)
    names = list(model.estimated)
    columns = features[:, [list(model.coefficients).index(name) for name in names]]
    start = [*map(model.coefficients.get, names)]  # From its own start, statsmodels diverges on far values.
    if model.kind == "cox":
        times = np.concatenate([rows.times for rows in plain.rows])
        strata = np.repeat(np.arange(len(plain.rows)), list(map(len, plain.rows)))
        return names, sm.PHReg(times, columns, labels, strata=strata, ties="efron").fit(start_params=start)
    columns = np.column_stack([columns, np.ones(len(labels))])
    if model.kind == "linear":
        return names, sm.OLS(labels, columns).fit()
    if model.kind == "logistic":
        return names, sm.GLM(labels, columns, sm.families.Binomial()).fit(tol=1e-12)
    offsets = None if plain.rows[0].offsets is None else np.concatenate([rows.offsets for rows in plain.rows])
    poisson = sm.GLM(labels, columns, sm.families.Poisson(), offset=offsets)
    return names, poisson.fit([*start, model.intercept], tol=1e-12)


def penalised_fit(plain, model):
    """scikit-learn's logistic model of those rows: the intercept and each term, and their standard errors."""
    features, labels = plain.pooled(model)
    names, sources = list(model.coefficients), [word.source for word in model.encoding.words]
    used = np.ptp(features, axis=0) > 0
    for source in model.references:
        if len(held := [place for place in np.flatnonzero(used) if sources[place] == source]) == 2:
            used[held[0]] = False
    means, deviations = features[:, used].mean(axis=0), features[:, used].std(axis=0)
    columns = np.column_stack([np.ones(len(labels)), (features[:, used] - means) / deviations])
    solver = LogisticRegression(C=model.C, solver="newton-cholesky", tol=1e-10, max_iter=200)
    fitted = solver.fit(columns[:, 1:], labels).predict_proba(columns[:, 1:])[:, 1]
    penalty = np.diag(np.arange(len(means) + 1) > 0) / model.C
    covariance = np.linalg.inv(columns.T * (fitted * (1 - fitted)) @ columns + penalty)

    slopes = np.zeros((len(names), len(means) + 1))
    slopes[used, 1:] = np.diag(1 / deviations)
    references = {source: slopes[names.index(name)] for source, name in model.references.items()}
    terms = [np.r_[1, -means / deviations] + sum(references.values())]
    for place in map(names.index, model.estimated):
        terms.append(slopes[place] - references.get(sources[place], 0))
    terms = np.array(terms)
    return terms @ np.r_[solver.intercept_, solver.coef_[0]], np.sqrt(
        (terms @ covariance * terms).sum(axis=1)
    )


def gaps(plain, model):
    """From the pooled fit: the worst coefficient, in standard errors; and the worst standard error given."""
    own = [model.coefficients[name] for name in model.estimated]
    own_errors = [model.standard_errors.get(name, np.nan) for name in model.estimated]
    if model.C:
        own = [model.intercept, *own]
        own_errors = [model.intercept_test.standard_error if model.intercept_test else np.nan, *own_errors]
        values, errors = penalised_fit(plain, model)
    else:
        fit = pooled_fit(plain, model)[1]
        values, errors = fit.params[: len(own)], fit.bse[: len(own)]
    return np.abs((own - values) / errors).max(), np.nanmax([0, *np.abs(own_errors / errors - 1)])
