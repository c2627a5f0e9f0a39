import pytest

from protocols.crypto import paillier


@pytest.fixture(scope="session")
def key():
    return paillier.generate_key(3072)
