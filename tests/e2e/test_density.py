"""Many sandboxes, and sandboxes that want more memory than the host has."""

import contextlib
import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.agents import Agent, wait_for
from tests.e2e.tenants import Tenant

# Every page differs, so no page can be lost, swapped or zeroed unseen.
FILL = """
import os
block = os.urandom(1 << 20)
def mebibyte(number):
    return block[number:] + block[:number]
data = [mebibyte(number) for number in range({mib})]
"""
CHECK = "print(all(each == mebibyte(number) for number, each in enumerate(data)), len(data))"


def metric(agent, name):
    return int(re.search(rf"^{re.escape(name)} (\d+)$", agent.http.get("/metrics").text, re.M)[1])


def steps(agent, step):
    return metric(agent, f'mayfly_memory_pressure_total{{step="{step}"}}')


class Writer:
    """A sandbox with a Python session that keeps data in its memory."""

    def __init__(self, tenant, **fields):
        self.tenant = tenant
        self.path = "/v1/sandboxes/" + tenant.post("/v1/sandboxes", template="base", **fields)["id"]
        self.session = tenant.post(f"{self.path}/repl/sessions", language="python")["id"]

    def run(self, code):
        path = f"{self.path}/repl/sessions/{self.session}/run"
        reply = self.tenant.post(path, code=code, timeout_ms=550_000)
        assert reply["exit_code"] == 0, reply
        return reply["stdout"]

    def status(self):
        return self.tenant.get(self.path)["status"]


def write_twice_the_budget(folder, budget_mib, count):
    mib = 2 * budget_mib // count
    with (
        Agent(folder / "state", "--memory-mib", str(budget_mib)) as agent,
        Tenant(agent, "greedy") as greedy,
        Tenant(agent, "modest") as modest,
        ThreadPoolExecutor(count) as pool,
    ):
        idle = Writer(greedy)
        idle.run(FILL.format(mib=8))
        writers = [Writer(greedy, ttl_seconds=3600) for _ in range(count)]
        jobs = [pool.submit(writer.run, FILL.format(mib=mib)) for writer in writers]
        peaks = []

        def call_and_look():
            assert modest.post("/v1/run", code="print(1)", template="base")["stdout"] == "1\n"
            peaks.append(metric(agent, "mayfly_vm_memory_bytes") >> 20)
            return all(job.done() for job in jobs)

        wait_for(call_and_look, "the writers", every=0.5)
        assert [job.result() for job in jobs] == [""] * count
        assert max(peaks) <= budget_mib * 1.1
        assert idle.status() == "paused"
        assert [writer.status() for writer in writers] == ["running"] * count
        assert steps(agent, "spill") > 0
        for writer in writers:
            assert writer.run(CHECK) == f"True {mib}\n"
        assert idle.run(CHECK) == "True 8\n"


@pytest.mark.usefixtures("agent")
def test_sandboxes_that_write_twice_the_budget_keep_their_data_while_calls_go_on(tmp_path):
    write_twice_the_budget(tmp_path, budget_mib=256, count=2)


@pytest.mark.usefixtures("agent")
def test_they_do_so_too_when_that_is_more_than_the_emulated_host_has(tmp_path):
    write_twice_the_budget(tmp_path, budget_mib=1024, count=4)


@pytest.mark.usefixtures("agent")
def test_a_call_gets_back_the_time_for_which_it_was_held(tmp_path):
    code = "data = b'x' * (600 << 20); print('filled'); import time; time.sleep(999)"
    with Agent(tmp_path / "state", "--memory-mib", "256") as agent:
        agent.run("", template="base")
        began = time.monotonic()
        reply = agent.run(code, template="base", timeout_seconds=25)
        assert reply["timed_out"], reply
        assert "did not stop the code" not in reply["stderr"], reply
        held = re.search(r"kept the guest waiting for (\d+) s", reply["stderr"])
        assert steps(agent, "spill") > 0
        assert time.monotonic() - began >= 25 + (int(held[1]) - 0.5 if held else 0), reply


@pytest.mark.usefixtures("agent")
def test_two_tenants_hold_250_idle_sandboxes_each_at_6_mib_with_the_default_settings(tmp_path):
    with Agent(tmp_path / "state") as agent:
        done = agent.cli("bench", "--only", "density", "--runs", "3", "--json")
        assert done.returncode == 0, done.stderr
        idle = json.loads(done.stdout)["idle_sandboxes"]
        assert idle["count"] == 500
        assert 0 < idle["host_mib_each"] <= 6
        assert 0 < idle["charged_mib_each"] <= 6


def test_a_tenant_that_holds_all_the_connections_it_can_keeps_no_other_out(agent):
    def ask(tenant, stack):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", agent.port)))
        request = f"GET /v1/me HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {tenant.key}\r\n\r\n"
        client.sendall(request.encode())
        return int(client.recv(4096).split()[1])

    with (
        Tenant(agent, "crowding") as crowding,
        Tenant(agent, "late") as late,
        contextlib.ExitStack() as stack,
    ):
        statuses = [ask(crowding, stack) for _ in range(800)]
        assert (statuses[0], statuses[-1]) == (200, 429)
        assert ask(late, stack) == 200
