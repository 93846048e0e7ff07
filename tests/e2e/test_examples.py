"""The programs in docs/examples do what they say."""

import subprocess
import sys

import pytest

from tests.e2e.agents import MAYFLY, ROOT

OUTPUTS = {
    "artifact": "squares.csv text/csv ['1,1', '2,4', '3,9']\n",
    "fork_per_call": "['apples', 'pears', 'plums']\n['apples', 'pears', 'figs']\n",
    "host_a_server": "found nothing\n",
    "tool": "42\nFileNotFoundError: [Errno 2] No such file or directory: 'note'\n",
}


@pytest.mark.parametrize(
    "example", sorted((ROOT / "docs/examples").glob("*.py")), ids=lambda path: path.stem
)
def test_an_example_runs(agent, example):
    env = agent.env | {
        "PATH": str(MAYFLY.parent),
        "MAYFLY_API": agent.url,
        "MAYFLY_API_KEY": agent.key,
    }
    assert (
        subprocess.check_output([sys.executable, example], env=env, text=True)
        == OUTPUTS[example.stem]
    )
