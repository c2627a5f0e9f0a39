"""Tables to join, and the plaintext answer."""

import asyncio
import logging

import numpy as np
import polars

from protocols.join import client as join_client
from protocols.join.opening import open_join
from run_party import CATALOG
from runtime import logs, scaffold
from runtime.config import loader
from runtime.party import Party


def init(job, folder, *inputs, exact=True):
    """What `run-party init` does, without the cost of a process. Exact, so that plain text can check it."""
    has_noise = job not in ("lookup", "aggregate")
    scaffold.init(job, folder, [*inputs, *(["--exact"] if exact and has_noise else [])], CATALOG)
    return folder


def random_tables(seed, provider_rows=300, client_rows=80, common=40):
    draw = np.random.default_rng(seed)
    ids = (10**17 + draw.choice(8 * 10**17, provider_rows + client_rows - common, replace=False)).astype(str)
    provider = polars.DataFrame(
        {
            "id": ids[:provider_rows],
            "account": 10**9 + draw.choice(10**9, provider_rows, replace=False),
            "ratio": polars.Series(draw.normal(size=provider_rows) * 1e-3).scatter(
                [0, provider_rows - 1], None
            ),
            "grade": draw.choice(["alpha", "beta", "gamma", "rare"], provider_rows, p=[0.5, 0.3, 0.19, 0.01]),
        }
    )
    client = polars.DataFrame(
        {
            "id": ids[provider_rows - common :],
            "loan": 10**10 + draw.choice(10**9, client_rows, replace=False),
            "bad": draw.permutation(client_rows) % 2,
        }
    )
    return tuple(table.sample(fraction=1, shuffle=True, seed=seed) for table in (provider, client))


def join_folder(folder, provider, client, *inputs, exact=True):
    folder.mkdir(exist_ok=True)
    provider.write_csv(folder / "provider.csv")
    client.write_csv(folder / "client.csv")
    files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
    return init("join", folder, *files, *(inputs or ("--id", "id", "--label", "bad")), exact=exact)


def assert_same_rows(opened, expected):
    """Integers and text exactly, other values to 1e-6 of the column's deviation, in any order of rows."""
    assert sorted(opened.columns) == sorted(expected.columns)
    exact = [name for name, kind in expected.schema.items() if not kind.is_float()]
    opened = opened.select(expected.columns).cast(dict(expected.schema))
    opened, expected = (
        table.sort(exact + sorted(set(expected.columns) - set(exact))) for table in (opened, expected)
    )
    assert opened.select(exact).equals(expected.select(exact))
    for name in set(expected.columns) - set(exact):
        assert opened[name].is_null().equals(expected[name].is_null())
        assert (opened[name] - expected[name]).abs().max() <= 1e-6 * expected[name].std()


def assert_joined(folder, provider, client, name=None):
    assert_same_rows(open_join(folder, CATALOG, name), provider.join(client, on="id").drop("id"))


def party_of(hosts, name, *overrides):
    return Party(loader.load(hosts.config(name), CATALOG, overrides), logs.make_log(logging.ERROR))


def run_join(hosts, source=None, *overrides):
    """A client in this process, against the running services."""

    async def main():
        async with party_of(hosts, "client", *overrides) as party:
            return await join_client.join(party, source)

    return asyncio.run(main())
