"""With a shuffle, a mask or a noise taken out, a test goes red. The lists are the TOML files beside this."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.commands import ROOT

MUTATIONS = {
    f"{path.stem}: {name}": mutation
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for name, mutation in tomllib.loads(path.read_text()).items()
}
COPIED = ("blindjoin", "configs", "protocols", "runtime", "tests")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", MUTATIONS if metafunc.config.getoption("--whole") else [])


def test_each_mutation_still_names_one_place_and_a_test():
    for name, mutation in MUTATIONS.items():
        assert (ROOT / mutation["file"]).read_text().count(mutation["old"]) == 1, name
        file, test = mutation["test"].partition("[")[0].split("::")
        assert f"def {test}(" in (ROOT / file).read_text(), name


def test_it_is_noticed(name, tmp_path):
    mutation = MUTATIONS[name]
    for folder in COPIED:
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file in ("pyproject.toml", "run_party.py"):
        shutil.copy(ROOT / file, tmp_path)
    path = tmp_path / mutation["file"]
    path.write_text(path.read_text().replace(mutation["old"], mutation["new"]))
    words = [sys.executable, "-m", "pytest", "-x", "--tb=line", "--force-reruns=0", mutation["test"]]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "COLUMNS": "1000"}
    told = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    # A crash, or a fault in a fixture, would show only that the mutation broke the product.
    failures = [line.partition(" - ")[2] for line in told.splitlines() if line.startswith("FAILED")]
    assert failures and failures[0].startswith(("assert", "AssertionError", "Failed")), told
    assert "AssertionError: exit" not in failures[0], told
