"""Scores and lookups through `serve`, for callers that each wait for an answer before they ask again."""

import asyncio
import itertools
import json
import re
import signal
import statistics
import time

import polars

from benchmarks.measuring import row, serving
from tests.support.serving import start_serving

CALLERS = 32


async def _call(address, requests, until, times):
    """Plain HTTP/1.1 on one connection. A full client would cost as much CPU time as the service."""
    reader, writer = await asyncio.open_connection(*address.split(":"))
    while (start := time.perf_counter()) < until:
        writer.write(next(requests))
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(body)
        times.append(time.perf_counter() - start)
    writer.close()


def load(address, path, records, callers, seconds):
    """The time of each request, ascending, and how many were answered a second."""
    head = f"POST {path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n"
    bodies = (json.dumps(record) for record in records)
    requests = itertools.cycle([f"{head}Content-Length: {len(own)}\r\n\r\n{own}".encode() for own in bodies])
    start, times = time.perf_counter(), []

    async def main():
        await asyncio.gather(*(_call(address, requests, start + seconds, times) for _ in range(callers)))

    asyncio.run(main())
    return sorted(times), len(times) / (time.perf_counter() - start)


def _records(hosts):
    return polars.read_csv(hosts.folder / "client.csv", schema_overrides={"id": polars.String}).to_dicts()


def _ids_left(hosts):
    status = hosts.run("provider", command="status").stdout
    return int(re.search(r"predict .* ([\d,]+) of [\d,]+ ids", status)[1].replace(",", ""))


def serve(rows=10**6, seconds=20):
    with serving("predict", rows=rows, columns=5, batch=10_000, client_columns=3) as hosts:
        hosts.run("client", "jobs=[train, predict]", "train.kind=trees")
        address, records, before = start_serving(hosts), _records(hosts), _ids_left(hosts)
        alone, _ = load(address, "/score", records, 1, seconds / 10)
        yield row("One score through `serve`", 1000 * statistics.median(alone), " ms")
        times, rate = load(address, "/score", records, CALLERS, seconds)
        hosts.stop("provider", signal.SIGKILL)
        yield f"... scores a second, for {CALLERS} callers", f"{rate:,.0f}", "at least 2,000", rate >= 2000
        yield row("... their 99th percentile", 1000 * times[len(times) * 99 // 100], " ms", 50)
        lost = before - _ids_left(hosts) - len(alone) - len(times)
        yield "... ids charged beyond those answered, after a crash", f"{lost:,}", "at least 0", lost >= 0
    point = {"rows": rows, "columns": 0, "text_bytes": 32, "batch": 1000}
    with serving("lookup", **point) as hosts:
        alone, _ = load(start_serving(hosts), "/lookup", _records(hosts), 1, seconds / 10)
        yield row("One lookup through `serve`", 1000 * statistics.median(alone), " ms", 5)
