# /// script
# requires-python = "==3.11.*"
# dependencies = ["spu==0.9.3b0", "protobuf==4.25.9", "numpy==1.26.4"]
# ///
"""Microsoft's APSI as SecretFlow built it, with labels of 32 bytes. Arguments: rows, and up to 1,024 keys.

Later releases of SPU lack it.
"""

import hashlib
import json
import os
import time
from pathlib import Path

import harness

PARAMETERS = {
    "table_params": {"hash_func_count": 3, "table_size": 2046, "max_items_per_bin": 101},
    "item_params": {"felts_per_item": 6},
    "query_params": {
        "ps_low_degree": 0,
        "query_powers": [1, 3, 4, 5, 8, 14, 20, 26, 32, 38, 44, 47, 48, 49, 51, 52],
    },
    "seal_params": {"plain_modulus": 40961, "poly_modulus_degree": 4096, "coeff_modulus_bits": [40, 32, 32]},
}
"""The set that APSI suggests as 1M-1024-cmp."""
COMMON = {"threads": os.cpu_count(), "log_level": "off"}


def labelled(ids):
    return [f"{key},x{hashlib.sha256(key.encode()).hexdigest()[:31]}" for key in ids]


def build(_rank):
    from spu import psi

    files = {"source_file": "rows.csv", "params_file": "parameters.json", "sdb_out_file": "database"}
    start = harness.clock()
    psi.apsi_send(psi.ApsiSenderConfig(**files, save_db_only=True, **COMMON))
    return harness.since(start)


def query(rank, addresses):
    from spu import psi

    with harness.spu_link(rank, addresses) as link:
        if rank == 0:
            psi.apsi_send(psi.ApsiSenderConfig(db_file="database", **COMMON), link)
            return None
        # The server loads and serves in one call. Its log alone says when the loading is over.
        while "largest bundle index" not in Path("party0.log").read_text():
            time.sleep(0.05)
        files = {"query_file": "keys.csv", "output_file": "found.csv", "params_file": "parameters.json"}
        start = harness.clock()
        psi.apsi_receive(psi.ApsiReceiverConfig(**files, **COMMON), link)
        return harness.since(start)


if __name__ == "__main__":
    ids, keys, common = harness.people(*harness.sizes())
    Path("parameters.json").write_text(json.dumps(PARAMETERS))
    harness.write_lines("rows.csv", "key,value", labelled(ids))
    harness.write_lines("keys.csv", "key", keys)
    built = harness.parties(1, build)
    _, asked = harness.parties(2, query, harness.free_addresses(2))
    found = Path("found.csv").read_text().replace('"', "").split()[1:]
    harness.report(sorted(found) == sorted(labelled(common)), build=built, query=[asked])
