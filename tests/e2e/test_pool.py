"""What is made ahead of a call or a sandbox changes nothing but its time."""

import os
import struct
import time

import pytest

from tests.e2e.agents import Agent, accepted, wait_for
from tests.e2e.outside import API
from tests.support.cache import CACHE

LOOK = """
import os, random, socket, time
print(os.listdir('/tmp'), socket.gethostname(), random.random(), os.urandom(8).hex(), time.time())
open('/tmp/left', 'w')
"""


def pooled_run(agent, code, **fields):
    """The pool is filled once the VM of the last call has gone."""

    def attempt():
        agent.idle_usage()
        reply = agent.run(code, **fields)
        return reply["timings"]["pooled"] and reply

    return wait_for(attempt, "a call that the pool serves")


def test_each_pooled_vm_serves_one_call_and_gets_its_own_name_randomness_and_time(agent):
    first, second = (pooled_run(agent, LOOK, template="base")["stdout"].split() for _ in range(2))
    assert first[0] == second[0] == "[]"
    assert all(one != other for one, other in zip(first[1:], second[1:], strict=True))
    assert float(first[-1]) < float(second[-1])


def test_a_pooled_vm_gets_the_network_of_its_call(agent, site):
    code = f"exec 3<>/dev/tcp/{API}/{site.port} && echo connected"
    fields = {"template": "base", "language": "shell"}
    allowed = pooled_run(agent, code, egress={"allow": [f"{API}:{site.port}"]}, **fields)
    assert (allowed["stdout"], allowed["egress_denied"]) == ("connected\n", [])
    denied = pooled_run(agent, code, **fields)
    assert (denied["stdout"], denied["egress_denied"]) == ("", [API])


def test_a_snapshot_is_pooled_once_it_is_hot_and_until_it_is_deleted(agent):
    with agent.create() as box:
        box.out("echo kept >note")
        snapshot = box.call("POST", "/snapshots")["id"]
    call = {"from_snapshot": snapshot, "language": "shell"}
    assert not agent.run("", **call)["timings"]["pooled"]
    assert pooled_run(agent, "cat note; rm note", **call)["stdout"] == "kept\n"
    assert pooled_run(agent, "cat note", **call)["stdout"] == "kept\n"
    before = agent.idle_usage()
    accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))
    assert agent.usage()["pooled_vms"] < before["pooled_vms"]
    assert agent.usage()["layers"] < before["layers"]


def test_a_pooled_fork_has_its_own_randomness_and_network_and_its_clock_stood_still(agent, site):
    draw = "import random, signal; signal.signal(10, lambda *_: print(random.random()))"
    with agent.create() as box:
        box.out(f"python3 -uc '{draw}; print(0)\nwhile 1: signal.pause()' >drawn & echo $! >pid")
        box.out("until [ -s drawn ]; do sleep 0.1; done")
        began = time.monotonic()
        saved_uptime = float(box.out("cat /proc/uptime").split()[0])
        snapshot = box.call("POST", "/snapshots")["id"]
        ran_before_save = time.monotonic() - began
    fields = {"from_snapshot": snapshot, "egress": {"allow": [f"{API}:{site.port}"]}}
    look = "kill -10 $(cat pid); until [ $(wc -l <drawn) = 2 ]; do sleep 0.1; done; tail -1 drawn"
    drawn = set()
    for _ in range(2):
        with agent.create(**fields) as fork:
            drawn.add(fork.out(look))
    agent.idle_usage()

    # A clock that ran while the VM was in the pool would be ahead by this much.
    time.sleep(2)
    began = time.monotonic()
    with agent.create(**fields) as fork:
        uptime = float(fork.out("cat /proc/uptime").split()[0])
        assert uptime - saved_uptime < ran_before_save + time.monotonic() - began
        assert len(drawn | {fork.out(look)}) == 3
        assert fork.out(f"exec 3<>/dev/tcp/{API}/{site.port} && echo connected") == "connected\n"
        fork.out("echo written >note; sync")
        fork.call("POST", "/pause")
        assert fork.out("echo 3 >/proc/sys/vm/drop_caches; cat note") == "written\n"
    accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))


def test_a_call_can_pass_the_pool_over_and_count_its_exits(agent):
    timings = agent.run("print(1)", template="base", pool=False, counters=True)["timings"]
    assert not timings["pooled"]
    assert "page_in" in [phase["name"] for phase in timings["start_phases"]]
    assert min(timings["page_faults"], timings["vm_exits"]) > 0


def pages_written_in_rehearsals(layer):
    """For each working set, by the format in docs/snapshots.md."""
    with layer.open("rb") as file:
        file.seek(-72, os.SEEK_END)
        extents_at, extents, hint_bytes = struct.unpack_from("<3Q", file.read(), 32)
        file.seek(extents_at + 24 * extents)
        # The first two hints are checksums.
        hints = struct.iter_unpack("<QIHH", file.read(hint_bytes)[32:])
    pages = [0, 0, 0, 0]
    for _, count, which, is_written in hints:
        pages[which] += count * is_written
    return pages


def rehearsals_of(agent, template):
    agent.run("", template=template)
    bakes = (each for each in CACHE.parent.glob(f"snapshots/{template}-1024-*") if not each.suffix)
    return pages_written_in_rehearsals(max(bakes, key=os.path.getmtime) / "memory")


def test_a_template_is_rehearsed_for_waking_for_a_call_and_for_a_fork(agent):
    wake, call, thaw, idle = rehearsals_of(agent, "base")
    assert 0 < wake < min(call, thaw)
    assert idle == 0


def test_a_template_with_pandas_is_also_rehearsed_for_everyday_jobs(agent):
    _, call, _, idle = rehearsals_of(agent, "code-interpreter")
    assert 0 < call < idle


@pytest.mark.usefixtures("agent")
def test_with_no_pool_no_vm_waits(tmp_path):
    with Agent(tmp_path / "state", "--pool", "0") as bare:
        for _ in range(2):
            assert not bare.run("", template="base")["timings"]["pooled"]
            assert bare.idle_usage()["pooled_vms"] == 0
