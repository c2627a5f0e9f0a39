import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--whole", action="store_true", help="also the long tests: every fault, load and installing"
    )


@pytest.fixture(scope="session")
def whole(request):
    return request.config.getoption("--whole")


@pytest.fixture(scope="session", autouse=True)
def _no_proxy_for_loopback():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        yield
