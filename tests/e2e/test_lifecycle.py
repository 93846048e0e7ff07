"""Work outlasts idle time, crashes and a closed terminal, without being asked to."""

import json
import os
import signal
import subprocess
import time
from datetime import datetime

import httpx

from tests.e2e.agents import (
    DEADLINE_SECONDS,
    MAYFLY,
    Agent,
    Box,
    accepted,
    clean_environment,
    wait_for,
)
from tests.e2e.test_agent import family_of, is_running


def create(agent, **fields):
    """Agent.create() would state a ttl."""
    return Box(
        agent, accepted(agent.http.post("/v1/sandboxes", json={"template": "base"} | fields))
    )


def status_of(box):
    return box.call("GET")["status"]


def crash(box):
    reply = box.request("POST", "/exec", json={"cmd": "reboot -f", "timeout_seconds": 300})
    assert reply.json()["code"] == "guest_failed"


def test_idle_sandboxes_are_paused_and_a_busy_one_keeps_itself_and_its_agent_running(
    agent, tmp_path
):
    idle_seconds = 8
    limits = [
        "--idle-pause-seconds",
        str(idle_seconds),
        "--idle-timeout-seconds",
        str(idle_seconds),
    ]
    with Agent(tmp_path / "state", *limits, "--memory-mib", "8192") as own:
        persistent, stated = create(own, persistent=True), create(own, ttl_seconds=3600)
        persistent.out("echo kept >note")
        child = persistent.fork()
        idle = Box(own, json.loads(own.cli("create", "base", "--json").stdout))
        for box in (child, idle):
            assert box.info["pauses_when_idle"]
            assert box.info["ttl_seconds"] == 7 * 24 * 3600
            wait_for(lambda box=box: status_of(box) == "paused", "a pause", every=0.5)
        assert [status_of(persistent), status_of(stated)] == ["running", "running"]
        assert child.out("cat note") == "kept\n"

        child.out("(until [ -e stop ]; do :; done) >&- 2>&- &")
        headers = own.http.headers
        own.http.close()
        time.sleep(idle_seconds * 1.5)
        assert own.process.poll() is None
        own.http = httpx.Client(
            base_url=own.url, headers=headers, timeout=DEADLINE_SECONDS, trust_env=False
        )
        records = accepted(own.http.get("/v1/audit", params={"sandbox": child.id}))
        assert [each["reason"] for each in records if each["action"] == "sandbox.pause"] == [
            "it was idle"
        ]
        child.out("touch stop")
        own.http.close()
        assert own.process.wait() == 0


def test_a_crashed_guest_goes_back_to_its_last_save_but_only_by_a_resume(agent):
    with create(agent, persistent=True) as box:
        assert box.info["saved_at"] is None
        box.out("echo saved >note")
        saved_at = box.call("POST", "/pause")["saved_at"]
        box.out("echo lost >note")
        crash(box)
        refused = box.request("POST", "/exec", json={"cmd": "true"})
        assert (refused.status_code, saved_at in refused.text) == (409, True)
        resumed = agent.cli("resume", box.id)
        assert (resumed.returncode, saved_at in resumed.stderr.decode()) == (0, True)
        assert (box.out("cat note"), box.call("GET")["error"]) == ("saved\n", None)

        box.out("echo later >note")
        snapshot = box.call("POST", "/snapshots")["id"]
        crash(box)
        later = box.call("POST", "/resume")
        assert datetime.fromisoformat(later["saved_at"]) > datetime.fromisoformat(saved_at)
        assert (later["status"], "rebooted" in later["note"]) == ("running", True)
        assert box.out("cat note") == "later\n"
        assert "note" not in box.call("POST", "/resume")

        with box.fork() as child:
            crash(child)
            child.call("POST", "/resume")
            assert child.out("cat note") == "later\n"
    accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))


class AgentInTerminal(Agent):
    """Its stdin, stdout and stderr are its controlling terminal."""

    def __init__(self, state, *flags, **variables):
        self.terminal, theirs = os.openpty()
        command = ["setsid", "--ctty", MAYFLY, "serve", "--listen", "127.0.0.1:0", *flags]
        env = clean_environment(state, **variables)
        self.process = subprocess.Popen(
            command, env=env, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        wait_for(lambda: self.process.poll() is not None or (state / "agent.json").exists(), "it")
        self.url = json.loads((state / "agent.json").read_text())["url"]
        key = {"Authorization": f"Bearer {(state / 'admin.key').read_text().strip()}"}
        self.http = httpx.Client(
            base_url=self.url, headers=key, timeout=DEADLINE_SECONDS, trust_env=False
        )


def test_a_closed_terminal_pauses_sandboxes_and_a_dead_host_keeps_their_last_save(agent, tmp_path):
    """The emulated host dies with the process that we started."""
    state, config = tmp_path / "state", tmp_path / "config.toml"
    config.write_text('[servers.named]\ncommand = ["cat"]\nsecret = ["TOKEN@api.example.org"]\n')
    secret = "a-value-for-no-file"
    first = AgentInTerminal(state, "--accel", "emulated", "--config", config, TOKEN=secret)
    try:
        box = create(first, env={"GREETING": "hi"})
        box.out("echo saved >note")
        small = [
            each for each in state.rglob("*") if each.is_file() and each.stat().st_size < 2**20
        ]
        assert [each for each in small if secret.encode() in each.read_bytes()] == []
        unconfined = box.call("POST", "/snapshots")["id"]
        box.out("echo paused >note")
    finally:
        os.close(first.terminal)
    # As the shell does for its jobs.
    os.killpg(first.process.pid, signal.SIGHUP)
    assert first.process.wait() == 0

    second = Agent(state, "--accel", "emulated")
    try:
        box.agent = second
        paused = box.call("GET")
        assert paused["status"] == "paused"
        assert box.out("cat note; echo lost >note") == "paused\n"
        confined = create(second, from_snapshot=unconfined, writable=["/tmp"])
    finally:
        family = family_of(second.process.pid)
        second.process.kill()
        second.process.wait()
    wait_for(lambda: not any(map(is_running, family)), "the emulated host to end")

    with Agent(state, "--accel", "emulated") as third:
        box.agent = confined.agent = third
        wait_for(lambda: status_of(box) == "failed", "the agent to miss its VM")
        assert paused["saved_at"] in box.call("POST", "/resume")["note"]
        assert box.out("cat note; echo $GREETING") == "paused\nhi\n"
        confined.call("POST", "/resume")
        assert (
            confined.out("cat /workspace/note; touch /etc/x || echo refused") == "saved\nrefused\n"
        )
