"""Runs an agent whose state folder is on a file system that shrinks and grows.

It needs a mount namespace of its own. Its argument is an empty folder.
"""

import hashlib
import os
import random
import subprocess
import sys
from pathlib import Path

import httpx

from tests.e2e.agents import Agent, Box, accepted, wait_for

FOLDER = Path(sys.argv[1])
STATE = FOLDER / "state"
MIB = 1 << 20
PLENTY = 2048 * MIB


def leave_free(size):
    disk = os.statvfs(STATE)
    used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    subprocess.run(["mount", "-o", f"remount,size={used + size}", STATE], check=True)


def assert_names_the_disk(response):
    assert response.status_code == 503, response.text
    assert "disk that holds the agent's state folder is full" in response.json()["error"]


def health(agent):
    """By a new connection. Nothing if it is not answered."""
    try:
        return httpx.get(f"{agent.url}/healthz", timeout=2, trust_env=False)
    except httpx.TimeoutException:
        return None


def assert_whole(agent, box, name, digest):
    """Reads from the disk, in the sandbox and in a snapshot of it."""
    check = f"sync; echo 3 >/proc/sys/vm/drop_caches; touch writable; md5sum <{name}"
    assert box.out(check).split()[0] == digest
    snapshot = box.call("POST", "/snapshots")["id"]
    assert agent.run(check, language="sh", from_snapshot=snapshot)["stdout"].split()[0] == digest
    assert "error" not in box.out("dmesg | grep -i -e vda -e ext4").lower()


def little_is_free(agent, box):
    content = random.Random(1).randbytes(30_000_000)
    leave_free(8 * MIB)
    accepted(box.request("PUT", "/fs", params={"path": "/workspace/big"}, content=content))
    assert_names_the_disk(box.request("POST", "/snapshots"))
    assert health(agent).status_code == 200

    # From here on the guest itself is waiting for its disk.
    flush = {"cmd": "sync", "timeout_seconds": 5}
    assert_names_the_disk(box.request("POST", "/exec", json=flush))
    assert_names_the_disk(box.request("POST", "/pause"))
    assert box.call("GET")["status"] == "running"

    leave_free(PLENTY)
    assert_whole(agent, box, "big", hashlib.md5(content).hexdigest())


def room_that_was_counted_on_is_taken(agent, box):
    """The emulated host has then accepted more than its reserve can hold."""
    write = "for i in 1 2 3; do cat big; done >bigger; sync; md5sum <bigger"
    digest = box.out(write).split()[0]
    leave_free(0)

    def refusal():
        response = health(agent)
        return response is not None and response.status_code != 200 and response

    assert_names_the_disk(wait_for(refusal, "the emulated host to stop", every=1))
    leave_free(PLENTY)
    wait_for(lambda: (now := health(agent)) and now.status_code == 200, "it to go on")
    assert_whole(agent, box, "bigger", digest)


def a_stop_waits_for_room(agent, box):
    """Returns the digest of a file that is only in the guest's memory."""
    leave_free(8 * MIB)
    digest = box.out("cp big /dev/shm; md5sum </dev/shm/big")
    agent.process.terminate()
    wait_for(lambda: "The stop waits" in agent.log.read_text(), "the stop to wait")
    leave_free(PLENTY)
    assert agent.process.wait() == 0
    return digest


def main():
    STATE.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={PLENTY}", "state", STATE], check=True)
    # Otherwise the template's image would be copied into memory.
    (FOLDER / "templates").mkdir()
    (STATE / "emulated-host.templates").symlink_to(FOLDER / "templates")
    with Agent(STATE, "--accel", "emulated") as agent:
        box = agent.create()
        try:
            little_is_free(agent, box)
            room_that_was_counted_on_is_taken(agent, box)
            digest = a_stop_waits_for_room(agent, box)
        finally:
            leave_free(PLENTY)
    with Agent(STATE, "--accel", "emulated") as agent, Box(agent, box.info) as box:
        assert box.out("md5sum </dev/shm/big") == digest


main()
