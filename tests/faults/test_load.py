"""Many clients at once, and many sessions in a row."""

import asyncio
import contextlib
import shutil
from pathlib import Path

import pytest

from protocols.join import client as join_client
from protocols.join.sealed import steps
from protocols.privacy.level import EXACT
from runtime.net import identity
from runtime.session import open_session
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import assert_joined, join_folder, party_of, random_tables

PROVIDER, CLIENT = random_tables(21, 2000, 1000, 700)


def test_fifty_clients_at_once_beside_a_stalled_one(tmp_path):
    folder, names = join_folder(tmp_path, PROVIDER, CLIENT), [f"bank{number}" for number in range(50)]
    batches = {name: CLIENT.sample(100 + number, seed=number) for number, name in enumerate(names)}
    with editing(folder / "provider.yaml") as provider, editing(folder / "cloud.yaml") as cloud:
        for name in names:
            identity.generate(name, folder / f"{name}.crt", folder / f"{name}.key")
            provider["peers"][name] = cloud["peers"][name] = {"role": "client", "certificate": f"{name}.crt"}
            provider["policy"][name] = {"join": {}}
            with editing(shutil.copy(folder / "client.yaml", folder / f"{name}.yaml")) as config:
                config["identity"] = {"certificate": f"{name}.crt", "key": f"{name}.key"}

    async def main():
        async with contextlib.AsyncExitStack() as exits:
            parties = {
                name: await exits.enter_async_context(party_of(hosts, name)) for name in [*names, "client"]
            }
            with pytest.raises(InterruptedError):
                async with open_session(parties["client"], steps.SESSION) as stalled:
                    await stalled.send(
                        "provider",
                        steps.Batch(
                            rows=1000,
                            width=steps.Width(columns=1, bins=1),
                            marks=[0],
                            keep="matched",
                            level=EXACT,
                        ),
                    )
                    await asyncio.gather(*(join_client.join(parties[name], batches[name]) for name in names))
                    raise InterruptedError

    with Hosts(folder) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        asyncio.run(main())
    for name in names:
        # `open` reads every config of the folder, so each bank is opened with the others out of the way.
        for other in names:
            with contextlib.suppress(FileNotFoundError):
                (folder / f"{other}.yaml").rename(folder / f"{other}.aside")
        (folder / f"{name}.aside").rename(folder / f"{name}.yaml")
        assert_joined(folder, PROVIDER, batches[name], name)


def footprint(pid):
    resident_kb = int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0])
    return resident_kb / 1024, len(list(Path(f"/proc/{pid}/fd").iterdir()))


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's /proc")
@pytest.mark.timeout(900)
def test_sessions_in_a_row_leave_memory_and_file_handles_flat(tmp_path, whole):
    count, batch = 2000 if whole else 60, CLIENT.head(60)
    expected = len(PROVIDER.join(batch, on="id"))

    async def sessions(count):
        async with party_of(hosts, "client") as party:
            for _ in range(count):
                assert (await join_client.join(party, batch)).matches == expected
        await asyncio.sleep(0.3)
        return {name: footprint(process.pid) for name, process in hosts.processes.items()}

    def closed_again():
        """A service may still be tidying up after the last session."""
        return all(footprint(process.pid)[1] <= before[name][1] for name, process in hosts.processes.items())

    with Hosts(join_folder(tmp_path, PROVIDER, CLIENT)) as hosts:
        hosts.start("cloud"), hosts.start("provider", "policy.client.join.sessions=9999")
        before, after = asyncio.run(sessions(100 if whole else 30)), asyncio.run(sessions(count))
        print(f"(MB, file handles) before {before}, and after {count} more sessions {after}")
        wait_for(closed_again, "as few file handles as before", 30)
    for name, (megabytes, _) in after.items():
        assert megabytes < before[name][0] + 15
