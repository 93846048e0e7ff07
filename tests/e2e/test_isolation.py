"""Many calls, none of which sees anything of another or of the host, and which leave nothing."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from tests.e2e.agents import children_of, wait_for

PROBE = """
import builtins, json, os, random, socket, tempfile, time, uuid
import numpy

places = ["/workspace", "/tmp", "/root", "/dev/shm"]
print(json.dumps({
    "traces": [place for place in places if os.path.exists(place + "/mark")]
        + [name for name in ("mark",) if hasattr(builtins, name)],
    "env": dict(os.environ),
    "time": time.time(),
    "unique": [
        os.urandom(16).hex(), random.random(), numpy.random.random(), str(uuid.uuid4()),
        tempfile.mktemp(), socket.gethostname(),
    ],
}))
builtins.mark = True
for place in places:
    open(place + "/mark", "w").close()
"""

# The guest is told the time when its call starts, and may take a moment to hear it.
CLOCK_SLACK_SECONDS = 5


def probe(agent, number):
    before = time.time()
    reply = agent.run(PROBE, env={f"CALL_{number}": "mine"})
    assert reply["exit_code"] == 0, reply["stderr"]
    seen = json.loads(reply["stdout"])
    assert before - CLOCK_SLACK_SECONDS < seen["time"] < time.time() + CLOCK_SLACK_SECONDS
    assert seen["traces"] == []
    assert [name for name in seen["env"] if name.startswith("CALL_")] == [f"CALL_{number}"]
    assert "hunter2" not in reply["stdout"]
    assert agent.key not in reply["stdout"]
    return seen["unique"]


def held_outside(agent):
    """What the process that we started holds. With an emulated host, that is its supervisor."""
    return len(children_of(agent.process.pid)), sorted(agent.state.iterdir())


def test_many_calls_in_a_row_and_8_at_once_share_nothing_and_leak_nothing(agent):
    usage, outside = agent.idle_usage(), held_outside(agent)

    count = int(os.environ.get("MAYFLY_TEST_CALLS", 10))
    values = [probe(agent, number) for number in range(count)]
    with ThreadPoolExecutor(8) as pool:
        values += pool.map(lambda number: probe(agent, number), range(count, count + 8))

    for of_one_kind in zip(*values, strict=True):
        assert len(set(of_one_kind)) == count + 8
    # The agent closes the connections of the eight once they have been idle for a while.
    wait_for(lambda: agent.idle_usage()["descriptors"] <= usage["descriptors"], "descriptors")
    assert agent.usage()["files"] == usage["files"]
    assert agent.usage()["resident_bytes"] < usage["resident_bytes"] + (8 << 20)
    assert held_outside(agent) == outside


def test_a_sandbox_has_one_network_device_and_a_sparse_disk_of_4_gib(run):
    reply = run("ls /sys/class/net; cat /sys/block/vda/size", language="shell", template="base")
    assert reply["stdout"].split() == ["eth0", "lo", str((4 << 30) // 512)]
