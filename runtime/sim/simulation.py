"""Running every party of a folder as its own process, over TLS on loopback."""

import asyncio
import contextlib
import dataclasses
import json
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime import logs, report
from runtime.compute.processes import child_environment, module_command
from runtime.config.loader import load_folder
from runtime.config.schema import Config
from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog, Request
from runtime.report import StepRecord
from runtime.sim.slow_link import LinkShape, shaped
from runtime.store.files import open_private, private_folder, write_json
from runtime.tasks import cancel, together

READY, RECORD, FINISHED, FAILED = "ready", "record", "finished", "failed"
_UNSHOWN = {"listening", "published", "publishing failed"}
_LAST_WORDS_S = 1.0
_LONGEST_LOG_LINE = 1 << 26


@dataclass(frozen=True)
class Orders:
    config: str
    role: str
    overrides: list[str]
    jobs: list[str]
    """What any party of this simulation will run. A service prepares for nothing else."""
    control: int
    """A pipe on which each byte lets the party go on from where it last reported ready."""
    log: int
    listener: int | None

    @property
    def descriptors(self) -> list[int]:
        return [self.control, self.log] + ([] if self.listener is None else [self.listener])

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)


class _Child:
    def __init__(self, config: Config, control: int, events: int, log: logs.Log) -> None:
        self.config = config
        self.records: list[StepRecord] = []
        self.peak_rss_mb: float | None = None
        self.failure: dict[str, Any] = {}
        self.ready = asyncio.Semaphore(0)
        self.reader = asyncio.create_task(self._read(events, log))
        self._control = control

    @property
    def failed(self) -> bool:
        return self.reader.done() and self.peak_rss_mb is None

    def release(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._control, b"\n")

    async def close(self) -> None:
        os.close(self._control)
        await cancel(self.reader)

    async def _read(self, events: int, log: logs.Log) -> None:
        lines = asyncio.StreamReader(_LONGEST_LOG_LINE)
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), os.fdopen(events, "rb")
        )
        path = private_folder(self.config.output) / "log.jsonl"
        with contextlib.closing(pipe), open(path, "wb", opener=open_private) as copy:
            # A killed party's last line may be cut short.
            while (line := await lines.readline()).endswith(b"\n"):
                event = json.loads(line)
                if event["event"] not in (logs.PROGRESS, READY):
                    copy.write(line)
                self._handle(event, log)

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
        place = f" at {self.failure['at']}" if "at" in self.failure else ""
        message = self.failure.get("error", "its process died") + place
        kind = InputError if self.failure.get("status") == InputError.exit_status else BlindjoinError
        return kind(f"{self.config.name}: {message}", self.failure.get("hint"))


async def _conduct(children: list[_Child]) -> None:
    services = [child for child in children if child.config.listen]
    jobs = [child for child in children if not child.config.listen]

    async def advance(group: list[_Child], to_the_end: bool) -> None:
        for child in group:
            child.release()
        for child in group:
            await (asyncio.shield(child.reader) if to_the_end else child.ready.acquire())

    for child in children:
        await child.ready.acquire()
    await advance(services, to_the_end=False)  # They publish.
    await advance(jobs, to_the_end=True)
    if not any(child.failed for child in jobs):
        await advance(services, to_the_end=False)  # They settle.
        await advance(services, to_the_end=True)


async def _watch(children: list[_Child]) -> None:
    """Raise the first cause: a party that only relays another's failure gives way to that party."""
    running = {child.reader for child in children}
    while running and not any(child.failed for child in children):
        ended, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        for reader in ended:
            reader.result()
    if running and all(child.failure.get("relayed") for child in children if child.failed):
        await asyncio.wait(running, timeout=_LAST_WORDS_S, return_when=asyncio.FIRST_COMPLETED)
    if failed := [child for child in children if child.failed]:
        raise min(failed, key=lambda child: child.failure.get("relayed", False)).error()


def _make_missing_identities(configs: list[Config]) -> None:
    for config in configs:
        files = config.identity
        if not files.certificate.exists() and not files.key.exists():
            from runtime.net.identity import generate

            generate(config.name, files.certificate, files.key)


def _on_loopback(config: Config, configs: list[Config], routes: dict[str, int]) -> list[str]:
    """Overrides by which a simulation never dials out of this machine, whatever its configs say."""
    overrides = [*config.overrides, "monitor=null"]
    for name, peer in config.peers.items():
        services = [other for other in configs if other.name in routes and other.role == peer.role]
        pinned = (own for own in services if own.identity.certificate.resolve() == peer.certificate.resolve())
        named = (own for own in services if own.name == name)
        route = routes[[*pinned, *named, *services][0].name] if services else None
        overrides.append(f"peers.{name}.address=" + (f"127.0.0.1:{route}" if route else "null"))
    return overrides


async def _end(process: asyncio.subprocess.Process) -> None:
    """Closing their pipes has told the parties to go; any that has not is killed."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _LAST_WORDS_S)
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def simulate(
    folder: Path,
    catalog: Catalog,
    log: logs.Log,
    overrides: Sequence[str] = (),
    link: LinkShape | None = None,
    request: Request | None = None,
) -> dict[str, Any]:
    """Run to the end, and return the report, which is also written to `out/report.json`."""
    configs = load_folder(folder, catalog, overrides)
    _make_missing_identities(configs)
    (folder / "out" / "report.json").unlink(missing_ok=True)
    jobs = [job for config in configs for job in config.jobs]
    children, everyone = [], []
    async with contextlib.AsyncExitStack() as last, contextlib.AsyncExitStack() as exits:
        last.callback(logs.clear_bars)
        listeners, routes = {}, {}
        for name in (config.name for config in configs if config.listen):
            listeners[name] = exits.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1024))
            routes[name] = await exits.enter_async_context(shaped(listeners[name].getsockname()[1], link))
        with contextlib.ExitStack() as handed_over:
            for config in configs:
                (control, own_control), (own_events, events) = os.pipe(), os.pipe()
                children.append(child := _Child(config, own_control, own_events, log))
                exits.push_async_callback(child.close)
                listener = listeners[config.name].detach() if config.listen else None
                own = _on_loopback(config, configs, routes)
                everyone.append(Orders(str(config.path), config.role, own, jobs, control, events, listener))
                handed_over.callback(everyone[-1].close)
            process = await asyncio.create_subprocess_exec(
                *module_command("runtime.sim.child"),
                stdin=asyncio.subprocess.PIPE,
                env=child_environment(no_proxy="*"),
                pass_fds=[descriptor for orders in everyone for descriptor in orders.descriptors],
                process_group=0,  # Ctrl-C is for this process to handle.
            )
        last.push_async_callback(_end, process)
        if process.stdin:
            brief = {
                "packages": catalog.packages,
                "request": (request or Request()).model_dump(mode="json"),
                "orders": list(map(dataclasses.asdict, everyone)),
            }
            process.stdin.write(json.dumps(brief).encode())
            process.stdin.close()
        await together(_conduct(children), _watch(children))
    combined = report.combine(
        {child.config.name: child.records for child in children},
        {child.config.name: child.peak_rss_mb or 0 for child in children},
    )
    write_json(folder / "out" / "report.json", combined)
    return combined
