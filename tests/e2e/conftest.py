import pytest

from tests.e2e.agents import Agent


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    """One agent for all tests, with both templates ready and a secret in its environment."""
    with Agent(tmp_path_factory.mktemp("agent") / "state", HOST_SECRET="hunter2") as shared:
        for template in ("base", "code-interpreter"):
            shared.run("", template=template)
        yield shared


@pytest.fixture
def run(agent):
    return agent.run
