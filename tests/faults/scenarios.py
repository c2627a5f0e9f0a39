"""Small runs of every job which, between them, pass every step of every protocol's table."""

import contextlib
import itertools
import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import polars
import pytest

from protocols.blocks import shares
from protocols.models import model
from run_party import CATALOG
from runtime import logs
from runtime.config import loader
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from runtime.store.store import Store
from tests.support.hosts import Hosts, wait_for

SMALL = {"rows": 400, "columns": 3, "batch": 300, "client_columns": 1, "overlap": 0.9}
EXACT = SMALL | {"exact": True}
TINY = {"rows": 16, "columns": 2, "batch": 14, "overlap": 0.9}
OWNERS = {"rows": 300, "columns": 2}
PATIENCE = {"authority.aggregate.wait_s": 4}
HOMOMORPHIC = {"shuffle": "paillier", "mask": "lwr", "candidate_filter": "client"}
SHUFFLED = {"client.join.flow": "shuffled", "provider.join.flow": "shuffled"}
DATED = {
    f"{side}.data.{key}": value
    for side in ("client", "provider")
    for key, value in {"path": f"dated-{side}.csv", "date": "day", "period": "month"}.items()
}
NO_HANG_S = 60
SHELVES = {"join": shares.shelf, "train": model.shelf}
"""Where the jobs whose result is in the client's store keep it."""
STALE = b"stale"


@dataclass(frozen=True)
class Scenario:
    job: str
    point: dict
    settings: dict = field(default_factory=dict)
    before: tuple | None = None
    """If it has run once before, the settings that its jobs had then."""
    emptied: str | None = None
    """A service that has lost its store since."""
    changed: bool = False
    """Whether the first provider's file has had changes and deletions since."""
    dated: bool = False
    """Whether it reads copies of the tables that have a date."""
    outdated: bool = False
    """Whether the provider takes its version to be replaced at the first query."""
    short_messages: bool = False
    """Whether openings are cut into messages, as those of a large table are."""
    then: str | None = None
    """A command that the first job's party runs at the end."""
    spared: tuple = ()
    """Protocols and messages that get no fault, as the others would rightly wait for a day."""


SCENARIOS = {
    "join": Scenario("join", SMALL),
    "join with a delta": Scenario("join", SMALL, before=(), changed=True),
    "join of two providers": Scenario("join", SMALL | {"providers": 2}),
    "join of two providers with a delta": Scenario("join", SMALL | {"providers": 2}, before=(), changed=True),
    "join as of a date": Scenario("join", SMALL, DATED, dated=True),
    "shuffled join": Scenario("join", SMALL, SHUFFLED),
    "shuffled join again": Scenario("join", SMALL, SHUFFLED, before=()),
    "homomorphic": Scenario(
        "join", TINY, SHUFFLED | {f"provider.join.{key}": value for key, value in HOMOMORPHIC.items()}
    ),
    "profile": Scenario("profile", SMALL),
    "profile with long openings": Scenario("profile", SMALL, short_messages=True),
    "profile of two providers": Scenario("profile", SMALL | {"providers": 2, "batch": 400, "rows": 500}),
    "train": Scenario("train", EXACT),
    "train with long openings": Scenario("train", EXACT, short_messages=True),
    "train with two providers": Scenario("train", EXACT | {"providers": 2}),
    "trees": Scenario(
        "train",
        SMALL | {"rows": 3000, "batch": 2000},
        {"client.train.kind": "trees", "client.train.trees": 8},
    ),
    "predict": Scenario("predict", EXACT),
    "predict with two providers": Scenario("predict", EXACT | {"providers": 2}),
    "predict with a delta": Scenario("predict", EXACT, before=(), changed=True),
    "predict as data changes": Scenario("predict", EXACT, before=(), outdated=True),
    "lookup": Scenario("lookup", SMALL),
    "lookup with a delta": Scenario("lookup", SMALL, before=(), changed=True),
    "lookup with a cover": Scenario("lookup", SMALL, {"client.lookup.cover": 20}),
    "lookup after a cover": Scenario("lookup", SMALL, before=("lookup.cover=20",)),
    "lookup at an emptied cloud": Scenario("lookup", SMALL, before=(), emptied="cloud"),
    "lookup as data changes": Scenario("lookup", SMALL, before=(), outdated=True),
    "overlap": Scenario("overlap", SMALL),
    "aggregate": Scenario("aggregate", OWNERS, PATIENCE, then="fetch"),
    "aggregate in rounds": Scenario(
        "aggregate",
        OWNERS,
        {**PATIENCE, "cloud.aggregate.rounds": 3},
        then="fetch",
        spared=("aggregate.enrol", "Offer"),
    ),
}


class Run(Hosts):
    """The parties of a scenario, with short patience."""

    def __init__(self, scenario, folder):
        self.scenario, self.point = scenario, Point(**scenario.point, settings=scenario.settings)
        plans, overrides = trials.set_up(scenario.job, self.point, folder, CATALOG)
        self.jobs = [plan.name for plan in plans if "jobs" in plan.values]
        self.listed = next(plan.values["jobs"] for plan in plans if "jobs" in plan.values)
        self.services = [plan.name for plan in plans if "jobs" not in plan.values]
        self.roles = {plan.role: plan.name for plan in reversed(plans)}
        self.provider = self.roles.get("provider")
        self.settings = {
            name: ["limits.connect_s=4", "limits.drain_s=2"]
            + [override.partition(".")[2] for override in overrides if override.startswith(f"{name}.")]
            for name in self.jobs + self.services
        }
        super().__init__(folder)
        for side, day in {"provider": "2024-01-31", "client": "2024-02-01"}.items() if scenario.dated else ():
            table = polars.read_csv(folder / f"{side}.csv").with_columns(day=polars.lit(day))
            table.write_csv(folder / f"dated-{side}.csv")
        if scenario.before is not None:
            assert self.attempt(job_settings=scenario.before) == {}
            self.stop_services()
        if scenario.changed:
            shutil.copy(path := folder / f"{self.provider}.csv", folder / "earlier.csv")
            table = polars.read_csv(path).slice(5)
            table.with_columns(x0=polars.col("x0") + (polars.col("id") % 9 == 0)).write_csv(path)
        if scenario.emptied:
            shutil.rmtree(folder / "state" / scenario.emptied)

    def stop_services(self):
        for name in self.services:
            self.stop(name)

    def store(self, name):
        return contextlib.closing(Store(self.folder / "state" / name, logs.make_log()))

    def _outputs(self):
        return [path for name in self.jobs for path in (self.folder / "out" / name).glob("*.*")]

    def outdate_results(self):
        """No earlier result verifies after this. Files stay in the way, and stores as the next run needs."""
        self.since = time.time()
        for path in self._outputs():
            path.write_bytes(STALE)

    def _start_all(self, names, settings, environments, event):
        """And wait for `event` from each, so that a slow start uses up nobody's patience."""
        names = [own for own in names if own not in self.processes or self.processes[own].poll() is not None]
        for name in names:
            self.start(name, *self.settings[name], *settings, environment=environments.get(name))
        for name in names if event else ():
            wait_for(
                lambda own=name: self.events(own, event) or self.processes[own].poll() is not None, event
            )

    def attempt(self, faults=None, job_settings=(), last_job_alone=False):
        """Start whatever is not running, and let the jobs end. Returns the errors of those that failed."""
        environments = {name: {"FAULT": json.dumps(fault)} for name, fault in (faults or {}).items()}
        if self.scenario.outdated:
            environments.setdefault(self.provider, {})["OUTDATED_ONCE"] = "1"
        for name in self.jobs + self.services if self.scenario.short_messages else ():
            environments.setdefault(name, {})["SHORT_MESSAGES"] = "1"
        self.attempted = self.listed[-1:] if last_job_alone else self.listed
        job_settings = [*job_settings, f"jobs={json.dumps(self.attempted)}"]
        self.outdate_results()
        self._start_all(self.services, (), environments, "listening")
        first, *others = self.jobs
        self._start_all([first], job_settings, environments, "table read" if faults and others else None)
        if faults and others:
            time.sleep(1)  # So that the first, which gets the fault, has to wait for the others.
        self._start_all(others, job_settings, environments, None)
        statuses = {name: self.processes[name].wait(NO_HANG_S) for name in self.jobs}
        failures = {name: (status, self.log(name)) for name, status in statuses.items() if status}
        if self.scenario.then and not failures:
            name, command = self.jobs[0], self.scenario.then
            done = self.run(
                name, *self.settings[name], command=command, status=None, environment=environments.get(name)
            )
            return {name: (done.returncode, done.stderr)} if done.returncode else {}
        return failures

    def verify(self, or_earlier=False):
        stale = [path for path in self._outputs() if path.read_bytes() == STALE]
        for name, job in itertools.product(self.jobs, SHELVES.keys() & self.attempted):
            with self.store(name) as store:
                item = SHELVES[job](
                    store, shares.filed_under(loader.load(self.config(name), CATALOG))
                ).current()
            stale += [item.path] if item.created < self.since else []
        assert not stale, f"left from an earlier run: {stale}"
        try:
            self._verify_in(self.folder)
        except trials.WrongAnswerError:
            # A start that fails to publish leaves the version before it serving, whole.
            if not (or_earlier and self.scenario.changed and self.events(self.provider, "publishing failed")):
                raise
            with tempfile.TemporaryDirectory() as view:
                for path in self.folder.iterdir():
                    target = path.with_name("earlier.csv") if path.name == f"{self.provider}.csv" else path
                    (Path(view) / path.name).symlink_to(target)
                self._verify_in(Path(view))
        if (
            self.scenario.then == "fetch"
        ):  # The cloud rightly keeps its model, so the fresh copy vouches for it.
            fetched, kept = (self.folder / "out" / name / "model.json" for name in (self.jobs[0], "cloud"))
            assert fetched.read_bytes() == kept.read_bytes()

    def _verify_in(self, folder):
        for name in self.jobs:
            trials.trial_of(self.scenario.job, CATALOG).verify(folder, self.point, CATALOG, name)

    def succeed(self, faults=None):
        if self.scenario.changed and not faults:
            self._start_all(self.services, (), {}, "listening")
            self.run(self.provider, *self.settings[self.provider], command="publish")
        assert self.attempt(faults) == {}, [self.log(name) for name in self.services]
        self.verify()


@contextlib.contextmanager
def small_disk(path):
    """A real file system, which can really fill up."""
    path.mkdir(parents=True, exist_ok=True)
    before = shutil.move(path, path.with_suffix(".before"))
    path.mkdir()
    mounting = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", path]
    if not shutil.which("mount") or subprocess.run(mounting, capture_output=True).returncode:
        pytest.skip("needs the privilege to mount a small file system")
    try:
        shutil.copytree(before, path, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
