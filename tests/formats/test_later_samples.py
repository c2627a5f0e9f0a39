"""Each sample since the first release opens whole, serves as it is, and gives the plaintext answers."""

import contextlib
import json
import pkgutil
import shutil
import sqlite3
from importlib import import_module

import polars
import pytest
from polars.testing import assert_frame_equal
from pydantic import ValidationError

import blindjoin
import protocols
import runtime
from protocols.models import registry
from run_party import CATALOG
from runtime import logs
from runtime.config.loader import load_folder
from runtime.errors import BlindjoinError
from runtime.net import identity
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import trial_of
from runtime.store.migrations import Stored
from runtime.store.store import Item, Store
from tests.formats.make_sample import KINDS, NEWEST, SAMPLES
from tests.support.commands import cli
from tests.support.hosts import Hosts, wait_for

ARCHIVES = sorted(set(SAMPLES.glob("*.tar.xz")) - {SAMPLES / "0.1.0.tar.xz"})


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def sample(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    for path in tmp_path.glob("*/*.yaml"):
        identity.generate(
            path.stem, *(path.parent / "identities" / f"{path.stem}.{end}" for end in ("crt", "key"))
        )
    return tmp_path


def stored_kinds():
    """The product's kinds, but for the bases that they share."""
    for package in (protocols, runtime):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    kinds = [Stored]
    for kind in kinds:
        kinds += [own for own in kind.__subclasses__() if own.__module__.startswith(("protocols", "runtime"))]
    return [kind for kind in kinds if not kind.__subclasses__()]


def documents(sample):
    """Place -> each item's facts, each ledger record that has a format, and each model file."""
    found = {path: json.loads(path.read_text()) for path in sample.glob("*/out/*/model.json")}
    for path in sample.glob("*/state/*/items/**/manifest"):
        (item := Item.read(path.parent)).verify()
        found[item.path] = item.document
    for path in sample.glob("*/state/*/ledger.sqlite"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            keys = [key for (key,) in database.execute("SELECT key FROM records WHERE key != 'header'")]
        with Store(path.parent, logs.make_log()) as store:
            records = {path / key: store.ledger.get(key) for key in keys}
        found |= {place: own for place, own in records.items() if isinstance(own, dict) and "format" in own}
    return {place: own for place, own in found.items() if own.keys() - {"format"}}


def opens(kind, document, place):
    with contextlib.suppress(ValidationError, BlindjoinError, KeyError):  # A migration may miss a key.
        return kind.parse(document, place)


def test_every_file_passes_its_checksums_and_every_document_opens(sample):
    kinds = stored_kinds()
    found = documents(sample)
    assert len(found) > 50
    assert [place for place, own in found.items() if not any(opens(kind, own, place) for kind in kinds)] == []


def test_every_stored_kind_has_a_sample_in_its_present_format(tmp_path):
    shutil.unpack_archive(NEWEST, tmp_path)
    found = documents(tmp_path)
    lacking = [
        kind
        for kind in stored_kinds()
        if not any(
            own.get("format") == len(kind.migrations) + 1 and opens(kind, own, place)
            for place, own in found.items()
        )
    ]
    assert lacking == [], "have tests/formats/make_sample.py store these, and run it"


def verify(folder, job, party="client"):
    point = Point(**json.loads((folder / "run.json").read_text())["point"])
    trial_of(job, CATALOG).verify(folder, point, CATALOG, party)


def run_again(folder, jobs):
    """On services that start as they were left: `simulate` seals a base afresh once it is a month old."""
    configs = load_folder(folder, CATALOG, json.loads((folder / "run.json").read_text())["overrides"])
    [client] = (config for config in configs if config.jobs)
    shutil.rmtree(client.output)
    with Hosts(folder) as hosts:
        for role in ("cloud", "provider"):
            services = [config for config in configs if config.role == role]
            for config in services:
                hosts.start(config.name, *config.overrides)
            for config in services:
                hosts.wait_until(config.name, "listening")
        hosts.run(client.name, *client.overrides, f"jobs={jobs}")
        for config in services:
            sealed = [
                own["sealed_rows"] for own in hosts.events(config.name, "step ended") if "sealed_rows" in own
            ]
            assert sealed and not any(sealed)
    assert list(folder.glob("state/*/damaged")) == []


def test_joins_with_two_providers_their_profile_models_and_deltas(sample):
    folder = sample / "providers"
    verify(folder, "join")
    verify(folder, "profile")
    status = cli("status", folder / "client.yaml").stdout
    assert "in production" in status and "kept for rollback" in status
    assert "ever: epsilon" in status
    with Store(folder / "state" / "client", logs.make_log()) as store:
        assert registry.kept(store) == [registry.id_of(store, kind) for kind in ("trees", "scorecard")]
        for kind in KINDS:
            registry.promote(store, registry.id_of(store, kind))
            shutil.copy(folder / f"scores-{kind}.csv", folder / "out" / "client" / "scores.csv")
            verify(folder, "predict")
            assert "<svg" in blindjoin.open_model(folder, name=kind).page
    run_again(folder, "[join, predict]")
    verify(folder, "join")
    verify(folder, "predict")


@pytest.mark.parametrize(("name", "job"), [("lookup", "lookup"), ("shuffled", "join")])
def test_other_prepared_tables(sample, name, job):
    verify(sample / name, job)
    run_again(sample / name, f"[{job}]")
    verify(sample / name, job)


def test_periods_with_changes_that_the_file_lacks(sample):
    folder = sample / "periods"
    table, changes, asked = (
        polars.read_csv(folder / f"{name}.csv") for name in ("provider", "changes", "client")
    )
    table = table.update(changes, on=["month", "id"])
    met = asked.with_columns(
        month=polars.col("applied").replace(["2024-03-10", "2024-04-10"], ["2024-02-29", "2024-03-31"])
    )
    plain = met.join(table, on=["month", "id"])
    for again in (False, True):
        if again:
            run_again(folder, "[join, profile]")
        opened = blindjoin.open_join(folder)
        assert_frame_equal(opened, plain.select("balance", "region", "label"), check_row_order=False)
        assert blindjoin.open_profile(folder).document["matches"] == plain["weight"].sum()


def test_the_model_of_aggregate_follows_from_the_stored_sums(sample):
    folder = sample / "aggregate"
    verify(folder, "aggregate", "owner1")
    (folder / "out" / "cloud" / "model.json").unlink()
    with Hosts(folder) as hosts:
        hosts.start("cloud")
        wait_for((folder / "out" / "cloud" / "model.json").exists, "the model")
    verify(folder, "aggregate", "owner1")
