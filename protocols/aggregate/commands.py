"""The commands `fetch` and `score`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import polars as pl

from protocols.aggregate import owner
from protocols.aggregate.model import Model
from protocols.aggregate.results import write_results
from protocols.aggregate.settings import OWNER
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import Summary
from protocols.tables.write import require_other_file, write_table
from runtime.cli.commands import on_party
from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party


def _caution(model: Model) -> None:
    for caution in model.cautions:
        print(f"caution: {caution}", file=sys.stderr)


@on_party(OWNER)
async def fetch(party: Party, _arguments: Namespace, _catalog: Catalog) -> None:
    model = await owner.fetch(party)
    path = await party.workers.run(write_results, model, party.config.output)
    print(f"{path}: a {model.kind} model from {model.owners} owners, of job {model.job}")
    _caution(model)


def read_model(path: Path) -> Model:
    try:
        return Model.parse(json.loads(path.read_bytes()), path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a whole model of aggregate", "fetch it again.") from None


def score_table(model: Model, source: Source, settings: DataSettings) -> tuple[pl.DataFrame, Summary]:
    """The id columns, if the settings name any, and `score`, in the order of the rows."""
    stream = read_features(source, settings, model.encoding)
    parts, totals = [], np.zeros(model.encoding.features)
    for block in stream:
        parts.append(pl.DataFrame([*block.typed_ids, pl.Series("score", model.score(block.features))]))
        totals += block.features.sum(axis=0)
    for word, total in zip(model.encoding.words, totals, strict=False):
        if word.kind == "pooled" and total:  # Many of these may mean that a level is spelled another way.
            stream.summary.columns[word.source] += f", {total:,.0f} scored as other"
    if not parts:
        raise InputError(f"{stream.summary.source}: the table has no rows.")
    return pl.concat(parts, how="vertical_relaxed"), stream.summary


def score(arguments: Namespace, _catalog: Catalog) -> None:
    require_other_file(arguments.output, arguments.file, arguments.model)
    reading = {"id": ",".join(arguments.id).split(",")} if arguments.id else {}
    for assignment in arguments.set:
        loader.override(reading, assignment.removeprefix("data."))
    settings = loader.validate(DataSettings, reading, Path("--set"))
    _caution(model := read_model(arguments.model))
    scores, summary = score_table(model, arguments.file, settings)
    write_table(scores, arguments.output)
    print(*summary.lines(), f"{arguments.output}: {scores.height:,} scores", sep="\n")
