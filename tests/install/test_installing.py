"""Installing outside the checkout. What needs a package index runs only in `make installs`."""

import json
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.commands import ROOT

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


def names(requirements, python):
    parsed = [Requirement(line) for line in requirements if not line.startswith("#")]
    chosen = [own for own in parsed if not own.marker or own.marker.evaluate({"python_version": python})]
    return [own.name.lower().replace("_", "-") for own in chosen]


@pytest.mark.parametrize("python", PYTHONS)
def test_each_requirement_has_one_pin_and_ray_is_asked_for_only_where_it_exists(python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra in project["optional-dependencies"].values() for line in extra]
    wanted = set(names(project["dependencies"] + extras, python))
    pins = names((ROOT / "constraints.txt").read_text().splitlines(), python)
    assert len(pins) == len(set(pins)) and wanted <= set(pins)
    assert ("ray" in wanted) == (python != "3.15")


@pytest.mark.parametrize("python", PYTHONS)
def test_every_pin_has_a_wheel(whole, python):
    if not whole:
        pytest.skip("in `make installs` only")
    resolve = f"-m uv pip compile pyproject.toml --all-extras -c constraints.txt --python-version {python}"
    subprocess.run([sys.executable, *resolve.split(), "--only-binary", ":all:"], cwd=ROOT, check=True)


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
