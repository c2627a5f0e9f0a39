"""What the peers' drivers share. Each runs in an environment of its own, so none imports blindjoin.

A driver checks its answer, and prints one JSON object of `PHASE.wall_s` and `PHASE.cpu_s`. Imports, making
the data and opening links are not timed. Everything listens on 127.0.0.1.
"""

import contextlib
import json
import multiprocessing
import os
import random
import socket
import sys
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

PATIENCE_MS = 3_600_000


def sizes():
    return map(int, sys.argv[1:])


def people(rows, batch):
    """18-digit ids: the server's, the client's, and the half of those that both hold."""
    draw = random.Random(1)
    ids = [str(number) for number in draw.sample(range(10**17, 10**18), rows + batch - batch // 2)]
    common = draw.sample(ids[:rows], batch // 2)
    return ids[:rows], draw.sample(common + ids[rows:], batch), common


def write_lines(name, header, lines):
    Path(name).write_text("\n".join([header, *lines, ""]))


def free_addresses(count):
    with contextlib.ExitStack() as held:
        probes = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return ["{}:{}".format(*probe.getsockname()) for probe in probes]


def clock():
    """Wall time, and the CPU time of this process and of its children that have ended."""
    return time.perf_counter(), sum(os.times()[:4])


def since(start):
    return [now - then for now, then in zip(clock(), start, strict=True)]


def _logging_to_file(play, rank, *arguments):
    os.dup2(os.open(f"party{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    return play(rank, *arguments)


def parties(count, play, *arguments):
    """What `play(rank, *arguments)` returns in each of so many new processes."""
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        playing = [pool.submit(_logging_to_file, play, rank, *arguments) for rank in range(count)]
        for own in as_completed(playing):
            if error := own.exception():
                for process in multiprocessing.active_children():  # The others would wait for it for ever.
                    process.kill()
                raise error
        return [own.result() for own in playing]


@contextlib.contextmanager
def spu_link(rank, addresses):
    """One party alone gets a link in memory, since SPU crashes without any."""
    from spu.libspu import link as links

    description = links.Desc()
    description.recv_timeout_ms = PATIENCE_MS
    for number, address in enumerate(addresses):
        description.add_party(str(number), address)
    link = (links.create_brpc if addresses[1:] else links.create_mem)(description, rank)
    yield link
    link.barrier()
    link.stop_link()


def report(right, **phases):
    """A phase is each party's (wall, CPU) time. It takes as long as the slowest, and costs their sum."""
    if not right:
        sys.exit("the peer's answer is wrong")
    figures = {}
    for name, times in phases.items():
        walls, cpus = zip(*times, strict=True)
        figures |= {f"{name}.wall_s": max(walls), f"{name}.cpu_s": sum(cpus)}
    print(json.dumps(figures))
