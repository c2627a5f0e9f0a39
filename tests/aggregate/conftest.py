import pytest
from threadpoolctl import threadpool_limits

from protocols.crypto import paillier
from tests.aggregate.parties import Parties
from tests.aggregate.plain import people


@pytest.fixture(scope="session")
def key():
    return paillier.generate_key(3072)


@pytest.fixture(autouse=True)
def one_thread():
    """On small matrices, further threads only spin."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def parties(tmp_path, key, monkeypatch):
    def make(owners=3):
        frames = [people(600 + 60 * seat, seat, shift=2 * seat) for seat in range(owners)]
        return Parties(tmp_path, frames, key, monkeypatch)

    return make
