"""A sandbox with a `writable` list, in which code is an ordinary user."""

import pytest

WRITABLE = ["/workspace", "/data/out/", "/workspace/inner"]


@pytest.fixture(scope="module")
def confined(agent):
    with agent.create(writable=WRITABLE) as box:
        yield box


def cell(box, session, code):
    request = {"code": code, "timeout_ms": 300_000}
    return box.request("POST", f"/repl/sessions/{session}/run", json=request)


def test_code_is_a_user_with_a_name_a_home_and_no_way_up(confined):
    cmd = "id; echo $USER $HOME >/dev/stdout; grep -e NoNewPrivs -e CapPrm /proc/self/status"
    assert confined.out(cmd).splitlines() == [
        "uid=1000(user) gid=1000(user) groups=1000(user)",
        "user /workspace",
        "CapPrm:\t0000000000000000",
        "NoNewPrivs:\t1",
    ]
    response = confined.request("POST", "/exec", json={"cmd": "true", "cwd": "/root"})
    assert (response.status_code, "as cwd" in response.json()["error"]) == (400, True)


def test_code_writes_in_the_listed_folders_and_nowhere_else(confined):
    folders = "/workspace /workspace/inner /data/out /data /tmp /var/tmp /dev/shm /run /etc"
    cmd = f"for each in {folders} /proc/1/root/tmp; do touch $each/x 2>&- && echo $each; done; true"
    assert confined.out(cmd).split() == ["/workspace", "/workspace/inner", "/data/out"]
    assert confined.out(f"wc -c <<END\n{'x' * 200_000}\nEND\nmktemp >/dev/null") == "200001\n"


def test_file_requests_follow_the_same_rules(confined):
    confined.call("PUT", "/fs", params={"path": "/data/out/new/file"}, content=b"x")
    cmd = "ln -s /tmp/x out; ln -s /proc/1/root/tmp around; stat -c %U /data/out/new{,/file}"
    assert confined.out(cmd) == "user\nuser\n"
    for method, path in [
        ("PUT", "/tmp/new/file"),
        ("PUT", "out"),
        ("PUT", "/etc/passwd"),
        ("GET", "/root/.bashrc"),
        ("DELETE", "/etc/passwd"),
        ("DELETE", "/data"),
    ]:
        response = confined.request(method, "/fs", params={"path": path})
        assert (response.status_code, response.json()["code"]) == (403, "permission_denied"), path
    for path in ("around/x", "around/new/x", "/proc/self/root/tmp/x"):
        assert confined.request("PUT", "/fs", params={"path": path}).is_client_error, path
    assert confined.out("ls -A /tmp; cat /data/out/new/file") == "x"


def test_sessions_forks_and_calls_from_a_snapshot_are_confined_too(agent, confined):
    session = confined.call("POST", "/repl/sessions", json={})["id"]
    with confined.fork() as child:
        reply = cell(child, session, "import os; print(os.getuid()); open('/tmp/x', 'w')").json()
        assert (reply["stdout"], "Read-only" in reply["error"]) == ("1000\n", True)
        assert child.out("whoami; touch /data/out/y; ! touch /tmp/y") == "user\n"

    snapshot = confined.call("POST", "/snapshots")["id"]
    code = "import os; print(os.getuid(), os.stat('input').st_uid); open('/tmp/x', 'w')"
    reply = agent.run(code, from_snapshot=snapshot, files={"input": ""})
    assert (reply["stdout"], "Read-only" in reply["stderr"]) == ("1000 1000\n", True)
    assert agent.http.delete(f"/v1/snapshots/{snapshot}").status_code == 204


def test_a_sandbox_that_was_set_up_as_root_can_be_confined_by_way_of_a_snapshot(agent):
    with agent.create() as parent:
        parent.out("mkdir src; echo old >src/file; ln -s /etc/passwd link; ln /etc/passwd hard")
        session = parent.call("POST", "/repl/sessions", json={})["id"]
        snapshot = parent.call("POST", "/snapshots")["id"]
    with agent.create(from_snapshot=snapshot, writable=["/workspace", "/tmp"]) as box:
        cmd = "echo new >>src/file; touch /tmp/x; cat src/file; stat -c %U /etc/passwd"
        assert box.out(cmd) == "old\nnew\nroot\n"
        assert cell(box, session, "1").status_code == 404
    hidden = {"from_snapshot": snapshot, "writable": ["/root/out"]}
    assert "cannot enter /root" in agent.http.post("/v1/sandboxes", json=hidden).json()["error"]
    assert agent.http.delete(f"/v1/snapshots/{snapshot}").status_code == 204


@pytest.mark.parametrize("folder", ["/etc/passwd", "/proc/sys", "/"])
def test_a_folder_that_cannot_be_writable_is_refused_by_name(agent, folder):
    response = agent.http.post("/v1/sandboxes", json={"template": "base", "writable": [folder]})
    assert response.status_code == 400
    assert f'"{folder}"' in response.json()["error"]
