"""The agent's life: starting, stopping, dying, a full host and a damaged cache."""

import json
import os
import re
import shutil
import signal
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.agents import Agent, children_of, clean_environment, mayfly, wait_for

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly"


def family_of(pid):
    return [pid, *(member for child in children_of(pid) for member in family_of(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def background_pid(env):
    checks = json.loads(mayfly("doctor", "--json", env=env).stdout)["checks"]
    detail = next(check["detail"] for check in checks if check["name"] == "agent")
    found = re.match(r"process (\d+)", detail)
    return found and int(found[1])


@pytest.fixture
def env(agent, tmp_path):
    """A state folder with no agent yet, and a cache that already holds the templates."""
    variables = clean_environment(tmp_path / "my state, too")
    yield variables
    assert mayfly("stop", env=variables).returncode == 0


def test_first_calls_share_one_new_agent_which_rebuilds_nothing_and_stops_cleanly(env):
    with ThreadPoolExecutor(3) as pool:
        calls = list(pool.map(lambda n: mayfly("run", "-c", f"print({n})", env=env), range(3)))
    assert [call.stdout for call in calls] == [b"0\n", b"1\n", b"2\n"], calls

    state = Path(env["MAYFLY_STATE_DIR"])
    log = (state / "agent.log").read_text()
    assert log.count("listening on") == 1
    assert not re.search("baking|Linux|fetching", log)
    assert stat.S_IMODE((state / "admin.key").stat().st_mode) == 0o600
    assert mayfly("run", "-c", "pass", env=env).stderr == b""

    family = family_of(background_pid(env))
    assert mayfly("stop", env=env).returncode == 0
    wait_for(lambda: not any(map(is_running, family)), "the agent's processes to end")
    kept = {"admin.key", "agent.lock", "agent.log", "emulated-host.disk"}
    kept |= {
        "audit",
        "layers",
        "mayfly.db",
        "mayfly.db-reserve",
        "templates",
        "emulated-host.templates",
        "vms",
    }
    assert {file.name for file in state.iterdir()} <= kept
    assert b"no agent is running" in mayfly("stop", env=env).stderr


def test_a_killed_agent_leaves_no_process_and_the_next_one_ends_when_idle(env):
    with ThreadPoolExecutor(1) as pool:
        assert mayfly("run", "-c", "pass", env=env).returncode == 0
        call = pool.submit(mayfly, "run", "--timeout", 3000, "-c", "while 1: pass", env=env)
        pid = background_pid(env)
        family = wait_for(lambda: family_of(pid)[1:], "a VM or the emulated host")
        os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, family)), "the agent's children to end")
        # The call either lost its agent, or came late and started another, which has to go too.
        wait_for(lambda: mayfly("stop", env=env) and call.done(), "the call to fail")
    assert call.result().returncode == 125

    config = Path(env["XDG_CONFIG_HOME"]) / "mayfly/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text("idle_timeout_seconds = 3")
    assert mayfly("run", "-c", "print(1)", env=env).stdout == b"1\n"
    wait_for(lambda: not background_pid(env), "the idle agent to end")


def test_a_second_agent_is_refused_the_state_folder_and_the_port(agent, tmp_path):
    assert b"another agent is using" in agent.cli("serve", "--listen", "127.0.0.1:0").stderr
    done = agent.cli("serve", "--state-dir", tmp_path, "--listen", f"127.0.0.1:{agent.port}")
    assert (done.returncode, b"address already in use" in done.stderr) == (125, True)


def alter(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.fixture
def cache(agent):
    """A cache with the kernels and images of the real one, as hard links, and no snapshot."""
    with tempfile.TemporaryDirectory(dir=CACHE) as home:
        for built in CACHE.glob("*/id"):
            shutil.copytree(
                built.parent, Path(home, "mayfly", built.parent.name), copy_function=os.link
            )
        yield Path(home, "mayfly")


def test_a_damaged_snapshot_is_named_and_then_baked_again(cache, tmp_path):
    def serve():
        return Agent(tmp_path / "state", XDG_CACHE_HOME=cache.parent)

    with serve() as first:
        first.run("", template="base")
    for name, damage, cause in [("state", alter, "checksum"), ("memory", alter, "its data")]:
        (snapshot,) = (cache / "snapshots").iterdir()
        damage(snapshot / name)
        with serve() as later:
            response = later.post("", template="base")
            assert (response.status_code, response.json()["code"]) == (503, "corrupt")
            assert all(word in response.json()["error"] for word in (name, cause, snapshot.name))
            assert later.idle_usage()["vms"] == 0
            assert not snapshot.exists()
            assert later.run("print(1)", template="base")["stdout"] == "1\n"
