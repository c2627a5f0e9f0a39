"""Running every party of a folder as its own process, over TLS on loopback."""

import asyncio
import contextlib
import dataclasses
import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime import config_file, logs, report
from runtime.config import Config
from runtime.errors import BlindjoinError, InputError
from runtime.files import open_private, private_folder, write_json
from runtime.job import Catalog
from runtime.processes import child_environment, module_command
from runtime.report import StepRecord
from runtime.shaping import LinkShape, shaped
from runtime.tasks import together

READY, RECORD, FINISHED, FAILED = "ready", "record", "finished", "failed"
_UNSHOWN = {"listening", "published", "publishing failed"}
_LAST_WORDS_S = 1.0


@dataclass(frozen=True)
class Orders:
    config: str
    overrides: list[str]
    packages: list[str]
    jobs: list[str]
    """What any party of this simulation will run. A service prepares for nothing else."""
    listener: int | None


def load_folder(folder: Path, catalog: Catalog, overrides: Sequence[str] = ()) -> list[Config]:
    """Every `*.yaml` in `folder`. `overrides` are PARTY.KEY=VALUE, where PARTY is a file's name."""
    paths = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if not paths:
        raise InputError(f"{folder} holds no role configs", "make them with: run-party init")
    own: dict[str, list[str]] = {name: [] for name in paths}
    for override in overrides:
        name, _, assignment = override.partition(".")
        if name not in own:
            raise InputError(f'--set: there is no party "{name}", only {", ".join(paths)}')
        own[name].append(assignment)
    return [config_file.load(path, catalog, own[name]) for name, path in paths.items()]


class _Child:
    def __init__(self, config: Config, process: asyncio.subprocess.Process, log: logs.Log) -> None:
        self.config = config
        self.process = process
        self.records: list[StepRecord] = []
        self.peak_rss_mb = 0.0
        self.failure: dict[str, Any] = {}
        self.ready = asyncio.Semaphore(0)
        self.reader = asyncio.create_task(self._read(log))

    def tell(self, line: str) -> None:
        if self.process.stdin and self.process.returncode is None:
            self.process.stdin.write(line.encode() + b"\n")

    async def _read(self, log: logs.Log) -> int:
        with open(private_folder(self.config.output) / "log.jsonl", "wb", opener=open_private) as copy:
            while self.process.stdout and (line := await self.process.stdout.readline()):
                with contextlib.suppress(ValueError):  # A killed party's last line may be cut short.
                    event = json.loads(line)
                    if event["event"] != logs.PROGRESS:
                        copy.write(line)
                    self._handle(event, log)
        return await self.process.wait()

    def _handle(self, event: dict[str, Any], log: logs.Log) -> None:
        text, level = event.pop("event"), event.pop("level")
        del event["time"]
        if text == READY:
            self.ready.release()
        elif text == RECORD:
            self.records.append(StepRecord(**event["record"]))
        elif text == FINISHED:
            self.peak_rss_mb = event["peak_rss_mb"]
        elif text == FAILED:
            self.failure = event
        elif text not in _UNSHOWN:
            getattr(log, level)(text, **event)

    def error(self) -> BlindjoinError:
        status = self.process.returncode
        place = f" at {self.failure['at']}" if "at" in self.failure else ""
        message = self.failure.get("error", f"its process died with status {status}") + place
        kind = InputError if status == InputError.exit_status else BlindjoinError
        return kind(f"{self.config.name}: {message}", self.failure.get("hint"))


async def _conduct(children: list[_Child]) -> None:
    services = [child for child in children if child.config.listen]
    jobs = [child for child in children if not child.config.listen]

    async def advance(group: list[_Child], to_the_end: bool) -> None:
        for child in group:
            child.tell("")
        for child in group:
            await (asyncio.shield(child.reader) if to_the_end else child.ready.acquire())

    for child in children:
        await child.ready.acquire()
    await advance(services, to_the_end=False)  # They publish.
    await advance(jobs, to_the_end=True)
    await advance(services, to_the_end=False)  # They settle.
    await advance(services, to_the_end=True)


async def _watch(children: list[_Child]) -> None:
    """Raise the first cause: a party that only relays another's failure gives way to that party."""
    for reader in asyncio.as_completed([asyncio.shield(child.reader) for child in children]):
        if await reader:
            failed = [child for child in children if child.reader.done() and child.reader.result()]
            if all(child.failure.get("relayed") for child in failed):
                others = [child.reader for child in children if not child.reader.done()]
                if others:
                    await asyncio.wait(others, timeout=_LAST_WORDS_S, return_when=asyncio.FIRST_COMPLETED)
                failed = [child for child in children if child.reader.done() and child.reader.result()]
            raise min(failed, key=lambda child: child.failure.get("relayed", False)).error()


async def _stop(child: _Child) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.process.kill()
    await asyncio.wait([child.reader])


def _make_missing_identities(configs: list[Config]) -> None:
    for config in configs:
        files = config.identity
        if not files.certificate.exists() and not files.key.exists():
            from runtime.identity import generate

            generate(config.name, files.certificate, files.key)


def _owner_of(configs: list[Config], certificate: Path) -> Config | None:
    with contextlib.suppress(OSError):
        pinned = certificate.read_bytes()
        return next((other for other in configs if other.identity.certificate.read_bytes() == pinned), None)
    return None


async def simulate(
    folder: Path,
    catalog: Catalog,
    log: logs.Log,
    overrides: Sequence[str] = (),
    link: LinkShape | None = None,
) -> dict[str, Any]:
    """Run to the end, and return the report, which is also written to `out/report.json`."""
    configs = load_folder(folder, catalog, overrides)
    _make_missing_identities(configs)
    (folder / "out" / "report.json").unlink(missing_ok=True)
    jobs = [job for config in configs for job in config.jobs]
    children: list[_Child] = []
    async with contextlib.AsyncExitStack() as exits:
        exits.callback(logs.clear_bars)
        listeners = {
            config.name: exits.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            for config in configs
            if config.listen
        }
        ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
        routes = {name: await exits.enter_async_context(shaped(port, link)) for name, port in ports.items()}
        for config in configs:
            # Whatever addresses the configs hold, a simulation never dials out of this machine.
            own = [*config.overrides, "monitor=null"]
            for name, peer in config.peers.items():
                other = _owner_of(configs, peer.certificate)
                route = routes.get(other.name) if other else None
                own.append(f"peers.{name}.address=" + (f"127.0.0.1:{route}" if route else "null"))
            listener = listeners[config.name].fileno() if config.listen else None
            if config.listen:
                own.append(f"listen=127.0.0.1:{ports[config.name]}")
            process = await asyncio.create_subprocess_exec(
                *module_command("runtime.supervised"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=child_environment(no_proxy="*"),
                pass_fds=[] if listener is None else [listener],
                process_group=0,
                limit=1 << 26,
            )
            children.append(child := _Child(config, process, log))
            exits.push_async_callback(_stop, child)
            orders = Orders(str(config.path), own, list(catalog.packages), jobs, listener)
            child.tell(json.dumps(dataclasses.asdict(orders)))
        for server in listeners.values():
            server.close()  # So that a dead service refuses its diallers.
        await together(_conduct(children), _watch(children))
    combined = report.combine(
        {child.config.name: child.records for child in children},
        {child.config.name: child.peak_rss_mb for child in children},
    )
    write_json(folder / "out" / "report.json", combined)
    return combined
