"""Small runs of every job which, between them, pass every step of every protocol's table."""

import contextlib
import json
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest

from run_party import CATALOG
from runtime.experiments import trials
from runtime.experiments.design import Point
from tests.support.hosts import Hosts

SMALL = {"rows": 400, "columns": 3, "batch": 300, "client_columns": 1, "overlap": 0.9}
TINY = {"rows": 16, "columns": 2, "batch": 14, "overlap": 0.9}
HOMOMORPHIC = {"shuffle": "paillier", "mask": "lwr", "candidate_filter": "client"}
NO_HANG_S = 60


@dataclass(frozen=True)
class Scenario:
    job: str
    point: dict
    settings: dict = field(default_factory=dict)
    prepared: bool = False
    """Whether it has run once before."""


SCENARIOS = {
    "join": Scenario("join", SMALL),
    "join again": Scenario("join", SMALL, prepared=True),
    "homomorphic": Scenario(
        "join", TINY, {f"provider.join.{key}": value for key, value in HOMOMORPHIC.items()}
    ),
    "train": Scenario("train", SMALL),
    "predict": Scenario("predict", SMALL),
    "lookup": Scenario("lookup", SMALL),
    "lookup with a cover": Scenario("lookup", SMALL, {"client.lookup.cover": 20}),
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
        if scenario.prepared:
            self.succeed()
            self.stop_services()

    def stop_services(self):
        for name in self.services:
            self.stop(name)

    def attempt(self, faults=None, job_settings=()):
        """Start whatever is not running, and let the jobs end. Returns the errors of those that failed."""
        for name in self.services + self.jobs:
            if name not in self.processes or self.processes[name].poll() is not None:
                fault = (faults or {}).get(name)
                settings = [*self.settings[name], *(job_settings if name in self.jobs else ())]
                self.start(name, *settings, environment=fault and {"FAULT": json.dumps(fault)})
        statuses = {name: self.processes[name].wait(NO_HANG_S) for name in self.jobs}
        return {name: (status, self.log(name)) for name, status in statuses.items() if status}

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
