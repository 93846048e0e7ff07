"""Runs inside the emulated host, as its root, where an agent can die and leave its VMs behind.

Arguments: the scenario, the `mayfly` program, the cache's parent, and a folder of kept templates.
"""

import contextlib
import os
import random
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workload import CUT_OFF, PATIENCE, Client, call, request

SCENARIO, MAYFLY, CACHE_HOME, TEMPLATES = sys.argv[1:]
STATE = Path("/tmp/state")
LOG = Path("/tmp/agent.log")


def wait_for(condition, what):
    give_up = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.2)


def processes(name):
    def is_one(stat):
        try:
            return re.search(rf"\({name}\) [^Z]", stat.read_text())
        except OSError:
            return False

    return {int(stat.parent.name) for stat in Path("/proc").glob("[0-9]*/stat") if is_one(stat)}


def vmms():
    return processes("mayfly-vmm")


class Agent:
    key = "test-key"

    def start(self, *flags):
        command = [MAYFLY, "serve", "--accel", "kvm", "--listen", "127.0.0.1:0"]
        command += ["--state-dir", STATE, "--memory-mib", "16384", *flags]
        env = os.environ | {"MAYFLY_API_KEY": self.key, "XDG_CACHE_HOME": CACHE_HOME}
        with LOG.open("w") as file:
            self.process = subprocess.Popen(command, env=env, stderr=file)

        def listens():
            assert self.process.poll() is None, LOG.read_text()
            self.url = "".join(re.findall(r"listening on (\S+)\n", LOG.read_text()))
            return self.url

        wait_for(listens, "the agent")

    def kill(self):
        assert self.process.poll() is None, LOG.read_text()
        self.process.kill()
        self.process.wait()

    def call(self, method, path, body=None):
        return call(self.url, self.key, method, path, body)

    def create(self, **more):
        fields = {"template": "base", "persistent": True, **more}
        return "/sandboxes/" + self.call("POST", "/sandboxes", fields)["id"]

    def out(self, box, cmd):
        return self.call("POST", box + "/exec", {"cmd": cmd, "timeout_seconds": PATIENCE})["stdout"]

    def assert_nothing_strays(self):
        def is_settled():
            usage = self.call("GET", "/usage")
            running = usage["sandboxes"]
            # There may also be a blank VMM.
            others = len(vmms()) - running - usage["pooled_vms"]
            return others in (0, 1) and len(os.listdir(STATE / "vms")) == running

        wait_for(is_settled, "stray VMMs and sockets to go")

    def stop_with_nothing_left(self):
        wait_for(lambda: not os.listdir(STATE / "layers"), "the last layer to go")
        assert self.call("GET", "/audit/verify")["ok"]
        self.assert_nothing_strays()
        self.process.terminate()
        assert self.process.wait() == 0
        assert vmms() == processes("mayfly-net") == set()
        assert list(Path("/sys/fs/cgroup").glob("mayfly-agent-*")) == []


def adoption(agent):
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(PATIENCE)
    port = server.getsockname()[1]
    listen = f"cat </dev/tcp/host.mayfly.internal/{port}"
    # This has the pool hold a VM, which the next sandbox gets.
    agent.call("DELETE", agent.create())
    wait_for(lambda: agent.call("GET", "/usage")["pooled_vms"], "a pooled VM")
    kept = agent.create(egress={"allow": [f"host.mayfly.internal:{port}"]})
    lost = agent.create()
    agent.out(kept, f"({listen}; echo $? >cut) >/dev/null 2>&1 &")
    cut_off, _ = server.accept()
    agent.out(kept, "sleep 6000 & echo $! >pid")
    wait_for(lambda: agent.call("GET", "/usage")["pooled_vms"], "another pooled VM")
    pids = {int(path.suffix[1:]) for path in (STATE / "vms").iterdir()}
    agent.kill()
    wait_for(lambda: vmms() == pids, "only the sandboxes' VMMs to be left")
    os.kill(max(pids), 9)
    wait_for(lambda: len(vmms()) == 1, "a VMM to end")

    agent.start()
    assert agent.out(kept, "cat /proc/$(cat pid)/comm; echo '<0>heard' >/dev/kmsg") == "sleep\n"
    assert min(pids) in vmms()
    assert agent.out(kept, "until [ -s cut ]; do sleep 0.1; done; cat cut") == "1\n"
    with ThreadPoolExecutor(1) as pool, server, cut_off:
        heard = pool.submit(agent.out, kept, listen)
        with server.accept()[0] as connection:
            connection.sendall(b"plugged in")
        assert heard.result() == "plugged in"
    wait_for(lambda: b"heard" in agent.call("GET", kept + "/logs"), "the console")
    assert agent.call("GET", lost)["status"] == "failed"
    for box in (kept, lost):
        agent.call("DELETE", box)


def abandonment(agent):
    """With no agent, a VMM saves its guest and ends. It waits for room if it has to."""
    agent.process.terminate()
    assert agent.process.wait() == 0
    agent.start("--idle-pause-seconds", "1")
    box = agent.create()
    agent.out(box, "echo first >note")
    agent.call("POST", box + "/pause")
    agent.out(box, "echo second >>note; sync; echo third >/dev/shm/note; sleep 6000 & echo $! >pid")
    agent.out(box, "head -c 4M /dev/urandom >/dev/shm/big; sync")
    disk = os.statvfs(STATE)
    tight = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (1 << 20)
    subprocess.run(["mount", "-o", f"remount,size={tight}", STATE], check=True)
    agent.kill()
    print("the agent is gone, and the disk is nearly full", flush=True)
    (receipt,) = (STATE / "layers").glob("*.receipt")
    wait_for(lambda: receipt.stat().st_size, "a first try")
    time.sleep(2)
    assert len(vmms()) == 1
    subprocess.run(["mount", "-o", "remount,size=4g", STATE], check=True)
    print("the disk has room", flush=True)
    wait_for(lambda: not vmms(), "the VMM to end")
    print("the VMM has ended", flush=True)

    agent.start()
    wait_for(lambda: agent.call("GET", box)["status"] != "running", "the agent to find the save")
    assert agent.call("GET", box)["status"] == "paused", agent.call("GET", box)
    (child,) = agent.call("POST", box + "/fork")["children"]
    assert agent.call("GET", box)["status"] == "paused"
    for each in (box, "/sandboxes/" + child["id"]):
        report = "echo 3 >/proc/sys/vm/drop_caches; cat note /dev/shm/note /proc/$(cat pid)/comm"
        assert agent.out(each, report) == "first\nsecond\nthird\nsleep\n"
        agent.call("DELETE", each)


def fill_disk():
    with (STATE / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        while True:
            filler.write(bytes(1 << 20))


def full_disk(agent):
    box = agent.create()
    agent.out(box, "head -c 16M /dev/urandom >/dev/shm/big; sleep 6000 & echo $! >pid")
    digest = agent.out(box, "md5sum /dev/shm/big")
    layers = set(os.listdir(STATE / "layers"))
    disk = os.statvfs(STATE)
    tight = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (4 << 20)
    subprocess.run(["mount", "-o", f"remount,size={tight}", STATE], check=True)

    for route in ("/snapshots", "/fork", "/pause"):
        status, reply = request(agent.url, agent.key, "POST", box + route)
        assert (status, "state folder is full" in reply["error"]) == (503, True), reply
        assert agent.out(box, "cat /proc/$(cat pid)/comm") == "sleep\n"
    assert agent.call("GET", "/snapshots") == []
    assert set(os.listdir(STATE / "layers")) == layers

    # The guest's own writes wait for room, and it sees no error.
    flush = {"cmd": "cp /dev/shm/big big; sync", "timeout_seconds": 10}
    status, reply = request(agent.url, agent.key, "POST", box + "/exec", flush)
    assert (status, "state folder is full" in reply["error"]) == (503, True), reply

    subprocess.run(["mount", "-o", "remount,size=160m", STATE], check=True)
    from_disk = agent.out(box, "sync; echo 3 >/proc/sys/vm/drop_caches; md5sum big")
    assert from_disk.split()[0] == digest.split()[0]
    assert "error" not in agent.out(box, "dmesg | grep -i -e vda -e ext4").lower()
    agent.call("POST", box + "/pause")
    assert agent.out(box, "md5sum /dev/shm/big") == digest

    # With no room at all, a stop cannot pause it and leaves it waiting; a deletion still works.
    fill_disk()
    agent.process.terminate()
    agent.process.wait()
    assert "cannot pause" in LOG.read_text()
    (STATE / "filler").unlink()
    agent.start()
    assert agent.out(box, "md5sum /dev/shm/big") == digest
    fill_disk()
    agent.call("DELETE", box)
    (STATE / "filler").unlink()
    subprocess.run(["mount", "-o", "remount,size=4g", STATE], check=True)


def random_kills(agent):
    moments = random.Random(1)
    clients = [Client(agent, seed) for seed in range(3)]
    for number in range(int(os.environ.get("MAYFLY_TEST_KILLS", 4))):
        with ThreadPoolExecutor(len(clients)) as pool:
            working = [pool.submit(client.work, lambda: True) for client in clients]
            time.sleep(moments.uniform(0.1, 4))
            agent.kill()
        for each in working:
            if not isinstance(each.exception(), CUT_OFF):
                raise each.exception()
        agent.start()
        for client in clients:
            client.check_after_crash(vms_survive=True)
        agent.assert_nothing_strays()
        print(f"kill {number + 1}: {sum(client.steps for client in clients)} steps", flush=True)
    for client in clients:
        client.clear()


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    STATE.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "state", STATE], check=True)
    (STATE / "templates").symlink_to(TEMPLATES)
    agent = Agent()
    agent.start()
    for scenario in SCENARIO.split(","):
        print(scenario, flush=True)
        globals()[scenario](agent)
    agent.stop_with_nothing_left()


main()
