"""Whole joins through the command line, against the plaintext join."""

import json
import shutil

import polars
import pytest

from protocols.crypto import x25519
from runtime.store.store import Item
from tests.support.commands import ROOT, cli, simulate
from tests.support.credit import credit_table
from tests.support.joins import assert_joined, assert_same_rows, join_folder, random_tables


def test_the_credit_card_file_split_thinned_and_shuffled(tmp_path):
    source = credit_table(infer_schema=False)
    label = "default.payment.next.month"
    own = ["LIMIT_BAL", "SEX", "EDUCATION", "MARRIAGE", "AGE", label]
    provider = source.drop(own).sample(25_000, shuffle=True, seed=1)
    client = source.select("ID", *own).sample(6_000, shuffle=True, seed=2)
    provider.write_csv(tmp_path / "p.csv")
    client.write_csv(tmp_path / "c.csv")
    folder = tmp_path / "job"
    cli(
        "init",
        "join",
        folder,
        "--provider",
        "p.csv",
        "--client",
        "c.csv",
        "--id",
        "ID",
        "--label",
        label,
        cwd=tmp_path,
    )
    report = simulate(folder)
    cli("open", folder, "-o", tmp_path / "opened.csv")

    expected = provider.join(client, on="ID").drop("ID").cast(polars.Float64).cast(polars.Int64)
    assert_same_rows(polars.read_csv(tmp_path / "opened.csv"), expected)
    assert report["steps"]["join"]["matches"] == len(expected)
    assert report["steps"]["prepare"]["x25519"] == x25519.backend()
    for step in ("prepare", "join"):
        assert all(report["steps"][step][key] > 0 for key in ("wall_s", "cpu_s", "bytes", "rounds"))
    assert all(report["parties"][name]["peak_rss_mb"] > 20 for name in ("provider", "client", "cloud"))


def test_in_the_shuffled_flow_only_changed_data_is_prepared_again(tmp_path):
    provider, client = random_tables(1)
    folder, flow = (
        join_folder(tmp_path, provider, client),
        ["client.join.flow=shuffled", "provider.join.flow=shuffled"],
    )
    first = simulate(folder, *flow)["steps"]["prepare"]
    changed = provider.with_columns(polars.col("account") + 1)
    changed.write_csv(folder / "provider.csv")
    second = simulate(folder, *flow)["steps"]["prepare"]
    assert_joined(folder, changed, client)
    provider.write_csv(folder / "provider.csv")
    third = simulate(folder, flow[0], "provider.join.candidate_filter=client")["steps"]["prepare"]
    assert_joined(folder, provider, client)
    assert [step["reused"] for step in (first, second, third)] == [False, False, True]
    assert first["version"] == third["version"] != second["version"]
    paths = [*folder.glob("state/*/items/versions/join/*"), *folder.glob("state/*/items/indexes/*/*")]
    keys = [Item.read(path).document["key"] for path in paths]
    assert len(set(keys)) == len(keys) == 4  # For each version, the provider's k and the cloud's mask key.


def test_the_provider_may_bring_ids_alone_from_parquet(tmp_path):
    provider, client = random_tables(2)
    folder = join_folder(tmp_path, provider, client)
    provider.select(polars.col("id").cast(polars.Int64)).write_parquet(folder / "ids.parquet")
    simulate(folder, "provider.data.path=ids.parquet")
    assert_joined(folder, provider.select("id"), client)


def test_files_as_users_save_them(tmp_path):
    """Two-column keys, other headers, a shared column name, a byte-order mark and decimal commas."""
    people = range(12)
    (tmp_path / "p.csv").write_text(
        "\ufeffBranch;Mail;x0\r\n"
        + "".join(f"00{n};User{n}@Example.org;{n},5\r\n" for n in people)
        + "ab;c;90,5\r\n;nobody;91,5\r\n7;x;92,5\r\n",
        "utf-8",
    )
    (tmp_path / "c.csv").write_text(
        "office,e-mail,x0\n"
        + "".join(f" 00{n} ,user{n}@example.org,{n}\n" for n in people)
        + "a,bc,90\n,nobody,91\n007,x,92\n"
    )
    inputs = "--provider", "p.csv", "--client", "c.csv", "--id", "branch,mail", "--client-id", "office,e-mail"
    cli("init", "join", "job", "--exact", *inputs, cwd=tmp_path)
    simulate(tmp_path / "job")
    cli("open", "job", "-o", "out.parquet", cwd=tmp_path)
    expected = polars.DataFrame({"provider.x0": [n + 0.5 for n in people], "client.x0": list(people)})
    assert_same_rows(polars.read_parquet(tmp_path / "out.parquet"), expected)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("provider.data.path=twice.csv", ["provider:", "twice.csv", "line 4", "line 2"]),
        ("client.data.label=absent", ["client:", "absent"]),
        ("provider.join.shufle=x", ["provider.yaml", "join.shufle"]),
        ("bank.join.mask=aes", ['no party "bank"']),
    ],
)
def test_bad_input_is_named_with_status_2(tmp_path, setting, words):
    folder = join_folder(tmp_path, *random_tables(3))
    (folder / "twice.csv").write_text("id,x\nSECRET,1\nb,2\nSECRET,3\n")
    stderr = cli("simulate", folder, "--set", setting, status=2).stderr
    assert all(word in stderr for word in words), stderr
    assert "SECRET" not in stderr
    assert not (folder / "out" / "report.json").exists()


def test_the_example_with_two_banks_runs_as_it_is(tmp_path):
    folder = shutil.copytree(ROOT / "configs" / "join", tmp_path / "join")
    cli("simulate", folder)
    matches = json.loads((folder / "out" / "report.json").read_text())["steps"]["join"]["matches"]
    tables = {
        path.stem: polars.read_csv(path).rename({"customer_id": "id"}) for path in folder.glob("data/b*.csv")
    }
    for bank in ("bank_a", "bank_b"):
        assert_joined(folder, tables["bureau"], tables[bank], bank)
        assert matches[bank] == len(tables["bureau"].join(tables[bank], on="id"))
