"""Truncate, or flip a byte in, each file that a job stores."""

import random
import re
import shutil

import pytest

from tests.faults.scenarios import SCENARIOS, Run

SAMPLE_PER_SCENARIO = 1
TOKEN = re.compile("[0-9a-f]{32}")


def damage(path, how):
    data = bytearray(path.read_bytes())
    if how == "flip":
        data[random.Random(len(data)).choice([at for at, byte in enumerate(data) if byte])] ^= 0x10
    path.write_bytes(data if how == "flip" else data[: len(data) // 2])


def recover(run, path, backup):
    """Run until all is well, doing only what the errors say."""
    for last_job_alone in (True, False, False):
        failures = run.attempt(last_job_alone=last_job_alone)
        logs = "".join(run.log(name) for name in run.processes)
        assert "Traceback" not in logs and "internal error" not in logs, logs
        if not failures:
            return run.verify()
        assert "damaged" in logs, logs
        if "restore it from a backup" in logs:
            run.stop_services()
            shutil.copy(backup, path)
    raise AssertionError(failures)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", [name for name, scenario in SCENARIOS.items() if scenario.before is None])
def test_a_damaged_file_is_named_gives_no_wrong_result_and_running_again_works(
    tmp_path, pytestconfig, whole, name
):
    if not whole and name != SCENARIOS[name].job:
        pytest.skip("in `make faults` only")
    state, sound = tmp_path / "state", tmp_path / "sound"
    with Run(SCENARIOS[name], tmp_path) as run:
        run.succeed()
        run.stop_services()
        shutil.copytree(state, sound)
        files = [
            path.relative_to(state) for path in state.rglob("*") if path.is_file() and path.stat().st_size
        ]
        files.sort(key=lambda path: TOKEN.sub("", str(path)))
        cases = [(file, how) for file in files for how in ("flip", "truncate")]
        print(f"{len(files)} files")
        draw = random.Random(f"{pytestconfig.sample_seed} {name}")
        for file, how in cases if whole else draw.sample(cases, SAMPLE_PER_SCENARIO):
            print(file, how)
            for folder in (state, tmp_path / "out"):
                shutil.rmtree(folder)
            shutil.copytree(sound, state)
            damage(state / file, how)
            recover(run, state / file, sound / file)
            run.stop_services()
