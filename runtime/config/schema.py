"""The part of a role config that every party has. Jobs add their sections to it."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from runtime.errors import InputError, RefusedError
from runtime.job import DEFAULT_IDS
from runtime.settings import ConfigPath, Section, Settings

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
S = TypeVar("S", bound=Section)


class Endpoint(NamedTuple):
    host: str
    port: int


def endpoint(address: str) -> Endpoint:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 1 << 16 or set(host) & set("/@ ?#"):
        raise ValueError("write it as HOST:PORT")
    return Endpoint(host.strip("[]"), int(port))


def _checked_address(address: str) -> str:
    endpoint(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


class IdentityFiles(Settings):
    certificate: ConfigPath
    """This party's certificate. Its peers get a copy."""
    key: ConfigPath
    """Its private key, which never leaves this host."""


class Peer(Settings):
    role: str
    """The only role that this peer may play."""
    certificate: ConfigPath
    """The peer's certificate, pinned: no other is accepted for it."""
    address: Address | None = None
    """HOST:PORT, for a peer that this party dials."""


class Grant(Settings):
    sessions: int = Field(default=1000, ge=0)
    """Sessions that the client may open in one period."""
    ids: int = Field(default=DEFAULT_IDS, ge=0)
    """Ids that it may bring in one period. For `predict` and `lookup`, the default is 100000."""
    per: Literal["day", "month", "ever"] = "month"
    """The period, by the calendar, in UTC."""
    names: bool = True
    """For `profile` and reasons: whether the client sees the columns' names."""
    edges: bool = False
    """For `profile`: whether it sees what each bin holds: its edges, level or special code."""
    reasons: int = Field(default=0, ge=0, le=4)
    """For `predict`: how many of this side's columns each score may name as its reasons."""

    @model_validator(mode="before")
    @classmethod
    def _empty_means_defaults(cls, value: object) -> object:
        return {} if value is None else value


class Limits(Settings):
    connect_s: float = Field(default=60, gt=0)
    """How long to keep trying a peer that cannot be reached."""
    silence_s: float = Field(default=10, ge=2)
    """A peer with no heartbeat for this long counts as dead."""
    idle_s: float = Field(default=600, ge=1)
    """How long to wait for a live peer that neither sends nor computes."""
    session_s: float = Field(default=86_400, ge=1)
    """The deadline of a whole session."""
    call_s: float = Field(default=30, gt=0)
    """The deadline of one call to `Scorer`, `Lookup` or `serve`. Each id adds a millisecond."""
    drain_s: float = Field(default=30, ge=0)
    """How long a service that is told to stop lets running sessions finish."""
    sessions: int = Field(default=256, ge=1)
    """Sessions that a service holds at once, running or queued. Scoring and lookups have as many again."""
    sessions_per_peer: int = Field(default=64, ge=1)
    """Sessions that it holds at once for one peer."""
    running: int = Field(default=8, ge=1)
    """Batch sessions that it runs at once. One peer gets half of them. The rest wait in a queue."""
    memory_mb: int | None = Field(default=None, ge=1)
    """Memory for its batch sessions together. By default, three quarters of what its host or cgroup
    has, less 256 MB."""
    queue_s: float = Field(default=3600, ge=0)
    """How long a session may wait in that queue."""
    stored_mb: int = Field(default=10_000, ge=1)
    """Disk that one client's joins, models and running sessions may take in a service's store."""
    batch_ids: int = Field(default=5_000_000, ge=1)
    """Ids that a client may bring to one session."""
    batch_cells: int = Field(default=200_000_000, ge=1)
    """Rows times encoded columns that a client may bring to one session."""
    table_rows: int = Field(default=50_000_000, ge=1)
    """Rows of a peer's table that a service stores for it."""
    tables_mb: int = Field(default=200_000, ge=1)
    """Disk that one provider's tables, of all jobs and versions, may take in a cloud's store."""

    def require_within(self, key: Literal["batch_ids", "batch_cells", "table_rows"], amount: int) -> None:
        if amount > (limit := getattr(self, key)):
            whole, unit = key.split("_")
            raise RefusedError(f"a {whole} may hold {limit} {unit} (limits.{key})")


class Retention(Settings):
    versions: int = Field(default=2, ge=1)
    """How many published versions a service keeps, the current one included."""
    results: int = Field(default=20, ge=1)
    """How many joins it keeps with each peer, beside those that a stored model was trained on."""


class WorkerSettings(Settings):
    count: int | None = Field(default=None, ge=1)
    """Workers for CPU work. By default, one for each core."""
    ray: Address | None = None
    """HOST:PORT of this party's own Ray cluster. Its workers see this party's secrets."""


class Config(Settings):
    name: Name
    """This party's name in logs and reports. By default, the name of the config file."""
    role: str
    """The part that it plays in its jobs."""
    identity: IdentityFiles
    listen: Address | None = None
    """HOST:PORT on which a service listens."""
    jobs: list[str] = Field(default_factory=list)
    """The jobs that it runs, in order, unless it is a service."""
    peers: dict[Name, Peer]
    """The parties that this one deals with, by name. A provider lists the other providers beside which it
    agrees to serve."""
    policy: dict[Name, dict[str, Grant]] = Field(default_factory=dict)
    """A service's grants: peer, then job, then quota. What is not granted is refused."""
    store: ConfigPath
    """The folder of this party's private state. By default, `state/NAME`."""
    output: ConfigPath
    """The folder of its results. By default, `out/NAME`."""
    monitor: Address | None = None
    """HOST:PORT for a service's `/health` and `/metrics`, in plain HTTP. Off by default."""
    limits: Limits = Field(default_factory=Limits)
    retention: Retention = Field(default_factory=Retention)
    workers: WorkerSettings = Field(default_factory=WorkerSettings)

    _path: Path = PrivateAttr()
    _overrides: tuple[str, ...] = PrivateAttr()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.listen) == bool(self.jobs):
            raise ValueError("set either listen (for a service) or jobs (for any other party)")
        if strangers := self.policy.keys() - self.peers.keys():
            raise ValueError(f"policy names {min(strangers)}, which is not under peers")
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def overrides(self) -> tuple[str, ...]:
        return self._overrides

    def has(self, kind: type[Section]) -> bool:
        return isinstance(getattr(self, kind.key, None), kind)

    def section(self, kind: type[S]) -> S:
        section = getattr(self, kind.key, None)
        if not isinstance(section, kind):
            raise InputError(f'{self.path}: the section "{kind.key}" is missing')
        return section

    def towards(self, peer: str) -> Self:
        """This config as it holds with one peer."""
        return self.model_copy(
            update={key: own.towards(peer) for key, own in self if isinstance(own, Section)}
        )

    def require_role(self, role: str) -> None:
        if self.role != role:
            raise InputError(f"{self.path} has the role {self.role}, and this needs the role {role}")

    def peers_in(self, role: str) -> list[str]:
        return [name for name, peer in self.peers.items() if peer.role == role]

    def only_peer(self, role: str) -> str:
        names = self.peers_in(role)
        if len(names) != 1:
            raise InputError(
                f'{self.path}: "peers" must hold exactly one {role}, and holds {len(names)}',
                f"this job works with one {role}: give it a config that lists only that one."
                if names
                else None,
            )
        return names[0]

    def grants(self, job: str) -> bool:
        return any(job in jobs for jobs in self.policy.values())
