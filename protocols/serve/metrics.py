"""Prometheus metrics. Labels are our paths, and names of providers and columns: never an id or a value."""

import time
from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from protocols.predict.drift import Drift
from protocols.serve.backend import Backend

WINDOWS_S = {"1h": 3600, "24h": 86_400}
_MARK_S = 300
_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Windows:
    """Copies of one model's counts, five minutes apart. A window is the difference from one of them."""

    def __init__(self, drift: Drift) -> None:
        self.drift = drift
        self._marks = deque[tuple[float, Drift]](maxlen=max(WINDOWS_S.values()) // _MARK_S + 1)

    def before_scoring(self, now: float) -> None:
        if not self._marks or now - self._marks[-1][0] >= _MARK_S:
            self._marks.append((now, self.drift.copy()))

    def reports(self, now: float) -> dict[str, dict[str, Any]]:
        """A window starts at its first mark, so it may be five minutes short, and is empty without a mark."""
        marks, reports = list(self._marks), {"all": self.drift.report()}
        for name, seconds in WINDOWS_S.items():
            first = next((mark for moment, mark in marks if moment >= now - seconds), self.drift)
            reports[name] = self.drift.since(first).report()
        return reports


def _family(kind: Any, name: str, text: str, labels: list[str], samples: dict[Any, Any]) -> Metric:
    family: Metric = kind(f"blindjoin_{name}", text, labels=labels)
    for values, value in samples.items():
        if value is not None:
            family.add_metric(values, value)  # type: ignore[attr-defined]
    return family


class Metrics(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend, self._registry = backend, CollectorRegistry()
        self._windows: Windows | None = None
        requests = Counter(
            "blindjoin_requests", "HTTP requests.", ("path", "status"), registry=self._registry
        )
        seconds = Histogram(
            "blindjoin_request_seconds",
            "Time to answer one.",
            ("path",),
            registry=self._registry,
            buckets=_BUCKETS_S,
        )
        self._series = cache(lambda path, status: (requests.labels(path, status), seconds.labels(path)))
        self._registry.register(self)

    def observe(self, path: str, status: int, seconds: float) -> None:
        requests, latency = self._series(path, status)
        requests.inc()
        latency.observe(seconds)

    def windows_of(self, drift: Drift) -> Windows:
        """They start afresh with each model."""
        if self._windows is None or self._windows.drift is not drift:
            self._windows = Windows(drift)
        return self._windows

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        backend = self._backend
        up = {
            (job, name): state == "up" for job, own in backend.states.items() for name, state in own.items()
        }
        yield _family(GaugeMetricFamily, "provider_up", "Whether it answers.", ["service", "provider"], up)
        if backend.scoring is None:
            return
        scorer = backend.scoring.client
        model = {(scorer.scoring.half.id, backend.model_name): 1}
        yield _family(GaugeMetricFamily, "model_info", "The model that is served.", ["model", "name"], model)
        reports = self.windows_of(scorer.drift).reports(time.monotonic())
        yield _family(
            CounterMetricFamily, "scored", "Records scored with it.", [], {(): reports["all"]["rows"]}
        )
        for key, label, text in (
            ("unavailable", "provider", "Records for which a provider gave no answer."),
            ("unseen", "column", "The client's values that training never met."),
            ("out_of_range", "column", "The client's values beyond the range of training."),
            ("unusual_at", "provider", "Records with such a value among a provider's columns."),
        ):
            counts = {(name,): count for name, count in reports["all"][key].items()}
            yield _family(CounterMetricFamily, key, text, [label], counts)
        hit_rates: dict[tuple[str, ...], float | None] = {}
        psi: dict[tuple[str, ...], float | None] = {}
        for window, report in reports.items():
            hit_rates |= {(window, name): rate for name, rate in report["hit_rate"].items()}
            psi[window, "score", ""] = report["psi"]["score"]
            psi |= {(window, "part", name): own for name, own in report["psi"]["parts"].items()}
            psi |= {(window, "column", name): own for name, own in report["psi"]["columns"].items()}
        yield _family(
            GaugeMetricFamily,
            "hit_rate",
            "The part of the records that a provider holds.",
            ["window", "provider"],
            hit_rates,
        )
        yield _family(
            GaugeMetricFamily,
            "psi",
            "Population stability index, against training.",
            ["window", "of", "name"],
            psi,
        )
