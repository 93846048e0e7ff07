"""Agents that are killed, stopped or worked hard.

MAYFLY_TEST_KILLS and MAYFLY_TEST_SOAK_SECONDS ask for longer runs.
"""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.e2e.agents import MAYFLY, ROOT, Agent, Box, wait_for
from tests.e2e.test_agent import CACHE, family_of, is_running
from tests.e2e.test_sandboxes import assert_counting, start_counting
from tests.e2e.workload import CUT_OFF, Client

HERE = Path(__file__).resolve().parent


def play_inside(scenarios, tmp_path):
    """The template is baked and kept for the emulated host first, even where there is KVM."""
    with Agent(tmp_path / "state", "--accel", "emulated") as lender, lender.create():
        templates = lender.state / "emulated-host.templates"
    inside = ["python3", "-B", HERE / "crash_scenarios.py", scenarios, MAYFLY]
    command = [ROOT / "build/tests/bin/emulated-run", "--readable", templates, "--"]
    return subprocess.run([*command, *inside, CACHE.parent, templates], cwd=HERE).returncode


def test_vms_are_adopted_by_the_agent_that_follows_a_killed_one(tmp_path):
    assert play_inside("adoption", tmp_path) == 0


@pytest.mark.timeout(3600)
def test_neither_a_full_disk_nor_random_kills_lose_anything(tmp_path):
    assert play_inside("full_disk,random_kills", tmp_path) == 0


def test_a_vmm_whose_agent_stays_away_saves_its_guest_and_ends(tmp_path):
    assert play_inside("abandonment", tmp_path) == 0


def test_a_power_cut_loses_nothing_acknowledged_and_a_clean_stop_pauses_sandboxes(tmp_path):
    """The emulated host dies with the process that we started, and its page cache with it."""

    def serve():
        return Agent(tmp_path / "state", "--accel", "emulated")

    agent = serve()
    clients = [Client(agent, seed) for seed in range(2)]
    with ThreadPoolExecutor(len(clients)) as pool:
        working = [pool.submit(client.work, lambda: True) for client in clients]
        wait_for(
            lambda: (
                any(each.done() for each in working)
                or all(client.snapshots and client.steps > 10 for client in clients)
            ),
            "some work",
        )
        time.sleep(random.Random(1).random())
        family = family_of(agent.process.pid)
        agent.process.kill()
    agent.process.wait()
    assert all(isinstance(each.exception(), CUT_OFF) for each in working), working
    wait_for(lambda: not any(map(is_running, family)), "the emulated host to end")

    with serve() as second:
        for client in clients:
            client.agent = second
            client.check_after_crash(vms_survive=False)
            client.clear()
        wait_for(lambda: second.usage()["layers"] == 0, "the last layer to go")
        box = second.create(persistent=True)
        start_counting(box)

    with serve() as third, Box(third, box.info) as same:
        assert same.call("GET")["status"] == "paused"
        assert_counting(same)
        assert third.http.get("/v1/audit/verify").json()["ok"]


@pytest.mark.timeout(3600)
def test_eight_clients_leave_memory_and_descriptors_flat(tmp_path):
    seconds = int(os.environ.get("MAYFLY_TEST_SOAK_SECONDS", 30))
    with Agent(tmp_path / "state", "--memory-mib", "20480", "--queue-seconds", "600") as agent:
        clients = [Client(agent, seed) for seed in range(8)]

        def work_for(share):
            end = time.monotonic() + seconds * share
            with ThreadPoolExecutor(len(clients)) as pool:
                list(pool.map(lambda each: each.work(lambda: time.monotonic() < end), clients))
                list(pool.map(Client.clear, clients))
            wait_for(lambda: agent.idle_usage()["layers"] == 0, "the last layer to go")
            return agent.usage()

        warm = work_for(1 / 4)
        last = work_for(3 / 4)
        print(f"{sum(client.steps for client in clients)} steps; from {warm} to {last}")
        wait_for(lambda: agent.usage()["descriptors"] <= warm["descriptors"], "descriptors")
        assert last["resident_bytes"] < warm["resident_bytes"] + (8 << 20)
