import pytest

from tests.e2e.mcp.wire import NODE
from tests.support.cache import node_modules_of


@pytest.fixture(scope="session")
def node_modules():
    return node_modules_of(NODE)
