"""How a job's folder presents itself to the runtime.

`__init__.py` holds `JOB` and stays light, since every command imports it. `runtime.part` loads the rest.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from runtime.errors import InputError
from runtime.settings import Section

DEFAULT_IDS = 10_000_000


@dataclass(frozen=True)
class PartyPlan:
    """A config for `init` to write. Identities, addresses and peers are filled in."""

    name: str
    role: str
    values: Mapping[str, Any] = field(default_factory=dict)
    """Keys to set. A party without `jobs` among them is a service."""
    fellows: Sequence[str] = ()
    """Parties of its own role that it agrees to share sessions with. It pins them, and never dials them."""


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
    default_ids: int = DEFAULT_IDS
    """The quota of a grant that sets no `ids`."""
    worker_modules: Sequence[str] = ()
    """Those whose functions its opener maps. `run` has workers import them while it starts."""

    def init_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("folder", type=Path, metavar="DIR", help="where the configs go")
        self.inputs(parser)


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


def publishing_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--changes", type=Path, metavar="FILE", help="rows that replace those with their ids, or are new"
    )
    parser.add_argument("--deletions", type=Path, metavar="FILE", help="ids to remove")
    parser.add_argument("--full", action="store_true", help="start a new base, under new keys")
    parser.add_argument("--force", action="store_true", help="publish data that the check refuses")
    parser.add_argument(
        "--revert", action="store_true", help="go back to the data file, undoing all changes since"
    )


class Request(BaseModel):
    """What the operator asks a service to publish."""

    model_config = ConfigDict(defer_build=True)

    changes: Path | None = None
    deletions: Path | None = None
    full: bool = False
    force: bool = False
    revert: bool = False

    @classmethod
    def of(cls, arguments: Namespace) -> "Request":
        """From `publishing_arguments`. The service may run in another folder."""
        given = vars(arguments).items()
        return cls.model_validate(
            {key: own.absolute() if isinstance(own, Path) else own for key, own in given}
        )
