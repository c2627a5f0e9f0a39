"""Profiles and models as Python objects: data frames to work with, and the report for a notebook to show."""

import html
import json
from dataclasses import dataclass, field
from typing import Self

import polars as pl

from protocols.aggregate import results as aggregate_report
from protocols.aggregate.commands import read_model
from protocols.aggregate.model import Model as Pooled
from protocols.models import registry
from protocols.models.model import ModelHalf
from protocols.reports import model as model_report
from protocols.reports import profile as profile_report
from protocols.roles import CLIENT, PROVIDER
from protocols.train import exporting
from runtime import logs
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.store.migrations import Document, require_readable
from runtime.store.store import Store

_NO_REPORT = "<p>A model of release 0.1.0 has no report.</p>"


def _frame(rows: list[Document]) -> pl.DataFrame:
    return pl.read_json(json.dumps(rows).encode(), infer_schema_length=None)


@dataclass(frozen=True)
class _Result:
    document: Document = field(repr=False)
    """What its JSON file holds."""
    page: str = field(repr=False)
    """Its HTML report."""

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        style = "width: 100%; height: 60em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


@dataclass(frozen=True)
class Profile(_Result):
    columns: pl.DataFrame
    bins: pl.DataFrame = field(repr=False)
    segments: pl.DataFrame = field(repr=False)

    @classmethod
    def of(cls, config: Config) -> Self:
        if not (path := config.output / "profile.json").exists():
            raise InputError(f"there is no {path}", "run the job profile first.")
        document = json.loads(path.read_bytes())
        require_readable(document.get("format"), profile_report.FORMAT, path)
        columns = document["columns"]
        bins = [
            {"owner": own["owner"], "name": own["name"], **each} for own in columns for each in own["bins"]
        ]
        figures = [{key: value for key, value in own.items() if key != "bins"} for own in columns]
        providers = document["providers"]
        segments = [{**each, "owner": own["owner"]} for own in providers for each in own["segments"]]
        tables = map(_frame, (figures, bins, segments))
        return cls(document, profile_report.page(document), *tables)


def _table(half: ModelHalf) -> pl.DataFrame:
    if half.card:
        return pl.DataFrame(half.card.table(half.encoding))
    if half.forest:
        return pl.DataFrame([*half.forest.importances.items()], ["column", "importance"], orient="row")
    rows = [(None, half.intercept), *(half.coefficients or {}).items()]
    return pl.DataFrame(rows, {"column": pl.String, "coefficient": pl.Float64}, orient="row")


def _metrics(half: ModelHalf) -> pl.DataFrame:
    rows = []
    if evaluation := half.record and half.record.evaluation:
        models = {
            "joint": evaluation.joint.metrics,
            "client_only": evaluation.client_only.metrics,
            "lift": {evaluation.headline: evaluation.lift},
        }
        for provider, other in evaluation.without.items():
            models[f"without {provider}"] = {evaluation.headline: other.metric}
            models[f"lost without {provider}"] = {evaluation.headline: other.lost}
        rows = [
            (model, metric, own.value, *(own.interval or (None, None)))
            for model, metrics in models.items()
            for metric, own in metrics.items()
            if own
        ]
    schema = {"model": pl.String, "metric": pl.String, **dict.fromkeys(("value", "low", "high"), pl.Float64)}
    return pl.DataFrame(rows, schema, orient="row")


@dataclass(frozen=True)
class Model(_Result):
    table: pl.DataFrame
    """Points, importances or coefficients."""
    metrics: pl.DataFrame

    @classmethod
    def of(cls, config: Config, name: str | None) -> Self:
        if config.role not in (CLIENT, PROVIDER):
            return cls._of_aggregate(read_model(config.output / "model.json"))
        with Store(config.store, logs.make_log()) as store:
            half = exporting.find(store, config, "model", name and registry.id_of(store, name)).facts(
                ModelHalf
            )
        page = model_report.page(half) if half.record else _NO_REPORT
        return cls(half.document("json"), page, _table(half), _metrics(half))

    @classmethod
    def _of_aggregate(cls, model: Pooled) -> Self:
        rows = [
            (
                name,
                value,
                model.standard_errors.get(name),
                *model.intervals.get(name, (None, None)),
                model.p_values.get(name),
            )
            for name, value in model.coefficients.items()
        ]
        figures = dict.fromkeys(("coefficient", "standard_error", "low", "high", "p_value"), pl.Float64)
        table = pl.DataFrame(rows, {"column": pl.String, **figures}, orient="row")
        page = _NO_REPORT if model.rows is None else aggregate_report.page(model)
        return cls(model.document("json"), page, table, pl.DataFrame())
