"""Installing outside the checkout. It needs a package index, so it runs only in `make installs`."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.commands import ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize("extra", ["", "[fast]"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(tmp_path, whole, source, extra):
    if not whole:
        pytest.skip("in `make installs` only")

    def run(*words):
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        subprocess.run(words, cwd=tmp_path, env=environment, check=True)

    run(sys.executable, "-m", "venv", "environment")
    pip, location = tmp_path / "environment" / "bin" / "pip", f"git+file://localhost{ROOT}"
    if source == "wheel":
        run(pip, "wheel", "--quiet", "--no-deps", location)
        [location] = [wheel.as_uri() for wheel in tmp_path.glob("*.whl")]
    run(pip, "install", "--quiet", f"blindjoin{extra} @ {location}")
    run(pip.with_name("run-party"), "demo")
    run(pip.with_name("python"), "-c", "import blindjoin")
    steps = json.loads((tmp_path / "demo" / "out" / "report.json").read_text())["steps"]
    assert steps["train"]["metrics"]["auc"] > steps["train"]["metrics"]["client_only"]["auc"]
    assert extra or steps["prepare"]["x25519"] == "cryptography"
