import asyncio
import csv
import json
import time

from runtime.sim.slow_link import LinkShape, shaped
from tests.support.commands import cli

SWEEP = """\
title: Overlap
job: join
fixed: {rows: 300, columns: 2, batch: 100, parties: 2, exact: true, provider.join.min_matches: 5}
sweep: {overlap: [0.05, 0.8]}
plot: {x: overlap, y: [join.bytes]}
"""


def test_a_sweep_writes_its_table_and_plot_and_resumes(tmp_path):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    output = tmp_path / "results" / "sweep"
    cli("experiment", "sweep.yaml", cwd=tmp_path)
    kept, lost = sorted(output.glob("runs/*"))
    before = kept.read_text()
    lost.unlink()
    assert cli("experiment", "sweep.yaml", cwd=tmp_path).stdout.count("done before") == 1
    assert kept.read_text() == before

    runs = json.loads((output / "table.json").read_text())["runs"]
    assert [(run["overlap"], run["join.matches"]) for run in runs] == [(0.05, 5), (0.8, 80)]
    assert [
        row["join.matches"] for row in csv.DictReader((output / "table.csv").read_text().splitlines())
    ] == ["5", "80"]
    assert (output / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_shaped_link_is_never_faster_than_stated():
    data = bytes(range(256)) * 1000

    async def echo(reader, writer):
        writer.write(await reader.readexactly(len(data)))
        await writer.drain()
        writer.close()

    async def main():
        server = await asyncio.start_server(echo, "127.0.0.1", 0)
        async with (
            server,
            shaped(server.sockets[0].getsockname()[1], LinkShape(mbit=20, round_trip_ms=100)) as port,
        ):
            start = time.monotonic()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(data)
            assert await reader.read() == data
            writer.close()
            return time.monotonic() - start

    assert asyncio.run(main()) >= 2 * 0.1 + 2 * 8 * len(data) / 20e6 - 0.01
