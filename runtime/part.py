"""What a role does in a job. A job's `ROLE.py` holds that role's `PART`, and a party imports only its own."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from runtime.job import Catalog, Job
from runtime.party import Party
from runtime.protocol.steps import Protocol
from runtime.publication import Publication
from runtime.session import Session

Hook = Callable[[Party], Awaitable[None]]


@dataclass(frozen=True)
class Answer:
    """A service's side of one protocol."""

    protocol: Protocol
    play: Callable[[Session], Awaitable[None]]
    needs_grant: bool = False
    """Whether `policy` must grant the opener this job. `play` calls `session.charge` once it can serve."""
    urgent: bool = False
    """A caller waits for each answer, so its work goes ahead of batch work. `play` does not `reserve`."""
    greeting: Callable[[Party], dict[str, str]] = lambda _party: {}
    """For the hello that lets a dialler in. It runs on the event loop."""


@dataclass(frozen=True)
class Note:
    """What a job knows of a stored item."""

    text: str
    in_use: str | None = None
    """Why it must not be removed."""
    alias: str | None = None
    """A name that commands take in place of its id."""


@dataclass(frozen=True)
class Part:
    run: Hook | None = None
    """The job itself, for a party that lists it under `jobs`."""
    answers: Sequence[Answer] = ()
    publish: Callable[[Publication], Awaitable[None]] | None = None
    """Prepares what the job will serve, if it is granted. Nothing is served before every job is ready."""
    tidy: Hook | None = None
    """Tells peers which versions are left of a job that is no longer granted. Runs after each switch."""
    serve: Hook | None = None
    """Runs beside the sessions for as long as the service does."""
    settle: Hook | None = None
    """Awaited at the end of a simulation, for work that outlasts the last session."""
    check: Callable[[Party], list[str]] | None = None
    """Reads this role's input as the job would, and says how. Raises what the job would raise."""
    status: Callable[[Party], list[str]] | None = None
    notes: Callable[[Party], dict[str, Note]] | None = None
    """For `status` and `remove`, by the item's name."""


def part_of(job: Job, role: str) -> Part:
    part: Part = import_module(f"{job.package}.{role}").PART
    return part


def parts_of(catalog: Catalog, role: str) -> dict[str, Part]:
    return {job.name: part_of(job, role) for job in catalog.jobs_of(role)}


def protocols_of(job: Job) -> Sequence[Protocol]:
    protocols: Sequence[Protocol] = import_module(f"{job.package}.steps").PROTOCOLS
    return protocols
