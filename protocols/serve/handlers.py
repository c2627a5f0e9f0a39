"""What each request gets."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from protocols.blocks import sources
from protocols.blocks.sealed.open_link import Failures
from protocols.predict.scoring import RecordError
from protocols.serve import bodies
from protocols.serve.access import Access
from protocols.serve.backend import Backend
from protocols.serve.bodies import Record, RequestError, bad_record, json_response
from protocols.serve.description import describe
from protocols.serve.metrics import Metrics
from protocols.tables.ids.normal_form import PartRules, normalise_part
from protocols.tables.read.headers import Header
from protocols.tables.settings import DataSettings
from runtime import logs
from runtime.errors import BlindjoinError, DeadlineError, InputError, explain

MAX_HELD_BYTES = 64 << 20
"""Of all requests in progress. Each counts as at least `_LEAST_BYTES`, which bounds their number too."""
_LEAST_BYTES = 16 << 10
Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]


def _unanswered(failures: Failures, **details: object) -> RequestError:
    status = HTTPStatus.SERVICE_UNAVAILABLE
    if all(error.refused for error in failures.values()):
        status = HTTPStatus.FORBIDDEN
    elif all(isinstance(error, DeadlineError) for error in failures.values()):
        status = HTTPStatus.GATEWAY_TIMEOUT
    causes = {name: error.message for name, error in failures.items()}
    return RequestError(status, "; ".join(causes.values()), None, providers=causes, **details)


def _key(record: Record, index: int, settings: DataSettings) -> tuple[object, ...]:
    parts = []
    for name in settings.id:
        try:
            field = (
                name
                if name in record
                else list(record)[Header(list(record), "the record").find(name, "data.id")]
            )
            normalise_part(record[field], PartRules.of(name, settings))
        except InputError as error:
            raise bad_record(error.message, index, name) from None
        parts.append(record[field])
    return tuple(parts)


class Handlers:
    def __init__(self, backend: Backend, access: Access, timeout_s: float) -> None:
        self.access = access
        self._backend, self._timeout_s = backend, timeout_s
        self._metrics = Metrics(backend)
        self._held_bytes = 0
        self._stopping = False
        self._routes: dict[str, tuple[str, Handler]] = {
            "/score": ("POST", self._score),
            "/lookup": ("POST", self._lookup),
            "/health": ("GET", self._health),
            "/metrics": ("GET", self._show_metrics),
            "/openapi.json": ("GET", self._describe),
        }

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        started, path = time.perf_counter(), request.path
        try:
            response = await self._route(request, path)
        except RequestError as error:
            response = json_response(error.body, error.status)
            response.headers.update(error.headers)
        except Exception as raised:
            fault = explain(raised)
            self._backend.party.log.error("a request failed", path=path, **logs.describe(fault))
            response = json_response({"error": fault.message}, HTTPStatus.INTERNAL_SERVER_ERROR)
        # An unknown path is the caller's text, and may hold an id.
        self._metrics.observe(
            path if path in self._routes else "other", int(response.status), time.perf_counter() - started
        )
        if self._stopping:
            response.force_close()
        return response

    async def drain(self) -> None:
        """Each connection closes after its next answer, and each request has a deadline, so this ends."""
        self._stopping = True
        while self._held_bytes:
            await asyncio.sleep(0.02)

    async def _route(self, request: web.BaseRequest, path: str) -> web.Response:
        self.access.refuse_browsers(request)
        if not self.access.admits(request) and path != "/health":
            cause = "send the header Authorization: Bearer TOKEN, with a token of this service"
            raise RequestError(HTTPStatus.UNAUTHORIZED, cause, {"WWW-Authenticate": "Bearer"})
        if path not in self._routes:
            raise RequestError(HTTPStatus.NOT_FOUND, f"there are only {', '.join(self._routes)}")
        method, handler = self._routes[path]
        if request.method != method and (request.method, method) != ("HEAD", "GET"):
            raise RequestError(HTTPStatus.METHOD_NOT_ALLOWED, f"use {method}", {"Allow": method})
        if method == "GET":
            return await handler(request)
        size = min(max(request.content_length or bodies.MAX_BYTES, _LEAST_BYTES), bodies.MAX_BYTES)
        if self._held_bytes + size > MAX_HELD_BYTES:
            raise RequestError(
                HTTPStatus.SERVICE_UNAVAILABLE, "too many requests are in progress", {"Retry-After": "1"}
            )
        self._held_bytes += size
        try:
            return await handler(request)
        finally:
            self._held_bytes -= size

    async def _score(self, request: web.BaseRequest) -> web.Response:
        records, alone = await bodies.read(request)
        if (scoring := self._backend.scoring) is None:
            raise RequestError(HTTPStatus.NOT_FOUND, "this service started without a model")
        with scoring.call() as scorer:
            bodies.require_cells(records, scorer.scoring.inputs)
            self._metrics.windows_of(scorer.drift).before_scoring(time.monotonic())
            try:
                rows, failures = await scorer.answer(records, self._timeout_s)
            except RecordError as error:
                raise bad_record(error.message, error.index, error.field) from None
            if records:  # With none, no provider was asked.
                scoring.note(failures)
        answer = rows[0] if alone else rows
        if len(failures) == len(scorer.links):
            raise _unanswered(failures, answer=answer)
        return json_response(answer)

    async def _lookup(self, request: web.BaseRequest) -> web.Response:
        records, _ = await bodies.read(request)
        if (lookup := self._backend.lookup) is None:
            raise RequestError(HTTPStatus.NOT_FOUND, "a lookup needs one provider and a cloud under peers")
        settings = sources.settings_for_lone_provider(self._backend.party.config)
        bodies.require_cells(records, settings.id)
        keys = [_key(record, index, settings) for index, record in enumerate(records)]
        with lookup.call() as client:
            try:
                rows, misses = await client.fetch(keys, self._timeout_s)
            except BlindjoinError as error:
                lookup.note(dict.fromkeys(lookup.states, error))
                raise _unanswered(lookup.failures) from None
            lookup.note({})
        return json_response(
            {"rows": rows.to_dicts(), "misses": [dict(zip(settings.id, key, strict=True)) for key in misses]}
        )

    async def _health(self, request: web.BaseRequest) -> web.Response:
        """A load balancer has no token, and gets the status alone."""
        backend = self._backend
        states = backend.states
        all_up = all(state == "up" for own in states.values() for state in own.values())
        answers = "up" in states["score" if backend.scoring else "lookup"].values()
        health: dict[str, object] = {"status": "ok" if all_up else "degraded" if answers else "down"}
        if self.access.admits(request):
            if backend.scoring:
                health |= {"model": backend.scoring.client.scoring.half.id, "model_name": backend.model_name}
            health["providers"] = states
        return json_response(health, HTTPStatus.OK if answers else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _show_metrics(self, _request: web.BaseRequest) -> web.Response:
        return bodies.response(
            await self._backend.party.workers.run(self._metrics.text), CONTENT_TYPE_PLAIN_0_0_4
        )

    async def _describe(self, _request: web.BaseRequest) -> web.Response:
        return json_response(describe(self._backend, bool(self.access.digests)))
