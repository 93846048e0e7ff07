"""Snapshots and forks: what they carry, what they cost and when their files go."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.agents import Box, accepted, wait_for
from tests.e2e.test_sandboxes import assert_counting, start_counting

MIB = 1 << 20
RANDOM = "head -c 16 /dev/urandom | od -An -tx8; cat /proc/sys/kernel/random/uuid; mktemp -u"


def delete(agent, snapshot):
    accepted(agent.http.delete(f"/v1/snapshots/{snapshot['id']}"))


def test_a_snapshot_outlives_its_sandbox_and_its_files_go_with_their_last_user(agent):
    before = agent.idle_usage()["layers"]
    with agent.create(env={"KEPT": "1", "REPLACED": "1"}) as parent:
        start_counting(parent)
        parent.out("echo disk >file; sync; echo memory >/dev/shm/file")
        snapshot = parent.call("POST", "/snapshots")
        parent.out("echo later >file")
        assert_counting(parent)
        listed = agent.http.get("/v1/snapshots", params={"sandbox_id": parent.id})
        assert accepted(listed) == [snapshot]

    report = "cat file /dev/shm/file; echo $KEPT $REPLACED"
    fields = {"from_snapshot": snapshot["id"], "env": {"REPLACED": "2"}}
    assert agent.run(report, language="shell", **fields)["stdout"] == "disk\nmemory\n1 2\n"
    assert agent.run("print(open('file').read())", **fields)["stdout"] == "disk\n\n"
    with agent.create(**fields) as child:
        delete(agent, snapshot)
        assert agent.http.get(f"/v1/snapshots/{snapshot['id']}").status_code == 404
        child.call("POST", "/pause")
        assert child.out(f"echo 3 >/proc/sys/vm/drop_caches; {report}") == "disk\nmemory\n1 2\n"
        assert_counting(child)
    wait_for(lambda: agent.usage()["layers"] == before, "the layers to go")


def test_the_clock_is_right_after_a_snapshot_that_looks_a_day_old(agent):
    with agent.create() as parent:
        assert int(parent.out("date -s '1 day ago' +%s")) < time.time() - 80_000
        with parent.fork() as child:
            assert abs(int(child.out("date +%s")) - time.time()) < 60


def test_a_tree_has_children_that_differ_and_one_can_be_promoted(agent):
    with agent.create(metadata={"job": "1"}) as parent:
        # Each child wakes with a process that is about to draw.
        parent.out(f"(until [ -e go ]; do sleep 0.1; done; ({RANDOM}) >x; mv x drawn) &")
        body = {"count": 3, "metadata": {"try": "a"}}
        children = [
            Box(agent, each) for each in parent.call("POST", "/fork-tree", json=body)["children"]
        ]
        draw = "touch go; until [ -e drawn ]; do sleep 0.1; done; cat drawn"
        lines = [line for box in (parent, *children) for line in box.out(draw).splitlines()]
        assert len(set(lines)) == 12

        winner, *others = children
        labels = winner.info["metadata"]
        assert {"job": "1", "try": "a", "fork_parent_id": parent.id}.items() <= labels.items()
        assert parent.request("POST", "/promote").status_code == 409
        with winner:
            reply = winner.call("POST", "/promote", json={"cleanup_siblings": True})
            assert (reply["winner"], reply["tree_id"]) == (winner.id, labels["fork_tree_id"])
            assert sorted(reply["deleted"]) == sorted(each.id for each in others)
            assert [each.request("GET").status_code for each in children] == [200, 404, 404]


def test_a_command_that_runs_during_a_snapshot_finishes_in_the_parent(box):
    cmd = "touch begun; echo before; until [ -e go ]; do sleep 0.1; done; echo after; touch ended"
    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(box.out, cmd)
        wait_for(lambda: box.request("GET", "/fs?path=begun").is_success, "the command")
        with box.fork() as child:
            box.out("touch go")
            assert command.result() == "before\nafter\n"
            child.out("touch go; until [ -e ended ]; do sleep 0.1; done")


def test_a_snapshot_stores_what_was_written_since_the_last(agent):
    with agent.create() as box:
        box.out("head -c 32M /dev/urandom >/dev/shm/big")
        first = box.call("POST", "/snapshots")
        box.out("head -c 1M /dev/urandom >/dev/shm/small")
        second = box.call("POST", "/snapshots")
        assert 32 * MIB < first["size_bytes"] < 64 * MIB
        assert MIB < second["size_bytes"] - first["size_bytes"] < 12 * MIB
        assert first["digest"] != second["digest"]
        delete(agent, first)
        delete(agent, second)


def test_a_sandbox_can_be_saved_more_often_than_a_stack_has_room_for(agent):
    before = agent.idle_usage()["layers"]
    with agent.create() as box:
        for number in range(70):
            box.out(f"echo {number} >>/dev/shm/log; echo {number} >{number}; sync {number}")
            delete(agent, box.call("POST", "/snapshots"))
        # Three more lie empty, for a VMM that loses its agent.
        assert agent.usage()["layers"] <= before + 2 * 16 + 3
        expected = "".join(f"{number}\n" for number in range(70)) * 2
        report = "echo 3 >/proc/sys/vm/drop_caches; cat /dev/shm/log {0..69}"
        with box.fork() as child:
            assert box.out(report) == child.out(report) == expected
