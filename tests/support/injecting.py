"""Making a party fail at one step of a protocol, once."""

import contextlib
import os
import signal
import time
from pathlib import Path

DONE = "done"
"""In place of a message's name: the closing exchange."""


def _fill(folder):
    with contextlib.suppress(OSError), (folder / "filler").open("wb", buffering=0) as file:
        for _ in range(1 << 14):
            file.write(bytes(1 << 14))


def install(fault, protocol, sender, receiver, message, mark, disk=None):
    """With no fault, every step that this party sends is noted in `mark`."""
    from runtime.net.exchange import Exchange
    from runtime.protocol.machine import END
    from runtime.protocol.steps import role_of

    put, take, finish, mark = Exchange.put, Exchange.take, Exchange.finish, Path(mark)

    def at(exchange, from_seat, to_seat, name):
        step = (exchange.protocol.name, role_of(from_seat), role_of(to_seat), name.removesuffix(END))
        if fault is None:
            with mark.open("a") as file:
                print(*step, file=file)
        elif step == (protocol, sender, receiver, message) and not mark.exists():
            mark.touch()
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif fault == "fill":
                _fill(Path(disk))
            else:
                socket = exchange.links[to_seat]._socket
                socket._writer.transport.abort()

    async def faulty_put(self, role, name, *rest):
        at(self, self.seat, role, name)
        await put(self, role, name, *rest)

    async def faulty_take(self, role, accepts):
        envelope = await take(self, role, accepts)
        at(self, role, self.seat, envelope.name)
        return envelope

    async def faulty_finish(self):
        for role in self.links:
            at(self, self.seat, role, DONE)
        await finish(self)

    Exchange.put, Exchange.take, Exchange.finish = faulty_put, faulty_take, faulty_finish


def outdate_once():
    """The provider's first session finds its version replaced, as if by a publication at that moment."""
    from protocols.blocks.sealed.layers import Table

    is_current, first = Table.is_current, {}

    def unless_first(table, *arguments):
        return first.setdefault("table", table) is not table and is_current(table, *arguments)

    Table.is_current = unless_first


def die_midway(stage):
    """The provider is killed once it has sealed, or sent, over half of 40,000 rows."""
    from protocols.blocks.sealed import layers
    from runtime.store.rowfile import RowWriter

    append, read_blocks = RowWriter.append, layers.read_blocks

    def sealing(writer, rows):
        if writer.path.name.startswith("runs-of-") and writer.rows > 20_000:
            os.kill(os.getpid(), signal.SIGKILL)
        append(writer, rows)

    def uploading(path, first):
        yield next(read_blocks(path, first))[:20_001]
        stored = path.parents[5] / "cloud" / "items" / "unfinished"
        while sum(own.stat().st_size for own in stored.rglob("*.rows")) < 0.4 * path.stat().st_size:
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGKILL)

    if stage == "sealing":
        RowWriter.append = sealing
    else:
        layers.read_blocks = uploading


def send_all_to_ray(record):
    """However small the work. `record` gets the module of each function that was sent."""
    from runtime.compute import workers
    from runtime.compute.cluster import Cluster

    submit = Cluster.submit

    def recorded(cluster, call):
        with record.open("a") as file:
            print(call[0].__module__, file=file)
        return submit(cluster, call)

    workers._WORTH_STARTING_S, Cluster.submit = 0, recorded
