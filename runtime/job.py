"""How a job's folder presents itself to the runtime.

`__init__.py` holds `JOB` and stays light, since every command imports it. `steps.py` holds
`PROTOCOLS`, and each `<role>.py` holds that role's `PART`; a party imports only its own.
For experiments, `trial.py` holds a `TRIAL`.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runtime.errors import InputError
from runtime.settings import Section

if TYPE_CHECKING:
    from runtime.party import Party
    from runtime.session import Session
    from runtime.steps import Protocol

Hook = Callable[["Party"], Awaitable[None]]


@dataclass(frozen=True)
class Answer:
    """A service's side of one protocol."""

    protocol: "Protocol"
    play: Callable[["Session"], Awaitable[None]]
    needs_grant: bool = False
    """Whether the opener must be granted this job in `policy`. Each session then counts against its quota."""


@dataclass(frozen=True)
class Part:
    """All that one role does in one job."""

    run: Hook | None = None
    """The job itself, for a party that lists it under `jobs`."""
    answers: Sequence[Answer] = ()
    publish: Hook | None = None
    """Prepares a version if the data changed. Runs at start and on `publish`, if the job is granted."""
    serve: Hook | None = None
    """Runs beside the sessions for as long as the service does."""
    settle: Hook | None = None
    """Awaited at the end of a simulation, for work that outlasts the last session."""
    check: Callable[["Party"], list[str]] | None = None
    """Reads this role's input as the job would, and says how. Raises what the job would raise."""
    status: Callable[["Party"], list[str]] | None = None


@dataclass(frozen=True)
class PartyPlan:
    """A config for `init` to write. Identities, addresses and peers are filled in."""

    name: str
    role: str
    values: Mapping[str, Any] = field(default_factory=dict)
    """Keys to set. A party without `jobs` among them is a service."""


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    arguments: Callable[[ArgumentParser], None]
    target: str
    """`module:function`, imported when the command runs and called with the arguments and the catalog."""


def config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a role config")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")


@dataclass(frozen=True)
class Job:
    name: str
    summary: str
    package: str
    roles: Mapping[str, Sequence[type[Section]]]
    """Each role that takes part, with the config sections that it reads."""
    inputs: Callable[[ArgumentParser], None]
    """Declares what `init` asks for."""
    plan: Callable[[Namespace], list[PartyPlan]]
    commands: Sequence[Command] = ()

    def init_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR", help="where the configs go")
        self.inputs(parser)

    def part(self, role: str) -> Part:
        part: Part = import_module(f"{self.package}.{role}").PART
        return part

    @property
    def protocols(self) -> Sequence["Protocol"]:
        protocols: Sequence[Protocol] = import_module(f"{self.package}.steps").PROTOCOLS
        return protocols


class Catalog:
    """The jobs that the runtime was handed."""

    def __init__(self, packages: Sequence[str]) -> None:
        self.packages = tuple(packages)
        jobs: list[Job] = [import_module(package).JOB for package in packages]
        self.jobs = {job.name: job for job in jobs}
        self.roles = sorted({role for job in jobs for role in job.roles})

    def job(self, name: str) -> Job:
        if name not in self.jobs:
            raise InputError(f'there is no job "{name}", only {", ".join(self.jobs)}')
        return self.jobs[name]

    def jobs_of(self, role: str) -> list[Job]:
        return [job for job in self.jobs.values() if role in job.roles]
