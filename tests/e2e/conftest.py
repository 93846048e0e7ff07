import pytest

from tests.e2e.agents import Agent

CONFIG = """
memory-mib = 12288

[tenants]
few.sandboxes = 1
small.memory-mib = 1024
tiny.stored-mib = 1
slow.requests-per-second = 2
"""


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """One agent for all tests, with both templates ready and a secret in its environment."""
    folder = tmp_path_factory.mktemp("agent")
    (folder / "config.toml").write_text(CONFIG)
    with Agent(
        folder / "state", "--config", folder / "config.toml", HOST_SECRET="hunter2"
    ) as shared:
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
