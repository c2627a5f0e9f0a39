"""A service's health endpoint and Prometheus metrics."""

from collections import defaultdict
from collections.abc import Callable

from aiohttp import web

from runtime.report import StepRecord


class Monitor:
    def __init__(self, running: Callable[[], int], healthy: Callable[[], bool]) -> None:
        self._running = running
        self._healthy = healthy
        self._totals: dict[str, dict[str, float]] = {
            name: defaultdict(int) for name in ("steps_total", "step_seconds_total", "sent_bytes_total")
        }

    def observe(self, record: StepRecord) -> None:
        labels = f'step="{record.step}",outcome="{"failed" if record.error else "done"}"'
        self._totals["steps_total"][labels] += 1
        self._totals["step_seconds_total"][labels] += record.ended - record.started
        self._totals["sent_bytes_total"][labels] += record.bytes

    def application(self) -> web.Application:
        application = web.Application()
        application.add_routes([web.get("/health", self._health), web.get("/metrics", self._metrics)])
        return application

    async def _health(self, _request: web.Request) -> web.Response:
        healthy = self._healthy()
        return web.Response(text="ok\n" if healthy else "not ready\n", status=200 if healthy else 503)

    async def _metrics(self, _request: web.Request) -> web.Response:
        lines = ["# TYPE blindjoin_sessions_running gauge", f"blindjoin_sessions_running {self._running()}"]
        for name, series in self._totals.items():
            lines.append(f"# TYPE blindjoin_{name} counter")
            lines += [f"blindjoin_{name}{{{labels}}} {value}" for labels, value in series.items()]
        return web.Response(text="\n".join(lines) + "\n")
