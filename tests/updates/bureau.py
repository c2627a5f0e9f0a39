"""A provider that grants join, lookup and predict on separate hosts, and its table in plain text."""

import contextlib
import json

import numpy as np
import polars as pl

import blindjoin
from protocols.models import model
from protocols.models.model import ModelHalf
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.store.store import Store, new_token
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import assert_joined, join_folder, run_join

WEIGHT = 0.001
IDS = [f"{number:018d}" for number in range(7, 7 + 13 * 900, 13)]
BANK = pl.DataFrame({"id": IDS, "loan": range(900), "bad": [0, 1] * 450})


def people(ids, seed):
    draw, count = np.random.default_rng(seed), len(ids)
    return pl.DataFrame(
        {
            "id": pl.Series(ids, dtype=pl.String),
            "debt": draw.normal(5000, 900, count).round(2),
            "age": draw.integers(18, 80, count),
            "grade": pl.Series(draw.choice(["a", "b", "c"], count), dtype=pl.String),
        }
    )


class Bureau(Hosts):
    """`table` is what should be served. A score is `debt * WEIGHT`, and lookups show `debt` and `age`."""

    def __init__(self, folder, rows=600):
        self.table = people(IDS[:rows], 0)
        join_folder(folder, self.table, BANK)
        with editing(folder / "provider.yaml") as config:
            config["policy"]["client"] = {job: {"ids": 10**7} for job in ("join", "predict", "lookup")}
            config["lookup"] = {"columns": {"client": ["debt", "age"]}}
            config["limits"] = {"drain_s": 0, "connect_s": 0.5}
        super().__init__(folder, tap=True)
        self.store_model({"debt": WEIGHT})

    def store_model(self, coefficients):
        common = {
            "id": new_token(),
            "kind": "linear",
            "join": new_token(),
            "version": new_token(),
            "intercept": 0,
        }
        for side, partner, table in (
            ("provider", "client", self.table),
            ("client", "provider", BANK.select("id")),
        ):
            with Table(table, DataSettings(id="id"), self.folder) as read:
                weights = {word.name: coefficients.get(word.name, 0) for word in read.encoding.words}
            half = ModelHalf(**common, side=side, coefficients=weights, encoding=read.encoding)
            with contextlib.closing(Store(self.folder / "state" / side, None)) as store:
                model.shelf(store, partner).make_current(half.save(store, partner))

    def serve(self, *settings):
        self.start("cloud"), self.wait_until("cloud", "listening")
        self.restart(*settings)
        return self

    def restart(self, *settings):
        if "provider" in self.processes:
            self.stop("provider")
        self.start("provider", *settings)
        wait_for(
            lambda: self.events("provider", "published") + self.events("provider", "publishing failed"),
            "a start",
        )

    def write(self, table, name="provider.csv"):
        table.write_csv(self.folder / name)
        return self.folder / name

    def publish(self, *arguments, status=0):
        return self.run("provider", command="publish", arguments=arguments, status=status)

    def prepared(self):
        """The notes of the last attempt to publish."""
        lines = (self.folder / "state/provider/audit.jsonl").read_text().splitlines()
        return [
            entry
            for entry in map(json.loads, lines)
            if entry["step"] == "prepare" and "protocol" not in entry
        ][-1]

    def items(self, party, shelf):
        return sorted(path.name for path in (self.folder / "state" / party / "items" / shelf).glob("*"))

    def quota(self):
        return [
            line
            for line in self.run("provider", command="status").stdout.splitlines()
            if " sessions, " in line
        ]

    def assert_scores(self, scorer):
        expected = BANK.join(self.table, on="id", how="left", maintain_order="left")["debt"] * WEIGHT
        np.testing.assert_allclose(scorer.score_table(BANK.select("id"))["score"], expected, rtol=1e-12)

    def assert_rows(self, lookup):
        rows, misses = lookup.fetch(IDS)
        expected = BANK.select("id").join(self.table, on="id", maintain_order="left").drop("grade")
        assert rows.cast(dict(expected.schema)).equals(expected)
        assert misses == sorted(set(IDS) - set(self.table["id"]))

    def assert_serves_table(self, cover="all"):
        run_join(self)
        assert_joined(self.folder, self.table, BANK)
        with blindjoin.Scorer(self.config("client")) as scorer:
            self.assert_scores(scorer)
        with blindjoin.Lookup(self.config("client"), [f"lookup.cover={cover}"]) as lookup:
            self.assert_rows(lookup)
