"""What is stored stays right when a disk damages it or fills up."""

import os
import subprocess
import sys

from tests.e2e.agents import ROOT, Agent, Box


def replace_everywhere(sparse_file, old, new):
    """Returns how many places held `old`."""
    count = at = 0
    with sparse_file.open("r+b") as file:
        fd = file.fileno()
        while True:
            try:
                start = os.lseek(fd, at, os.SEEK_DATA)
            except OSError:
                return count
            at = os.lseek(fd, start, os.SEEK_HOLE)
            data = os.pread(fd, at - start, start)
            if old in data:
                count += data.count(old)
                os.pwrite(fd, data.replace(old, new), start)


def test_a_flipped_bit_is_corrupt_and_nothing_is_lost_if_it_is_put_right(tmp_path):
    def serve():
        return Agent(tmp_path / "state", "--accel", "emulated")

    with serve() as first:
        box = first.create(persistent=True)
        # Put together there, so that no record of the command holds the text.
        box.out("printf balance=%d 1000 >account; sync")
        snapshot = box.call("POST", "/snapshots")["id"]
    disk = tmp_path / "state/emulated-host.disk"
    assert replace_everywhere(disk, b"balance=1000", b"balance=9000") >= 2

    with serve() as later:
        box = Box(later, box.info)
        for response in (
            later.post("cat account", language="sh", from_snapshot=snapshot),
            later.http.post("/v1/sandboxes", json={"from_snapshot": snapshot}),
            box.request("POST", "/exec", json={"cmd": "cat account"}),
        ):
            assert (response.status_code, response.json()["code"]) == (503, "corrupt")
            assert ".memory is damaged" in response.json()["error"]
        assert box.call("GET")["status"] == "paused"

    replace_everywhere(disk, b"balance=9000", b"balance=1000")
    with serve() as last:
        assert Box(last, box.info).out("cat account") == "balance=1000"


def test_a_full_disk_is_named_and_all_goes_on_once_there_is_room(tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    scenario = [sys.executable, "-B", "-m", "tests.e2e.full_disk", tmp_path]
    assert subprocess.run([*own_mounts, *scenario], cwd=ROOT).returncode == 0
