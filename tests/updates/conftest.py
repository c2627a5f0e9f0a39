import pytest

from tests.updates.bureau import Bureau


@pytest.fixture
def bureau(tmp_path):
    """Serving, with a model in use."""
    with Bureau(tmp_path) as hosts:
        hosts.serve().assert_serves_table()
        yield hosts
