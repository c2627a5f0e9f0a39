# /// script
# requires-python = "==3.11.*"
# dependencies = [
#   "tno.mpc.protocols.secure_inner_join==2.0.2", "tno.mpc.communication==4.12.0",
#   "tno.mpc.encryption_schemes.paillier==3.2.0", "tno.mpc.encryption_schemes.templates==4.2.1",
#   "tno.mpc.encryption_schemes.utils==0.15.0", "gmpy2==2.3.2", "numpy==1.26.4",
# ]
# ///
"""TNO's inner join under 2048-bit Paillier keys. Arguments: each side's rows, and columns."""

import asyncio
import logging
import multiprocessing
import os
import random

import harness
import numpy as np
from tno.mpc.communication import Pool
from tno.mpc.encryption_schemes.paillier import Paillier
from tno.mpc.protocols.secure_inner_join import DatabaseOwner, Helper

NAMES = ("client", "provider", "cloud")  # The result's columns are in the order of the owners' names.


async def take_part(rank, addresses, tables, barrier):
    pool, ports = Pool(), [int(address.partition(":")[2]) for address in addresses]
    pool.add_http_server(port=ports[rank], addr="127.0.0.1")  # By default it listens everywhere.
    for other in {0, 1, 2} - {rank}:
        pool.add_http_client(NAMES[other], "127.0.0.1", port=ports[other])
    await pool.http_server.server_task
    table = tables[rank]
    scheme = table and Paillier.from_security_parameter(key_length=2048)
    await asyncio.to_thread(barrier.wait)

    start = harness.clock()
    roles = {"identifier": NAMES[rank], "pool": pool, "data_parties": NAMES[:2], "helper": NAMES[2]}
    if table:
        ids, cells = (np.array([*own], object) for own in (table, table.values()))
        player = DatabaseOwner(identifiers=ids, data=cells, paillier_scheme=scheme, **roles)
    else:
        player = Helper(**roles)
    await player.run_protocol()
    spent = harness.since(start)

    await asyncio.to_thread(barrier.wait)
    player.shutdown_received_schemes()
    if table:
        scheme.shut_down()
    while multiprocessing.active_children():  # To leave before the library's workers would hang.
        await asyncio.sleep(0.05)
    await pool.shutdown()
    if not table:
        return spent, None, None
    return spent, [[*map(int, row)] for row in player.shares], int(scheme.public_key.n)


def play(*arguments):
    logging.disable(logging.INFO)
    return asyncio.run(take_part(*arguments))


if __name__ == "__main__":
    os.environ["POOL_EXECUTOR_MAX_WORKERS"] = str(os.cpu_count())  # By default it uses one core.
    (rows, batch, columns), draw = harness.sizes(), random.Random(1)
    ids, asked, common = harness.people(rows, batch)
    provider = {key: draw.choices(range(10**6), k=columns) for key in ids}
    client = {key: [draw.randrange(2)] for key in asked}
    with multiprocessing.Manager() as manager:
        played = harness.parties(
            3, play, harness.free_addresses(3), [client, provider, None], manager.Barrier(3)
        )
    times, shares, keys = zip(*played, strict=True)
    moduli = np.array([keys[0], *[keys[1]] * columns], object)  # A column is shared modulo its owner's key.
    joined = (np.array(shares[0], object) + np.array(shares[1], object)) % moduli
    harness.report(
        sorted(joined.tolist()) == sorted(client[key] + provider[key] for key in common), join=times
    )
