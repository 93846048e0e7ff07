"""scenarios.py NAME VMM [ARGUMENT]: runs inside the emulated host, as its root, with no pytest.

That host has no link to the world, so its taps and addresses are the test's alone.
"""

import http.client
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

PATIENCE = 240
HOST, GUEST = "192.0.2.1", "192.0.2.2"
SHELL_AS_INIT = "console=ttyS0 quiet reboot=k panic=-1 init=/bin/sh"


class Console:
    """A process that has a guest's shell on its stdin and stdout."""

    def __init__(self, *command):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.unread = ""

    def expect(self, pattern):
        while not (match := re.search(pattern, self.unread, re.DOTALL)):
            assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"no {pattern}"
            data = self.process.stdout.read(4096)
            assert data, f"the console closed before {pattern}"
            text = data.decode(errors="replace").replace("\r", "")
            print(text, end="", flush=True)
            self.unread += text
        self.unread = self.unread[match.end() :]
        return match

    def type(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def output_of(self, command):
        # The quotes keep the echo of what was typed from matching.
        self.type(f"echo '<''<'$({command})'>''>'")
        return self.expect(r"<<([^\n]*)>>\n")[1]

    def status(self):
        print(self.process.communicate(timeout=PATIENCE)[0].decode(errors="replace"))
        return self.process.returncode

    def power_off(self):
        self.type("busybox poweroff -f")
        assert self.status() == 0


class Vmm(Console):
    def __init__(self, program):
        folder = Path.cwd()
        super().__init__(program, "--api-sock", "api", "--jail", folder)
        while (stream := try_to_connect("api")) is None:
            assert self.process.poll() is None
        self.api = http.client.HTTPConnection("localhost")
        self.api.sock = stream

    def ask(self, method, path, **body):
        self.api.request(method, path, json.dumps(body))
        reply = self.api.getresponse()
        assert (reply.status, reply.read()) == (204, b""), path

    def save(self, name, kind):
        self.ask("PATCH", "/vm", state="Paused")
        files = {"snapshot_path": f"{name}.state", "mem_file_path": f"{name}.memory"}
        self.ask("PUT", "/snapshot/create", snapshot_type=kind, **files)


def try_to_connect(path):
    stream = socket.socket(socket.AF_UNIX)
    stream.settimeout(PATIENCE)
    return stream if stream.connect_ex(path) == 0 else None


def run(command):
    subprocess.run(command.split(), check=True)


def make_tap(name):
    run(f"ip tuntap add {name} mode tap group 0")
    run(f"ip link set {name} address 06:00:00:00:00:01 up")
    run(f"ip address add {HOST}/24 dev {name}")


def configure_network(guest):
    guest.output_of(f"busybox ifconfig eth0 {GUEST} up")


def check_network(guest):
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(PATIENCE)
        guest.type(f"busybox nc {HOST} {listener.getsockname()[1]} -e /bin/busybox seq 20000")
        stream, (address, _) = listener.accept()
        assert address == GUEST
        assert stream.makefile().read().split() == [str(n + 1) for n in range(20000)]


def make_busybox_disk(image):
    for folder in ("bin", "dev", "proc", "run", "sbin", "sys"):
        Path("root", folder).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), "root/bin")
    Path("root/bin/sh").symlink_to("busybox")
    Path("root/sbin/init").write_text("#!/bin/sh\necho the root disk is up\nexec /bin/sh\n")
    Path("root/sbin/init").chmod(0o755)
    run(f"mke2fs -q -t ext4 -d root {image} 32M")


def debian(program, kernel):
    make_busybox_disk("disk")
    make_tap("tap0")
    config = {
        "boot-source": {
            "kernel_image_path": f"{kernel}/vmlinuz",
            "initrd_path": f"{kernel}/initrd",
            "boot_args": "console=ttyS0 reboot=k panic=-1",
        },
        "machine-config": {"vcpu_count": 1, "mem_size_mib": 512},
        "drives": [{"drive_id": "root", "path_on_host": "disk", "is_root_device": True}],
        "network-interfaces": [{"iface_id": "eth0", "host_dev_name": "tap0"}],
    }
    Path("vm.json").write_text(json.dumps(config))
    guest = Console(program, "--config-file", "vm.json")
    guest.expect("the root disk is up.*# ")
    assert guest.output_of("echo $((6 * 7))") == "42"
    assert "Debian" in guest.output_of("busybox uname -v")
    assert "/dev/vda / ext4 rw" in guest.output_of("busybox grep vda /proc/mounts")
    configure_network(guest)
    check_network(guest)
    guest.output_of("echo written in the guest >/note; busybox mount -o remount,ro /")
    guest.type("busybox poweroff -f")
    guest.expect("Power down")
    assert guest.status() == 0
    note = subprocess.check_output(["debugfs", "-R", "cat /note", "disk"], text=True)
    assert note == "written in the guest\n"


def sdk(program, client):
    make_tap("tap0")
    Path("firecracker").symlink_to(program)
    os.environ["PATH"] += f":{Path.cwd()}"
    # The SDK's limits, half a second a request, were not made for an emulated CPU.
    os.environ["FIRECRACKER_GO_SDK_REQUEST_TIMEOUT_MILLISECONDS"] = str(PATIENCE * 1000)
    os.environ["FIRECRACKER_GO_SDK_INIT_TIMEOUT_SECONDS"] = str(PATIENCE)
    make_busybox_disk("disk")

    guest = Console(client, "boot", os.environ["MAYFLY_TEST_KERNEL"], "disk")
    guest.expect("# ")
    guest.type("busybox mount -t sysfs none /sys; answer=$((6 * 7))")
    assert guest.output_of("busybox nproc") == "2"
    assert guest.output_of("busybox cat /sys/class/net/eth0/address") == "06:00:00:00:00:2a"
    configure_network(guest)
    guest.process.send_signal(signal.SIGUSR1)
    assert guest.status() == 0

    guest = Console(client, "restore")
    assert guest.output_of("echo $answer") == "42"
    check_network(guest)
    guest.power_off()
    assert "[from-the-sdk:main:INFO] the guest powered off" in Path("log").read_text()
    metrics = json.loads(Path("metrics").read_text().splitlines()[-1])
    assert metrics["net0"]["tx_bytes"] > 100_000
    assert "map_memory" in metrics["restore_us"]


# Sends back what it hears on port 52, by way of a connection of its own to the host's port 53.
RELAY = """
import _socket as s
listener = s.socket(s.AF_VSOCK)
listener.bind((s.VMADDR_CID_ANY, 52))
listener.listen()
print("listening as", 6 * 7, flush=True)
while True:
    incoming = s.socket(fileno=listener._accept()[0])
    outgoing = s.socket(s.AF_VSOCK)
    outgoing.connect((s.VMADDR_CID_HOST, 53))
    outgoing.send(b"heard " + incoming.recv(99))
    outgoing.close()
    incoming.close()
"""


def check_vsock(path):
    for handshake in (b"CONNECT 99\n", b"CONNECT many\n", b"x" * 33):
        refused = try_to_connect(path)
        refused.sendall(handshake)
        assert refused.recv(1) == b""
    with socket.create_server(f"{path}_53", family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        stream = try_to_connect(path)
        stream.sendall(b"CONNECT 52\nhello")
        assert re.fullmatch(r"OK \d+\n", stream.makefile().readline())
        assert listener.accept()[0].makefile().read() == "heard hello"


def devices(program):
    shutil.copy(os.environ["MAYFLY_TEST_KERNEL"], "kernel")
    Path("image").touch()
    run(f"mount --bind {os.environ['MAYFLY_TEST_IMAGE']} image")
    Path("first").write_text(RELAY.ljust(4096))
    Path("second").write_text("the second drive".ljust(8192))
    make_tap("tap0")

    vmm = Vmm(program)
    vmm.ask("PUT", "/machine-config", vcpu_count=1, mem_size_mib=128, track_dirty_pages=True)
    vmm.ask("PUT", "/boot-source", kernel_image_path="kernel", boot_args=SHELL_AS_INIT)
    vmm.ask("PUT", "/drives/data", drive_id="data", path_on_host="first", is_root_device=False)
    root = {"path_on_host": "image", "is_root_device": True, "is_read_only": True}
    vmm.ask("PUT", "/drives/root", drive_id="root", **root)
    vmm.ask("PUT", "/network-interfaces/eth0", iface_id="eth0", host_dev_name="tap0")
    vmm.ask("PUT", "/vsock", guest_cid=7, uds_path="vsock")
    vmm.ask("PUT", "/entropy")
    vmm.ask("PUT", "/actions", action_type="InstanceStart")
    vmm.expect("# ")
    vmm.save("full", "Full")
    vmm.ask("PATCH", "/vm", state="Resumed")

    vmm.type("busybox mount -t devtmpfs none /dev; python3 -IS - </dev/vdb &")
    vmm.expect("listening as 42")
    check_vsock("vsock")
    configure_network(vmm)
    check_network(vmm)
    vmm.ask("PATCH", "/drives/data", drive_id="data", path_on_host="second")
    vmm.output_of("until [ $(busybox blockdev --getsize64 /dev/vdb) = 8192 ]; do :; done")
    vmm.save("diff", "Diff")
    vmm.process.terminate()
    vmm.status()

    run("ip link delete tap0")
    make_tap("tap1")
    vmm = Vmm(program)
    vmm.ask(
        "PUT",
        "/snapshot/load",
        snapshot_path="diff.state",
        mem_backend={"backend_type": "File", "backend_path": "diff.memory"},
        network_overrides=[{"iface_id": "eth0", "host_dev_name": "tap1"}],
        vsock_override={"uds_path": "moved"},
        resume_vm=True,
    )
    check_vsock("moved")
    check_network(vmm)
    assert vmm.output_of("dd if=/dev/vdb iflag=direct status=none") == "the second drive "
    vmm.power_off()
    assert not Path("api").exists()
    assert not Path("moved").exists()

    clone_reseeds(program, "full")


def clone_reseeds(program, name):
    """So does a clone of a clone, from a diff."""
    for generation in (1, 2):
        vmm = Vmm(program)
        vmm.ask(
            "PUT",
            "/snapshot/load",
            snapshot_path=f"{name}.state",
            mem_file_path=f"{name}.memory",
            network_overrides=[{"iface_id": "eth0", "host_dev_name": "tap1"}],
            track_dirty_pages=True,
            resume_vm=True,
        )
        count = "busybox dmesg | busybox grep -c 'reseeded due to virtual machine fork'"
        assert vmm.output_of(count) == str(generation)
        name = f"clone{generation}"
        vmm.save(name, "Diff")
        vmm.process.terminate()
        vmm.status()


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    {"debian": debian, "sdk": sdk, "devices": devices}[sys.argv[1]](*sys.argv[2:])
