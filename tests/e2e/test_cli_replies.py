"""The command line against replies that a real agent is hard to bring to give."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.e2e.agents import MAYFLY, clean_environment, mayfly, wait_for

BOX = "sb-" + "a" * 32


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urlsplit(self.path)
        reply = self.server.routes[url.path.rpartition("/")[2]](self, **dict(parse_qsl(url.query)))
        if reply is not None:
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send(body, len(body))

    def send(self, body, length):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (length, body))


@pytest.fixture
def answer(tmp_path):
    """Serves routes, by the last step of their paths. Returns the environment that reaches them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def serve(**routes):
            server.routes = routes
            url = f"http://127.0.0.1:{server.server_port}"
            return clean_environment(tmp_path, MAYFLY_API=url, MAYFLY_API_KEY="key")

        yield serve
        server.shutdown()


def entry(name, is_dir=False):
    times = {"mtime": 0, "mtime_nanoseconds": 0}
    return {"name": name, "is_dir": is_dir, "is_link": False, "mode": "0755", "size": 0} | times


def files(root):
    found = (path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_text() for path in found}


def test_cp_writes_nothing_outside_its_target_whatever_the_names(answer, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/kept").write_text("old")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link").symlink_to("../outside/kept")
    (tmp_path / "out/door").symlink_to("../outside")
    names = ["../x", str(tmp_path / "x"), "door/kept", "", "x\0y", "\x1b[2J/", "link", "plain"]
    top = [entry("..", True), *map(entry, names), entry("door", True)]
    env = answer(
        stat=lambda _, path: entry("../elsewhere", True),
        dir=lambda _, path: {"entries": top if path == "." else [entry("kept")]},
        fs=lambda _, path: b"new",
    )
    done = mayfly("cp", f"{BOX}:.", "out", env=env, cwd=tmp_path)
    assert done.returncode == 125
    assert b"\x1b" not in done.stderr
    assert files(tmp_path) == {"outside/kept": "old", "out/link": "new", "out/plain": "new"}


def test_cp_plants_no_hook_and_leaves_the_users_repository_and_modes_alone(answer, tmp_path):
    git = [entry("HEAD"), entry("config"), entry("hooks", True)]
    top = [entry(".env"), entry(".git", True)]
    listings = {".": [*top, entry("new", True)], "new": top, ".git": git, "hooks": [entry("x")]}
    env = answer(
        stat=lambda _, path: entry(".", True),
        dir=lambda _, path: {"entries": listings[path.rpartition("/")[2]]},
        fs=lambda _, path: b"ref: new",
    )
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/HEAD").write_text("mine")
    (tmp_path / ".env").touch(0o700)
    done = mayfly("cp", f"{BOX}:.", ".", env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    copied = dict.fromkeys([".env", "new/.env", "new/.git/HEAD"], "ref: new")
    assert files(tmp_path) == copied | {".git/HEAD": "mine"}
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o700
    for left_out in (b"./.git,", b"new/.git/config,", b"new/.git/hooks,"):
        assert left_out in done.stderr


def test_cp_gives_up_on_folders_without_end(answer, tmp_path):
    env = answer(
        stat=lambda _, path: entry("a", True),
        dir=lambda _, path: {"entries": [entry("a", True), entry("b", True)]},
    )
    done = mayfly("cp", f"{BOX}:a", tmp_path, env=env)
    assert done.returncode == 125
    assert b"more than 100 folders deep" in done.stderr


@pytest.mark.parametrize("by_signal", [False, True])
def test_a_download_that_is_cut_off_leaves_the_old_file(answer, tmp_path, by_signal):
    def half(handler, path):
        handler.send(b"ha", 4)
        handler.close_connection = not by_signal

    (tmp_path / "file").write_text("old")
    env = answer(stat=lambda _, path: entry("file"), fs=half)
    with subprocess.Popen([MAYFLY, "cp", f"{BOX}:file", tmp_path], env=env) as client:
        if by_signal:
            wait_for(lambda: "ha" in files(tmp_path).values(), "the first half")
            client.terminate()
    assert client.returncode != 0
    assert files(tmp_path) == {"file": "old"}


def test_the_start_of_an_id_must_fit_only_one(answer):
    env = answer(
        sandboxes=lambda _: [{"id": BOX}], snapshots=lambda _: [{"id": "snap-" + "a" * 32}]
    )
    done = mayfly("fork", "aa", env=env)
    assert done.returncode == 125
    assert b'"aa" fits 2 ids' in done.stderr


@pytest.mark.parametrize("count", [0, 2000, 2001])
def test_audit_pages_through_the_whole_log(answer, count):
    records = [{"seq": seq, "time": "now", "action": "run"} for seq in range(1, count + 1)]
    env = answer(audit=lambda _, limit, after=0: records[int(after) :][: int(limit)])
    assert json.loads(mayfly("audit", "--json", env=env).stdout) == records
    assert len(mayfly("audit", env=env).stdout.splitlines()) == 1 + count


def test_stop_only_waits_for_an_agent_that_is_stopping_already(tmp_path):
    # Such an agent holds both bytes of the lock, and has withdrawn its address.
    hold = "import fcntl; fcntl.lockf(f := open('agent.lock', 'w'), fcntl.LOCK_EX, 2); input('!')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=tmp_path, **pipes) as stopping:
        assert stopping.stdout.read(1) == b"!"
        env = clean_environment(tmp_path)
        with subprocess.Popen([MAYFLY, "stop"], env=env, stderr=subprocess.PIPE) as stop:
            status = stop.stderr.readline()
            stopping.communicate(b"\n")
    assert b"pause its sandboxes" in status
    assert (stopping.returncode, stop.returncode) == (0, 0)
