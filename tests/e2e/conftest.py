import json

import pytest

from tests.e2e.agents import Agent
from tests.e2e.mcp.wire import FIXTURE
from tests.e2e.outside import BLOCKED_BY_OPERATOR, Outside, Resolver, Site, running

CONFIG = f"""
memory-mib = 12288
egress-connections = 20
egress-sent-mib = 5
block = ["{BLOCKED_BY_OPERATOR}"]
mcp-origin = "https://App.example.org/"

[tenants]
few.sandboxes = 1
small.memory-mib = 1024
tiny.stored-mib = 1
slow.requests-per-second = 2
"""
for level in ("server", "tenant", "session"):
    CONFIG += f"""
[servers.per-{level}]
command = {json.dumps(FIXTURE)}
isolation = "{level}"
env.OPERATORS = "own"
timeout = 600
"""


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    with running(Resolver()) as resolver:
        yield Outside(tmp_path_factory.mktemp("outside"), resolver)


@pytest.fixture
def site():
    with running(Site()) as server:
        yield server


@pytest.fixture
def tls_site(outside):
    with running(Site(outside.tls)) as server:
        yield server


@pytest.fixture(scope="session")
def agent(tmp_path_factory, outside):
    """One agent for all tests, with both templates ready and a secret in its environment."""
    folder = tmp_path_factory.mktemp("agent")
    (folder / "config.toml").write_text(CONFIG)
    flags = ["--config", folder / "config.toml", *outside.flags()]
    with Agent(folder / "state", *flags, HOST_SECRET="hunter2") as shared:
        for template in ("base", "code-interpreter"):
            shared.run("", template=template)
        yield shared


@pytest.fixture(scope="module")
def box(agent):
    with agent.create() as shared:
        yield shared


@pytest.fixture
def run(agent):
    return agent.run
