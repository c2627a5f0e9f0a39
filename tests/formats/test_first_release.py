"""What release 0.1.0 stored must still open, whole. Tables with ids in an earlier form are made again."""

import json
import shutil

import numpy as np
import polars
import pytest
from polars.testing import assert_frame_equal

from protocols.aggregate.commands import read_model
from protocols.aggregate.guards.history import Tag
from protocols.aggregate.keys.owner_keys import Deal, freeze
from protocols.aggregate.owner import Sent
from protocols.aggregate.pooled.collection import Collection
from protocols.aggregate.pooled.outcome import decide
from protocols.aggregate.settings import CloudSettings
from protocols.aggregate.steps import FrozenSet
from protocols.aggregate.sums import Layout
from protocols.crypto import summing
from protocols.crypto.paillier import PublicKey
from run_party import CATALOG
from runtime import logs
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import trial_of
from runtime.store.store import Store
from tests.aggregate.plain import Plain, gaps
from tests.formats.make_sample import SAMPLES, TABLES
from tests.support.commands import cli, simulate

LWR = {
    "provider.join.mask": "lwr",
    "provider.join.candidate_filter": "client",
    "client.join.flow": "shuffled",
}
RUNS = {
    "predict": ("predict", Point(**TABLES, exact=True)),
    "lookup": ("lookup", Point(**TABLES)),
    "lwr": ("join", Point(**TABLES, settings=LWR)),
}


@pytest.fixture(scope="module")
def archive():
    return SAMPLES / "0.1.0.tar.xz"


@pytest.fixture(scope="module")
def sample(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    shutil.unpack_archive(archive, folder)
    return folder


EXACT = "provider.privacy.epsilon=exact"


def verify(sample, name, job=None, party="client"):
    return trial_of(job or RUNS[name][0], CATALOG).verify(sample / name, RUNS[name][1], CATALOG, party)


def assert_nothing_was_set_aside(folder):
    assert list(folder.glob("state/*/damaged")) == []


def test_versions_shares_models_sealed_scores_and_quotas(sample):
    folder = sample / "predict"
    verify(sample, "predict", "join")
    verify(sample, "predict", "train")
    before = polars.read_csv(folder / "out" / "client" / "scores.csv")
    steps = simulate(
        folder,
        "client.jobs=[predict, train, join]",
        "client.join.flow=shuffled",
        "provider.join.flow=shuffled",
        "client.privacy.epsilon=exact",
        "provider.privacy.epsilon=exact",
    )["steps"]
    # The last digit of a sum depends on the processor.
    after = polars.read_csv(folder / "out" / "client" / "scores.csv")
    assert_frame_equal(after[:, : before.width], before, rel_tol=1e-12, abs_tol=0)
    assert not steps["prepare"]["reused"]
    assert list(folder.glob("state/provider/items/sealed-scores/*/*")) == []
    assert not steps["predict"].get("sealed_rows")
    verify(sample, "predict", "join")
    verify(sample, "predict", "train")
    status = cli("status", folder / "provider.yaml", "--set", "policy.client.join={per: ever}").stdout
    assert "998 of 1,000 sessions" in status
    assert "unreadable" not in status
    assert_nothing_was_set_aside(folder)


@pytest.mark.parametrize("name", ["lookup", "lwr"])
def test_other_prepared_versions(sample, name):
    settings = [f"{key}={value}" for key, value in RUNS[name][1].settings.items()]
    assert not simulate(sample / name, *settings)["steps"]["prepare"]["reused"]
    verify(sample, name)
    assert_nothing_was_set_aside(sample / name)


def test_the_keys_sums_and_model_of_aggregate(sample):
    folder = sample / "aggregate"
    model = json.loads((folder / "out" / "cloud" / "model.json").read_text())
    stores = {
        name: Store(folder / "state" / name, logs.make_log()) for name in ("authority", "cloud", "owner1")
    }
    assert Deal.load(stores["authority"]).job == Collection.load(stores["cloud"]).job
    assert Sent.load(stores["owner1"], f"{model['job']}/1").tag == Tag.load(stores["owner1"]).tag
    cli("score", folder / "out" / "cloud" / "model.json", folder / "site0.csv", "-o", folder / "scores.csv")
    rows = polars.read_csv(folder / "site0.csv").select(list(model["coefficients"])).to_numpy()
    logits = rows @ list(model["coefficients"].values()) + model["intercept"]
    assert np.allclose(polars.read_csv(folder / "scores.csv")["score"], 1 / (1 + np.exp(-logits)))


def test_a_stored_job_of_aggregate_goes_on_under_its_keys(sample):
    stores = {path.name: Store(path, logs.make_log()) for path in (sample / "aggregate" / "state").iterdir()}
    deal, collection = Deal.load(stores["authority"]), Collection.load(stores["cloud"])
    job, key = deal.job, PublicKey.from_bytes(deal.job.modulus)
    plain = Plain(
        [polars.read_csv(path) for path in sorted((sample / "aggregate").glob("site*.csv"))], "label"
    )
    plain.job, plain.rows = job, [table.conform(job.table, deal.assured) for table in plain.tables]

    # The stored uploads decrypt to the stored sums, and so would one that is made today.
    uploads, layout = collection.uploads(stores["cloud"]), Layout.of(job, collection.request)
    assert freeze(stores["authority"], FrozenSet(job=job.id, seats=deal.frozen), []) == collection.secret_sum
    sums = summing.decrypt(key, collection.secret_sum, job.label(1), 0, uploads, 3, job.first_release)
    assert sums[: layout.entries].tobytes() == collection.sums[0]
    [stored] = collection.history()
    assert stored.sums.moments == pytest.approx(plain.sums(collection.request).moments, abs=1e-9)
    assert decide(job, [stored], 3, CloudSettings(model="ridge")).model.rows == 300
    assert decide(job, [stored], 3, CloudSettings()).model is None
    assert gaps(plain, plain.train())[0] < 0.6
    assert "Run the owners again" in read_model(sample / "aggregate" / "out/cloud/model.json").cautions[0]


@pytest.mark.parametrize("name", ["predict", "lookup"])
def test_stored_sealed_tables_are_sealed_again_and_take_a_delta(archive, name, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    folder = tmp_path / name
    only = f"client.jobs=[{name}]"
    assert simulate(folder, only, EXACT)["steps"]["prepare"]["sealed_rows"] == 120
    table, asked = (polars.read_csv(folder / f"{side}.csv") for side in ("provider", "client"))
    chosen = polars.col("id").is_in(table.join(asked, on="id")["id"].head(3).implode())
    table.with_columns(x0=polars.col("x0") + 900 * chosen).write_csv(folder / "provider.csv")
    assert simulate(folder, only, EXACT)["steps"]["prepare"]["sealed_rows"] == 3
    verify(tmp_path, name)
    assert_nothing_was_set_aside(folder)


def test_a_stored_model_s_scores_are_rounded_unless_the_provider_is_exact(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    path = tmp_path / "predict" / "out" / "client" / "scores.csv"
    before = polars.read_csv(path)["score"]
    simulate(tmp_path / "predict", "client.jobs=[predict]")
    after = polars.read_csv(path)["score"]
    assert after.is_null().equals(before.is_null()) and 1e-3 < (after - before).abs().max() <= 1 / 128


def test_ids_whose_normal_form_changed_match_and_ones_of_another_form_get_a_notice(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    folder = tmp_path / "lookup"
    found = polars.read_csv(folder / "out" / "client" / "rows.csv").height
    asked = polars.read_csv(folder / "client.csv", infer_schema=False)
    marked = asked.with_columns(id="'" + polars.col("id"))
    marked.write_csv(folder / "client.csv")
    step = simulate(folder)["steps"]["lookup"]
    assert (step["found"], step.get("notice")) == (found, None)
    asked.with_columns(id="no. " + polars.col("id")).write_csv(folder / "client.csv")
    printed = cli("simulate", folder).stdout
    assert 'notice: the ids in "id" differ in form from those of provider' in printed
    assert not any(own in printed for own in asked["id"])
