"""Running the command line as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.forking import run_forked

ROOT = Path(__file__).parents[2]
RUN_PARTY = [sys.executable, str(ROOT / "run_party.py")]


def shared_file(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"../shared/{name} is not beside this checkout")
    return path


def ended_with(status, done):
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def cli(*arguments, status=0, cwd=".", command=RUN_PARTY, **options):
    """A process of its own: forked, unless another command or an option of `subprocess` needs a new one."""
    if command is RUN_PARTY and not options:
        return ended_with(status, run_forked(arguments, dict(os.environ), cwd))
    words = [*command, *map(str, arguments)]
    return ended_with(status, subprocess.run(words, capture_output=True, text=True, cwd=cwd, **options))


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
