"""One checked simulation: the job makes the tables, and compares what came out with plain text."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from runtime import scaffold
from runtime.errors import BlindjoinError
from runtime.job import Catalog, PartyPlan
from runtime.logs import Log
from runtime.sim import simulation
from runtime.sim.experiments.design import Point


class WrongAnswerError(BlindjoinError):
    def __init__(self, what: str) -> None:
        super().__init__(f"the answer differs from plain text: {what}")


@dataclass(frozen=True)
class Trial:
    make: Callable[[Path, Point], Sequence[object]]
    """Writes tables into the folder, and returns the inputs of `init`."""
    verify: Callable[[Path, Point, Catalog, str], dict[str, float]]
    """Checks the result of the named client or owner. Returns any measures of its quality."""


def _for_all(values: dict[str, Any], first: str, names: list[str]) -> dict[str, Any]:
    """Whatever a config says of the first client, it says of all."""
    if first in values:
        return dict.fromkeys(names, values[first])
    return {
        key: _for_all(value, first, names) if isinstance(value, dict) else value
        for key, value in values.items()
    }


def _parties(plans: list[PartyPlan], point: Point) -> list[PartyPlan]:
    """The plans with the sole client, if there is just one, repeated, and with quotas out of the way."""
    services = [plan for plan in plans if "jobs" not in plan.values]
    clients = [plan for plan in plans if "jobs" in plan.values]
    if len(clients) == 1:
        first, jobs = clients[0], clients[0].values["jobs"]
        values = {**first.values, "jobs": jobs + jobs[-1:] * (point.sessions - 1)}
        names = [first.name + (str(number + 1) if number else "") for number in range(point.parties or 1)]
        clients = [PartyPlan(name, first.role, values) for name in names]
        policy = {first.name: {job: {"sessions": 10**9, "ids": 10**12} for job in jobs}}
        for index, plan in enumerate(services):
            if "policy" in plan.values:
                values = _for_all({**plan.values, "policy": policy}, first.name, names)
                services[index] = dataclasses.replace(plan, values=values)
    return services + clients


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            flat[prefix + key] = value
    return flat


def trial_of(job: str, catalog: Catalog) -> Trial:
    trial: Trial = import_module(f"{catalog.job(job).package}.trial").TRIAL
    return trial


def set_up(job: str, point: Point, folder: Path, catalog: Catalog) -> tuple[list[PartyPlan], list[str]]:
    """Write tables and configs. Returns the parties, and the overrides for the simulation."""
    inputs = trial_of(job, catalog).make(folder, point)
    plans = _parties(scaffold.plans_for(job, folder, inputs, catalog), point)
    scaffold.write(folder, plans, catalog)
    overrides = []
    for setting, value in point.settings.items():
        role, _, key = setting.partition(".")
        names = [plan.name for plan in plans if plan.role == role] or [role]
        overrides += [f"{name}.{key}={scaffold.as_yaml(value)}" for name in names]
    os.sync()  # Or the first party to store something would wait for these tables to reach the disk.
    return plans, overrides


async def run_trial(job: str, point: Point, folder: Path, catalog: Catalog, log: Log) -> dict[str, Any]:
    """Every number of the report as `STEP.KEY`, with totals, peak memory and the job's own measures."""
    plans, overrides = set_up(job, point, folder, catalog)
    report = await simulation.simulate(folder, catalog, log, overrides, point.link)
    measures: dict[str, float] = {}
    for plan in plans:
        if "jobs" in plan.values:
            measures |= trial_of(job, catalog).verify(folder, point, catalog, plan.name)
    steps = report["steps"].values()
    peaks = {name: party["peak_rss_mb"] for name, party in report["parties"].items()}
    return _flat(
        {
            **report["steps"],
            "total": {
                key: round(sum(step[key] for step in steps), 4) for key in ("wall_s", "cpu_s", "bytes")
            },
            "peak_rss_mb": {"largest": max(peaks.values()), **peaks},
            "cpu_s": {
                name: round(sum(step["cpu_s"] for step in party["steps"].values()), 4)
                for name, party in report["parties"].items()
            },
            **{
                f"cpu_s.{name}": {step: own["cpu_s"] for step, own in party["steps"].items()}
                for name, party in report["parties"].items()
            },
            **measures,
        }
    )
