"""Running the command line as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RUN_PARTY = [sys.executable, str(ROOT / "run_party.py")]


def shared_file(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not beside this checkout")
    return path


def cli(*arguments, status=0, command=RUN_PARTY, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, **options)
    assert status is None or done.returncode == status, (
        f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    )
    return done


def as_options(settings):
    return [word for setting in settings for word in ("--set", setting)]


def simulate(folder, *settings):
    """The report of a simulation that must succeed."""
    cli("simulate", folder, *as_options(settings))
    return json.loads((folder / "out" / "report.json").read_text())


def user_environment(**extra):
    """As in a shell in which `run-party` and `python` are those under test."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), **extra}
