"""A service's health endpoint and Prometheus metrics."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.aiohttp import make_aiohttp_handler

from runtime.party import Party
from runtime.report import StepRecord

_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)


def monitoring(party: Party, running: Callable[[], int], healthy: Callable[[], bool]) -> web.Application:
    """Count the party's steps from now on. Each service has its own registry, even within one process."""
    own, labels = CollectorRegistry(), ("step", "outcome")
    Gauge("blindjoin_sessions_running", "Sessions in progress.", registry=own).set_function(running)
    for name, meaning, value in (
        ("sessions_queued", "Those of them that wait for room.", lambda: party.capacity.queued),
        ("memory_reserved_bytes", "Memory that batch sessions hold.", lambda: party.capacity.reserved),
        ("memory_limit_bytes", "The most that they may hold.", lambda: party.capacity.memory),
    ):
        Gauge(f"blindjoin_{name}", meaning, registry=own).set_function(value)
    steps = Counter("blindjoin_steps", "Steps that have ended.", labels, registry=own)
    seconds = Counter("blindjoin_step_seconds", "Their wall time.", labels, registry=own)
    sent = Counter("blindjoin_sent_bytes", "What they sent.", labels, registry=own)
    latency = Histogram("blindjoin_latency_seconds", "Time a step.", labels, registry=own, buckets=_BUCKETS_S)

    def observe(record: StepRecord) -> None:
        series = record.step, "failed" if record.error else "done"
        wall_s = max(0, record.ended - record.started)  # The clock may have been set back.
        for counter, amount in ((steps, 1), (seconds, wall_s), (sent, record.bytes)):
            counter.labels(*series).inc(amount)
        latency.labels(*series).observe(wall_s)

    async def health(_request: web.Request) -> web.Response:
        return web.Response(text="ok\n") if healthy() else web.Response(text="not ready\n", status=503)

    party.observers.append(observe)
    application = web.Application()
    application.add_routes([web.get("/health", health), web.get("/metrics", make_aiohttp_handler(own))])
    return application
