"""Owners of rows with the same columns each upload once, and the cloud ends with a regression model.

owner, authority, cloud   the roles, which follow `steps`. Their work is in the four folders:
guards/                   an owner's table, and the guards on it
local/                    an owner's sums
keys/                     the authority's schema and keys
pooled/                   the cloud's uploads and fit
schema, design            the columns that all share, and a row as a vector
sums, encrypted_sums      an upload, in fixed point and encrypted
model, results            model.json and model.html
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.aggregate.settings import (
    AUTHORITY,
    CLOUD,
    MIN_OWNERS,
    OWNER,
    AuthoritySettings,
    CloudSettings,
    OwnerSettings,
)
from protocols.tables.settings import DataSettings
from runtime.errors import InputError
from runtime.job import Command, Job, PartyPlan, config_arguments


def _inputs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--owner", required=True, action="append", type=Path, metavar="FILE", help="three or more tables"
    )
    plans.label(parser, required=True)
    parser.add_argument("--id", action="append", metavar="COL[,COL]", help="id columns, which are left out")
    parser.add_argument(
        "--test", type=Path, metavar="FILE", help="a table for the cloud to test the model on"
    )
    outcome = parser.add_mutually_exclusive_group()
    outcome.add_argument("--exposure", metavar="COL", help="for Poisson regression: each row's time at risk")
    outcome.add_argument("--offset", metavar="COL", help="for Poisson regression: the logarithm of that")
    outcome.add_argument(
        "--time", metavar="COL", help="for Cox regression: the time to the event or censoring"
    )
    kinds = ["logistic", "least_squares", "ridge", "poisson", "cox"]
    parser.add_argument("--model", choices=kinds, help="by default, it follows from the label and those")


def _plan(arguments: Namespace) -> list[PartyPlan]:
    if len(arguments.owner) < MIN_OWNERS:
        raise InputError(
            f"aggregate needs at least {MIN_OWNERS} owners: with fewer, the sums show one's data to another",
            "give --owner once for each.",
        )
    reading: dict[str, object] = {
        **({"id": ",".join(arguments.id).split(",")} if arguments.id else {}),
        **plans.label_values(arguments),
    }
    aside = {key: name for key in ("exposure", "offset", "time") if (name := getattr(arguments, key))}
    model = arguments.model or ("cox" if arguments.time else "poisson" if aside else None)
    if model == "poisson":  # Or an owner with only 0 and 1 would take them for classes.
        reading["types"] = {arguments.label: "number"}
    owners = [
        {
            "jobs": ["aggregate"],
            "data": {"path": plans.existing(path, arguments), **reading},
            "aggregate": aside,
        }
        for path in arguments.owner
    ]
    cloud: dict[str, object] = {"model": model} if model else {}
    if arguments.test:
        cloud["test"] = {"path": plans.existing(arguments.test, arguments), "label": arguments.label}
    return [
        *(PartyPlan(f"{OWNER}{number}", OWNER, values) for number, values in enumerate(owners, 1)),
        PartyPlan(AUTHORITY, AUTHORITY, {"aggregate": {}}),
        PartyPlan(CLOUD, CLOUD, {"aggregate": cloud}),
    ]


def _score_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="the model.json of aggregate")
    parser.add_argument("file", type=Path, metavar="FILE", help="a table with the model's columns")
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="CSV or Parquet")
    parser.add_argument("--id", action="append", metavar="COL[,COL]", help="columns to copy to the output")
    parser.add_argument(
        "--set", action="append", default=[], metavar="data.KEY=VALUE", help="how to read the table"
    )


JOB = Job(
    name="aggregate",
    summary="A regression model on the rows of several owners, from one encrypted upload each",
    package=__name__,
    roles={OWNER: [DataSettings, OwnerSettings], AUTHORITY: [AuthoritySettings], CLOUD: [CloudSettings]},
    inputs=_inputs,
    plan=_plan,
    commands=[
        Command(
            "fetch", "Get the model of aggregate, as an owner", config_arguments, f"{__name__}.commands:fetch"
        ),
        Command(
            "score",
            "Score a table with the model of aggregate",
            _score_arguments,
            f"{__name__}.commands:score",
        ),
    ],
)
