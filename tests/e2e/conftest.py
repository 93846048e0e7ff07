import contextlib
import fcntl

import pytest

from tests.e2e.agents import Agent
from tests.e2e.outside import BLOCKED_BY_OPERATOR, Outside, Resolver, Site, running

CONFIG = f"""
memory-mib = 12288
egress-connections = 20
egress-sent-mib = 5
block = ["{BLOCKED_BY_OPERATOR}"]
mcp-origin = "https://App.example.org/"

[servers.named]
command = ["cat"]

[servers.imaged]
command = ["cat"]
template = "operators"

[tenants]
few.sandboxes = 1
small.memory-mib = 1024
tiny.stored-mib = 1
slow.requests-per-second = 2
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
def start_agent(tmp_path_factory, outside):
    """Gives one that has both templates ready, and a secret in its environment."""

    def start(config, stack):
        folder = tmp_path_factory.mktemp("agent")
        (folder / "config.toml").write_text(config)
        flags = ["--config", folder / "config.toml", *outside.flags()]
        # Otherwise each of pytest's workers would bake them.
        with (tmp_path_factory.getbasetemp().parent / "baking.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            started = stack.enter_context(Agent(folder / "state", *flags, HOST_SECRET="hunter2"))
            for template in ("base", "code-interpreter"):
                started.run("", template=template)
        return started

    return start


@pytest.fixture(scope="session")
def agent(start_agent):
    """One for all of a worker's tests."""
    with contextlib.ExitStack() as stack:
        yield start_agent(CONFIG, stack)


@pytest.fixture(scope="module")
def box(agent):
    with agent.create() as shared:
        yield shared


@pytest.fixture
def run(agent):
    return agent.run
