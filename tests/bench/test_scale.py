"""mayfly bench --only scale, and the agent with stand-ins that it measures."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from tests.e2e.agents import (
    ROOT,
    StandInAgent,
    children_of,
    clean_environment,
    mayfly,
    wait_for,
)

BENCH = ROOT / "build/bin/mayfly-bench"


def scale(state, *flags):
    return mayfly("bench", "--only", "scale", "--json", *flags, env=clean_environment(state))


def test_the_part_judges_each_target_and_says_that_it_used_a_stand_in(tmp_path):
    done = scale(tmp_path, "--sandboxes", 100, "--seconds", 1)
    assert done.returncode == 0, done.stderr
    (part,) = json.loads(done.stdout)["parts"]
    assert "stand-in" in part["title"]
    assert "stand-in" in part["host"]
    ratios = {ratio["name"]: ratio for ratio in part["ratios"]}
    assert list(ratios) == [
        "sustained calls, 100 held, in calls/s",
        "the agent's CPU for a call, 100 held / the agent's CPU for a call, 10 held",
        "a call alone, 100 held / a call alone, 10 held",
        "the longest turn of all, in ms",
        "most threads while stopping, in threads",
    ]
    assert ratios["most threads while stopping, in threads"]["target"]["met"]
    assert not (tmp_path / "bench").exists()


def test_many_sandboxes_are_listed_oldest_first_and_counted(tmp_path):
    with StandInAgent(tmp_path / "state") as agent:
        boxes = agent.fill(300)
        listed = agent.http.get("/v1/sandboxes").json()
        assert sorted(each["id"] for each in listed) == sorted(box.id for box in boxes)
        ages = [each["created_at"] for each in listed]
        assert ages == sorted(ages)
        assert agent.idle_usage()["vms"] == 300
        metrics = agent.http.get("/metrics").text
        assert 'mayfly_sandboxes{status="running"} 300\n' in metrics
        assert float(re.search(r"\nmayfly_loop_longest_turn_seconds (\S+)", metrics)[1]) > 0


def test_the_stand_in_runs_no_code(tmp_path):
    with StandInAgent(tmp_path / "state") as agent:
        reply = agent.run(f"touch {tmp_path}/ran", language="shell")
    assert reply["stdout"] == "this is a stand-in, and it ran no code\n"
    assert not (tmp_path / "ran").exists()


def test_a_vmm_gets_none_of_the_agents_descriptors_and_its_end_is_noticed(tmp_path):
    with StandInAgent(tmp_path / "state") as agent:
        boxes = agent.fill(20)
        agent.idle_usage()
        vmms = {int(path.suffix[1:]) for path in (agent.state / "vms").iterdir()}
        assert len(vmms) == 20
        assert vmms <= set(children_of(agent.process.pid))
        for pid in vmms:
            held = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
            # Its control socket, and the one on which it would wait for the next agent.
            assert sum(name.startswith("socket:") for name in held) == 2, held
            assert not [name for name in held if "mayfly.db" in name or "anon_inode" in name]
        os.kill(vmms.pop(), signal.SIGKILL)
        wait_for(
            lambda: [box for box in boxes if box.call("GET")["status"] == "failed"], "a failure"
        )


def test_a_vmm_that_cannot_be_started_fails_its_call_with_the_reason(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "share").symlink_to(ROOT / "build/share")
    for name in ("mayfly-bench", "mayfly-stand-in", "mayfly-net"):
        shutil.copy(BENCH.parent / name, tmp_path / "bin")
    with StandInAgent(tmp_path / "state", program=tmp_path / "bin/mayfly") as agent:
        agent.run("1")
        (tmp_path / "bin/mayfly-stand-in").chmod(0o600)
        for _ in range(2):
            refusal = agent.post("1", pool=False)
            assert refusal.status_code == 503
            assert re.search("cannot start .*: permission denied", refusal.json()["error"])
        (tmp_path / "bin/mayfly-stand-in").chmod(0o700)
        assert agent.run("1", pool=False)["exit_code"] == 0
        assert agent.idle_usage()["vms"] == 0


def test_the_stand_in_agent_refuses_a_real_agents_folder(tmp_path):
    (tmp_path / "mayfly.db").touch()
    done = subprocess.run([BENCH, "stand-in-agent", tmp_path], capture_output=True, text=True)
    assert done.returncode == 125
    assert "is the state folder of a real agent" in done.stderr
