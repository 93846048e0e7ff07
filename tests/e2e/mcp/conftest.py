import contextlib
import json

import pytest

from tests.e2e.mcp.wire import FIXTURE, NODE
from tests.support.cache import node_modules_of

CONFIG = """
memory-mib = 12288
"""
for level in ("server", "tenant", "session", "lasting"):
    CONFIG += f"""
[servers.per-{level}]
command = {json.dumps(FIXTURE)}
isolation = "{level}"
env.OPERATORS = "own"
timeout = 600
"""


@pytest.fixture(scope="module")
def host(start_agent):
    """An agent for tests that leave servers running, as shared ones are for an hour."""
    with contextlib.ExitStack() as stack:
        yield start_agent(CONFIG, stack)


@pytest.fixture(scope="session")
def node_modules():
    return node_modules_of(NODE)
