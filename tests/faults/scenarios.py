"""Small runs of every job which, between them, pass every step of every protocol's table."""

import contextlib
import json
import shutil
import subprocess
import time
from dataclasses import dataclass, field

import pytest

from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.hosts import Hosts

SMALL = {"rows": 400, "columns": 3, "batch": 300, "client_columns": 1, "overlap": 0.9}
TINY = {"rows": 16, "columns": 2, "batch": 14, "overlap": 0.9}
OWNERS = {"rows": 300, "columns": 2}
PATIENCE = {"authority.aggregate.wait_s": 4}
HOMOMORPHIC = {"shuffle": "paillier", "mask": "lwr", "candidate_filter": "client"}
NO_HANG_S = 60


@dataclass(frozen=True)
class Scenario:
    job: str
    point: dict
    settings: dict = field(default_factory=dict)
    before: tuple | None = None
    """If it has run once before, the settings that its jobs had then."""
    emptied: str | None = None
    """A service that has lost its store since."""
    outdated: bool = False
    """Whether the provider takes its version to be replaced at the first query."""
    then: str | None = None
    """A command that the first job's party runs at the end."""


SCENARIOS = {
    "join": Scenario("join", SMALL),
    "join again": Scenario("join", SMALL, before=()),
    "homomorphic": Scenario(
        "join", TINY, {f"provider.join.{key}": value for key, value in HOMOMORPHIC.items()}
    ),
    "train": Scenario("train", SMALL),
    "predict": Scenario("predict", SMALL),
    "predict as data changes": Scenario("predict", SMALL, before=(), outdated=True),
    "lookup": Scenario("lookup", SMALL),
    "lookup with a cover": Scenario("lookup", SMALL, {"client.lookup.cover": 20}),
    "lookup after a cover": Scenario("lookup", SMALL, before=("lookup.cover=20",)),
    "lookup at an emptied cloud": Scenario("lookup", SMALL, before=(), emptied="cloud"),
    "lookup as data changes": Scenario("lookup", SMALL, before=(), outdated=True),
    "overlap": Scenario("overlap", SMALL),
    "aggregate": Scenario("aggregate", OWNERS, PATIENCE, then="fetch"),
    "aggregate in rounds": Scenario(
        "aggregate", OWNERS, {**PATIENCE, "cloud.aggregate.rounds": 3}, then="fetch"
    ),
}


class Run(Hosts):
    """The parties of a scenario, with short patience."""

    def __init__(self, scenario, folder):
        self.scenario, self.point = scenario, Point(**scenario.point, settings=scenario.settings)
        plans, overrides = trials.set_up(scenario.job, self.point, folder, CATALOG)
        self.jobs = [plan.name for plan in plans if "jobs" in plan.values]
        self.services = [plan.name for plan in plans if "jobs" not in plan.values]
        self.roles = {plan.role: plan.name for plan in reversed(plans)}
        self.settings = {
            name: ["limits.connect_s=4", "limits.drain_s=2"]
            + [override.partition(".")[2] for override in overrides if override.startswith(f"{name}.")]
            for name in self.jobs + self.services
        }
        super().__init__(folder)
        if scenario.before is not None:
            assert self.attempt(job_settings=scenario.before) == {}
            self.stop_services()
        if scenario.emptied:
            shutil.rmtree(folder / "state" / scenario.emptied)

    def stop_services(self):
        for name in self.services:
            self.stop(name)

    def attempt(self, faults=None, job_settings=()):
        """Start whatever is not running, and let the jobs end. Returns the errors of those that failed."""
        environments = {name: {"FAULT": json.dumps(fault)} for name, fault in (faults or {}).items()}
        if self.scenario.outdated:
            environments.setdefault("provider", {})["OUTDATED_ONCE"] = "1"
        for name in self.services + self.jobs:
            if name not in self.processes or self.processes[name].poll() is not None:
                settings = [*self.settings[name], *(job_settings if name in self.jobs else ())]
                self.start(name, *settings, environment=environments.get(name))
                if faults and name == self.jobs[0] and len(self.jobs) > 1:
                    time.sleep(1.5)  # So that the first, which gets the fault, has to wait for the others.
        statuses = {name: self.processes[name].wait(NO_HANG_S) for name in self.jobs}
        failures = {name: (status, self.log(name)) for name, status in statuses.items() if status}
        if self.scenario.then and not failures:
            name, command = self.jobs[0], self.scenario.then
            done = self.run(
                name, *self.settings[name], command=command, status=None, environment=environments.get(name)
            )
            return {name: (done.returncode, done.stderr)} if done.returncode else {}
        return failures

    def verify(self):
        for name in self.jobs:
            trials.trial_of(self.scenario.job, CATALOG).verify(self.folder, self.point, CATALOG, name)

    def succeed(self, faults=None):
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
