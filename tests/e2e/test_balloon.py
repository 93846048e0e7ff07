"""What a guest frees goes back to the host, and stays gone in its forks."""

import time

from tests.e2e.agents import wait_for

MIB = 1 << 20
FILLED = 512 * MIB

# It holds the memory until the file "free" appears.
HOLD = """
import os, time
held = bytearray({size})
held[::4096] = b"x" * ({size} // 4096)
open("full", "w").close()
while not os.path.exists("free"):
    time.sleep(0.1)
"""


def held_by(box):
    return box.call("GET", "/metrics")["memory_bytes"]


def fill(box, size):
    box.out(
        'python3 -c "$HOLD" >/dev/null 2>&1 & until [ -e full ]; do sleep 0.1; done',
        env={"HOLD": HOLD.format(size=size)},
    )


def test_a_guest_that_fills_and_frees_memory_gives_it_back(agent):
    with agent.create() as box:
        fill(box, FILLED)
        full = held_by(box)
        assert full >= FILLED
        box.out("touch free")
        # The guest's kernel sets this pace, with a pass every two seconds.
        give_up = time.monotonic() + 15
        while (returned := full - held_by(box)) < 0.9 * FILLED:
            assert time.monotonic() < give_up, f"only {returned // MIB} MiB came back"
            time.sleep(0.25)


def test_files_in_memory_stay_whole_in_a_fork_of_a_guest_that_has_freed_memory(agent):
    write = "head -c 16M /dev/urandom > /dev/shm/{0}; md5sum /dev/shm/{0} >> sums"
    with agent.create() as parent:
        parent.out(write.format("first"))
        fill(parent, 64 * MIB)
        with parent.fork() as child:
            full = held_by(parent)
            for box in (child, parent):
                box.out("touch free")
            wait_for(lambda: held_by(parent) < full - 32 * MIB, "the memory to come back", 0.25)
            for box in (child, parent):
                box.out(write.format("second"))
                with box.fork() as fork:
                    assert fork.out("md5sum -c sums").count("OK") == 2
