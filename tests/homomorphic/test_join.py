"""The join under every choice of engine, masks and filter, between real processes."""

import itertools
import shutil
import signal

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from protocols.crypto.paillier import PublicKey
from protocols.join.opening import open_join
from run_party import CATALOG
from tests.support.commands import ROOT, cli, simulate
from tests.support.hosts import Hosts, editing


def assert_opens_to(folder, expected, by, **tolerance):
    opened = open_join(folder, CATALOG)
    assert_frame_equal(opened.sort(by), expected.sort(by), check_column_order=False, **tolerance)


def ciphertexts(view, message, key):
    arrays = [fields["ciphertexts"][1] for _, kind, fields in view if kind == message]
    return key.read(np.frombuffer(b"".join(arrays), np.uint64).reshape(-1, key.words))


def test_all_eight_combinations_open_to_the_same_integers(tmp_path):
    draw = np.random.default_rng(1)
    ids = draw.permutation(10**6)[:40]
    bureau = pl.DataFrame({"id": ids[:30], "big": draw.integers(-(2**42), 2**42, 30), "n": range(0, 90, 3)})
    bank = pl.DataFrame({"id": ids[:14:-1], "loan": draw.integers(0, 10**9, 25), "y": np.arange(25) % 2})
    bureau.write_csv(tmp_path / "bureau.csv"), bank.write_csv(tmp_path / "bank.csv")
    files = "--provider", tmp_path / "bureau.csv", "--client", tmp_path / "bank.csv"
    cli("init", "join", tmp_path, *files, "--id", "id", "--label", "y")
    choices = ("switching", "paillier"), ("aes", "lwr"), ("cloud", "client")

    with Hosts(tmp_path, tap=True) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.wait_until("provider", "published")
        for count, (engine, mask, place) in enumerate(itertools.product(*choices), 2):
            with editing(hosts.config("provider")) as config:
                config["join"] = {"shuffle": engine, "mask": mask, "candidate_filter": place}
            hosts.processes["provider"].send_signal(signal.SIGHUP)
            hosts.wait_until("provider", "published", count)
            hosts.run("client", "join.flow=shuffled")
            assert_opens_to(tmp_path, bureau.join(bank, on="id").drop("id"), "n")

            provider, client = hosts.view("provider"), hosts.view("client")
            shapes = [fields["rows"][0] for _, kind, fields in provider if kind == "Corrections"]
            assert shapes == [[15, 4608 if mask == "lwr" else 2]]
            moduli = [fields["modulus"] for _, kind, fields in provider if kind == "PaillierKey"]
            assert [8 * len(modulus) for modulus in moduli] == [3072] * (engine == "paillier")
            for key in map(PublicKey.from_bytes, moduli):
                seen = ciphertexts(provider, "EncryptedRows", key) + ciphertexts(client, "ShuffledRows", key)
                assert len({1, *(ciphertext % key.n for ciphertext in seen)}) == 1 + len(seen) == 1 + 25 + 2


def test_the_preset(tmp_path):
    folder = shutil.copytree(ROOT / "configs" / "homomorphic", tmp_path / "preset")
    report = simulate(folder, *(f"{name}.paillier.key_bits=2048" for name in ("provider", "client", "cloud")))
    bureau, bank = (pl.read_csv(folder / "data" / f"small_{name}.csv") for name in ("bureau", "bank"))
    assert report["steps"]["join"]["matches"] == 60
    assert_opens_to(
        folder, bureau.join(bank, on="customer_id").drop("customer_id"), ["income", "age"], abs_tol=1e-6
    )
