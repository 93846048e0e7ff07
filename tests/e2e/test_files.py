"""A lasting sandbox's files, over HTTP. tests/rootfs/ has the finer points, without a VM."""

import hashlib
import os
import random
import time

import pytest

from tests.e2e.abandon import abandoned
from tests.e2e.agents import wait_for

MIB = 1 << 20
LARGE_FILE_MIB = int(os.environ.get("MAYFLY_TEST_FILE_MIB", "64"))


def get(box, path):
    response = box.request("GET", "/fs", params={"path": path})
    assert response.status_code == 200, response.text
    return response.content


def put(box, path, content, **query):
    return box.call("PUT", "/fs", params={"path": path, **query}, content=content)


def test_a_file_is_written_described_listed_read_and_removed(box):
    name = "a b&c+é%.sh"
    entry = put(box, f"new/deep/{name}", b"#!/bin/sh\necho ran", mode="755")
    assert abs(entry["mtime"] - time.time()) < 600
    described = {"name": name, "is_dir": False, "is_link": False, "size": 18, "mode": "0755"}
    assert entry == described | {name: entry[name] for name in ("mtime", "mtime_nanoseconds")}
    assert box.call("GET", "/fs/stat", params={"path": f"/workspace/new/deep/{name}"}) == entry
    assert box.out(rf"cd new/deep; './{name}'; ln -s /etc Link; : >$'\xff'") == "ran\n"

    entries = box.call("GET", "/fs/dir", params={"path": "new/deep/"})["entries"]
    assert [(each["name"], each["is_dir"], each["is_link"]) for each in entries] == [
        ("Link", True, True),
        (name, False, False),
        ("\ufffd", False, False),
    ]
    assert box.request("GET", "/fs?path=new/deep/%FF").status_code == 200

    assert box.request("DELETE", "/fs", params={"path": "new"}).status_code == 204
    box.out("test ! -e new -a -e /etc/passwd")


def test_a_replaced_file_keeps_its_mode_its_owner_and_the_link_to_it(box):
    box.out("echo old >real; chown 12:34 real; chmod 2750 real; ln -s real alias")
    put(box, "alias", b"")
    assert box.out("stat -c '%u:%g %a %s' real; readlink alias") == "12:34 2750 0\nreal\n"


def test_the_kernels_files_are_read_whole_whatever_size_they_claim(box):
    assert get(box, "/proc/sys/kernel/hostname") == f"{box.id}\n".encode()
    assert get(box, "/sys/class/net/lo/mtu") == b"65536\n"


def test_a_file_that_keeps_growing_has_an_end(box):
    writer = box.out("head -c 1M /dev/zero >growing; while :; do echo; done >>growing & echo $!")
    assert get(box, "growing").rstrip(b"\n") == bytes(MIB)
    box.out(f"kill {writer}")


@pytest.mark.parametrize(
    ("method", "route", "path", "status", "code"),
    [
        ("GET", "/fs", "/tmp/fifo", 400, "invalid_request"),
        ("GET", "/fs", "/dev/zero", 400, "invalid_request"),
        ("GET", "/fs", "/etc", 400, "is_a_directory"),
        ("GET", "/fs", "/no/such", 404, "file_not_found"),
        ("GET", "/fs/dir", "/etc/passwd", 400, "not_a_directory"),
        ("PUT", "/fs", "/dev/null", 400, "invalid_request"),
        ("PUT", "/fs", "/etc/passwd/x", 400, "not_a_directory"),
        ("DELETE", "/fs", "/", 400, "invalid_request"),
        ("DELETE", "/fs", "/dev/shm", 400, "invalid_request"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_path(box, method, route, path, status, code):
    if "fifo" in path:
        box.out(f"mkfifo {path}")
    response = box.request(method, route, params={"path": path})
    assert (response.status_code, response.json()["code"]) == (status, code)
    assert f" {path}:" in response.json()["error"]


def test_an_upload_that_is_cut_off_leaves_the_old_file_and_no_other(agent, box):
    def has_draft():
        return "/workspace/cut/" in box.out("ls -l /proc/1/fd/ 2>&-; true")

    put(box, "cut/file", b"old")
    with abandoned(agent, "PUT", box.url("/fs?path=cut/file"), bytes(MIB), length=2 * MIB):
        wait_for(has_draft, "the upload to begin")
        assert get(box, "cut/file") == b"old"
    wait_for(lambda: not has_draft(), "the upload to be dropped")
    assert box.out("ls -A cut; cat cut/file") == "file\nold"


@pytest.mark.timeout(900 + 5 * LARGE_FILE_MIB)
def test_a_large_file_goes_in_and_out_unchanged_with_flat_memory(agent, box):
    sent, received = hashlib.sha256(), hashlib.sha256()
    resident = [agent.usage()["resident_bytes"]]

    def content():
        numbers = random.Random(1)
        for count in range(LARGE_FILE_MIB):
            if count % 8 == 7:
                resident.append(agent.usage()["resident_bytes"])
            sent.update(piece := numbers.randbytes(MIB))
            yield piece

    assert put(box, "large", content())["size"] == LARGE_FILE_MIB * MIB
    with agent.http.stream("GET", box.url("/fs?path=large")) as response:
        for piece in response.iter_bytes(8 * MIB):
            received.update(piece)
            resident.append(agent.usage()["resident_bytes"])

    assert received.digest() == sent.digest()
    assert max(resident) - resident[0] < 16 * MIB
    guests_peak_kib = int(box.out("rm large; grep VmHWM /proc/1/status").split()[1])
    assert guests_peak_kib < 16 * 1024
