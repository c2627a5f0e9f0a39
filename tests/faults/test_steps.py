"""At each step of each protocol's table: kill either end, cut the link, or fill either end's disk."""

import contextlib
import functools
import itertools
import random
import tempfile
from pathlib import Path

from run_party import CATALOG
from runtime.part import protocols_of
from tests.faults.scenarios import NO_HANG_S, SCENARIOS, Run, small_disk
from tests.support.hosts import wait_for
from tests.support.injecting import DONE

FAULTS = ("kill sender", "kill receiver", "cut sender", "fill sender", "fill receiver")
SAMPLE_PER_JOB = 1


def cases_of(job):
    for protocol in protocols_of(job):
        steps = dict.fromkeys((step.sender, step.receiver, step.message.__name__) for step in protocol.steps)
        for step, fault in itertools.product(steps, FAULTS):
            yield job.name, (protocol.name, *step), fault
        for role in protocol.roles:
            for fault in ("kill sender", "cut sender"):
                yield job.name, (protocol.name, role, protocol.partners(role)[0], DONE), fault


def pytest_generate_tests(metafunc):
    cases, draw = [], random.Random(metafunc.config.sample_seed)
    for job in CATALOG.jobs.values():
        own = list(cases_of(job))
        cases += own if metafunc.config.getoption("--whole") else draw.sample(own, SAMPLE_PER_JOB)
    metafunc.parametrize(
        ("job", "step", "fault"), cases, ids=["-".join([*step, fault]) for _, step, fault in cases]
    )


@functools.cache
def steps_passed(name):
    """For each role, by the party that would get its fault. A second provider may pass other steps."""
    with tempfile.TemporaryDirectory() as folder, Run(SCENARIOS[name], Path(folder)) as run:
        traces = {party: Path(folder) / f"{party}.trace" for party in run.jobs + run.services}
        for trace in traces.values():
            trace.touch()
        no_fault = dict.fromkeys(("fault", "protocol", "sender", "receiver", "message"))
        run.succeed({party: no_fault | {"mark": str(trace)} for party, trace in traces.items()})
        return {
            (role, tuple(line.split()))
            for role, party in run.roles.items()
            for line in traces[party].read_text().splitlines()
        }


def test_a_fault_is_named_gives_no_wrong_result_and_running_again_works(tmp_path, job, step, fault):
    kind, end = fault.split()
    role = step[1] if end == "sender" else step[2]
    own = [name for name, scenario in SCENARIOS.items() if scenario.job == job]
    random.Random(f"{step} {fault}").shuffle(own)  # So that a step is also tried with a delta, or a cover.
    names = (name for name in own if not {*step} & {*SCENARIOS[name].spared})
    name = next((name for name in names if (role, step) in steps_passed(name)), None)
    assert name, "no scenario passes this step: add one"
    with contextlib.ExitStack() as exits:
        run = Run(SCENARIOS[name], tmp_path)
        victim, mark = run.roles[role], tmp_path / "fault-happened"
        disk = tmp_path / "state" / victim
        if kind == "fill":
            exits.enter_context(small_disk(disk))
        exits.enter_context(run)
        orders = dict(zip(("protocol", "sender", "receiver", "message"), step, strict=True))
        failures = run.attempt({victim: {**orders, "fault": kind, "mark": str(mark), "disk": str(disk)}})
        wait_for(mark.exists, "the fault")  # A step between two services may come after the job has ended.
        if kind == "kill":
            run.processes[victim].wait(NO_HANG_S)

        if not failures:
            run.verify(or_earlier=True)
        for name, (status, log) in failures.items():
            if not (name == victim and kind == "kill"):
                [error] = [line for line in log.splitlines() if line.startswith("error: ")]
                assert status == 1, log
                assert any(word in error for word in [*run.roles, *run.roles.values(), "disk is full"]), error
        for name in run.processes:
            assert "Traceback" not in run.log(name) and "internal error" not in run.log(name), run.log(name)
            if name in run.services and not (name == victim and kind == "kill"):
                assert run.processes[name].poll() is None, run.log(name)

        (disk / "filler").unlink(missing_ok=True)
        run.succeed()
