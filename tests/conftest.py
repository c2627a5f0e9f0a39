import os
import subprocess

import pytest

SEED = "BLINDJOIN_TEST_SEED"


def pytest_addoption(parser):
    parser.addoption(
        "--whole", action="store_true", help="also the long tests: every fault, load and installing"
    )


def _commit(root):
    try:
        return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, stderr=subprocess.DEVNULL)[:12]
    except (OSError, subprocess.CalledProcessError):
        return b"1"


def pytest_configure(config):
    """Each commit draws its own sample of faults. Workers of xdist inherit the seed, so they draw alike."""
    config.sample_seed = os.environ[SEED] = os.environ.get(SEED) or _commit(config.rootpath).decode()


def pytest_collection_modifyitems(items):
    """Privacy noise cannot be seeded, so a bound on it now and then fails by chance. A fault fails twice."""
    second_draw = pytest.mark.flaky(reruns=1, only_rerun=["AssertionError", "WrongAnswerError", "Failed"])
    for item in items:
        if item.get_closest_marker("statistical"):
            item.add_marker(second_draw)


def pytest_report_header(config):
    return f"sample of faults: {SEED}={config.sample_seed}"


@pytest.fixture(scope="session")
def whole(request):
    return request.config.getoption("--whole")


@pytest.fixture(scope="session", autouse=True)
def _no_proxy_for_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield
