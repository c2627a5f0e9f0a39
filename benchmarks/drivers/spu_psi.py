# /// script
# requires-python = "==3.11.*"
# dependencies = ["spu==0.9.5", "numpy==1.26.4"]
# ///
"""SecretFlow's unbalanced PSI, from CSV to CSV. Arguments: the server's rows, and the client's."""

from pathlib import Path

import harness

SIDES = ("server", "client")


def play(rank, addresses, mode):
    from spu import psi

    side = Path(SIDES[rank]).absolute()
    config = psi.UbPsiExecuteConfig(
        mode=getattr(psi.UbPsiMode, mode),
        role=getattr(psi.UbPsiRole, f"ROLE_{side.name.upper()}"),
        client_receive_result=True,
        cache_path=f"{side}.cache",
        input_params=psi.InputParams(path=f"{side}.csv", selected_keys=["id"], keys_unique=True),
        output_params=psi.OutputParams(path=f"{side}.out", disable_alignment=True),
    )
    with harness.spu_link(rank, addresses) as link:
        link.barrier()
        start = harness.clock()
        psi.ub_psi_execute(config, link)
        return harness.since(start)


def run(mode, count):
    return harness.parties(count, play, harness.free_addresses(count), mode)


if __name__ == "__main__":
    *tables, common = harness.people(*harness.sizes())
    for side, ids in zip(SIDES, tables, strict=True):
        harness.write_lines(f"{side}.csv", "id", ids)
    cache = run("MODE_OFFLINE_GEN_CACHE", 1)
    run("MODE_OFFLINE_TRANSFER_CACHE", 2)
    online = run("MODE_ONLINE", 2)
    found = Path("client.out").read_text().replace('"', "").split()[1:]
    harness.report(sorted(found) == sorted(common), cache=cache, online=online)
