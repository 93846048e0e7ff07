"""PandaStack's published clients, unmodified, against our agent."""

import importlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.e2e.tenants import Tenant
from tests.support.cache import node_modules_of

NODE_PROJECT = Path(__file__).resolve().parent / "pandastack_node"


@pytest.fixture
def variables(agent, tmp_path):
    """Without these, the clients would read the user's own key and call a public service."""
    assert agent.url.startswith("http://127.0.0.1:")
    with Tenant(agent, "panda", ["sandboxes"]) as tenant:
        # The clients give up after 30 s, which a template's first sandbox may take when emulated.
        tenant.create()
        tenant.clear()
        yield {
            "PANDASTACK_API": agent.url,
            "PANDASTACK_API_KEY": tenant.key,
            "HOME": str(tmp_path),
            "no_proxy": "*",
        }


@pytest.fixture
def pandastack(agent, variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    module = importlib.import_module("pandastack")
    module.sandbox.set_default_client(None)
    assert module.sandbox.get_default_client().api_url == agent.url
    return module


def test_the_python_client_takes_a_sandbox_through_its_life(pandastack):
    client = pandastack.sandbox.get_default_client()
    assert client.me()["tenant"] == "panda"
    sandbox = pandastack.Sandbox.create("base", ttl_seconds=900, metadata={"user": "17"})
    assert (sandbox.template, sandbox.status) == ("base", "running")
    assert pandastack.Sandbox.get(sandbox.id).metadata == {"user": "17"}
    assert sandbox.set_ttl(1800)["ttl_seconds"] == sandbox.lifecycle()["ttl_seconds"] == 1800

    done = sandbox.exec("echo out; echo err >&2; exit 3")
    assert (done.stdout, done.stderr, done.exit_code) == ("out\n", "err\n", 3)
    assert sandbox.exec("sleep 600", timeout_seconds=1).exit_code == 124
    with pytest.raises(pandastack.CommandFailed):
        sandbox.exec("false", check=True)

    # This client takes U+0085 and U+2028 in an event for the end of a line.
    text, stdout, stderr = "größe\n\n日本\x85\u2028.", [], []
    cmd = f"printf '{text}'; printf err >&2; exit 4"
    assert sandbox.exec_stream(cmd, stdout.append, stderr.append) == 4
    assert ("".join(stdout), "".join(stderr)) == (text, "err")

    path, content = "/workspace/new folder/a+b.bin", bytes(range(256))
    sandbox.filesystem.write(path, content)
    assert sandbox.filesystem.read(path) == content
    [entry] = sandbox.filesystem.listdir("/workspace/new folder")
    assert (entry.path, entry.size, entry.is_dir) == (path, 256, False)
    assert sandbox.filesystem.stat("/workspace/new folder").is_dir
    assert not sandbox.filesystem.exists("/workspace/absent")

    with sandbox.create_code_context() as context:
        assert context.run_code("x = 6; print(x)").stdout == "6\n"
        assert context.run_code("x * 7").text == "42"
        assert context.run_code("1 / 0").error.startswith("ZeroDivisionError")

    sandbox.exec("echo to-the-console > /dev/console", check=True)
    assert any("to-the-console" in line for line in sandbox.logs(follow=True))
    assert any("to-the-console" in line for line in sandbox.logs())

    snapshot = sandbox.snapshot()
    assert [each["id"] for each in client.snapshots.list(sandbox_id=sandbox.id)] == [snapshot]
    with pandastack.Sandbox.create(from_snapshot=snapshot) as restored, sandbox.fork() as forked:
        assert restored.filesystem.read(path) == forked.filesystem.read(path) == content
        assert (restored.template, forked.metadata["fork_parent_id"]) == ("base", sandbox.id)
    client.snapshots.delete(snapshot)

    winner, loser = sandbox.fork_tree(2)
    assert winner.promote(cleanup_siblings=True)["deleted"] == [loser.id]
    assert [each.id for each in pandastack.Sandbox.list()] == [sandbox.id, winner.id]
    sandbox.kill()

    winner.pause()
    assert winner.refresh().status == "paused"
    winner.resume()
    assert winner.refresh().status == "running"
    assert winner.filesystem.read(path) == content
    winner.kill()
    with pytest.raises(pandastack.NotFoundError):
        winner.refresh()


def test_the_node_client_takes_a_sandbox_through_its_life(variables, tmp_path):
    (tmp_path / "node_modules").symlink_to(node_modules_of(NODE_PROJECT))
    command = ["node", shutil.copy(NODE_PROJECT / "scenario.mjs", tmp_path)]
    env = variables | {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
