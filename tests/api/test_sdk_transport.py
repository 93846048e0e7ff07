"""How the Python SDK finds an agent and copes with a bad one. A scripted server stands in."""

import asyncio
import contextlib
import http.server
import json
import os
import pickle
import socket
import ssl
import subprocess
import sys
import threading
import types

import pytest

import mayfly
from mayfly import AsyncSandbox, Client, Sandbox

SANDBOX = {
    **dict.fromkeys(["from_snapshot", "writable", "error", "saved_at"]),
    **dict.fromkeys(["cpu", "memory_mb", "boot_ms", "ttl_seconds", "max_lifetime_seconds"], 1),
    "id": "sb-1",
    "template": "base",
    "status": "running",
    "boot_mode": "snapshot",
    "metadata": {},
    "tenant": "default",
    "persistent": False,
    "pauses_when_idle": True,
    "network": True,
    "secrets": [],
    "created_at": "2026-01-02T03:04:05.678Z",
    "a_later_field": True,
}
ENTRY = {"name": "f", "is_dir": False, "is_link": False, "size": 4, "mode": "0644", "mtime": 0}


def reply(body, status=200, header="", length=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"HTTP/1.1 {status} -\r\nConnection: close\r\n{header}"
    return f"{head}Content-Length: {length or len(data)}\r\n\r\n".encode() + data


def refusal(status, code, header=""):
    return reply({"error": "not now\x1b[2J", "code": code}, status, header)


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.server.heard.append((self.path, self.headers["Authorization"], body))
        self.wfile.write(self.server.replies.pop(0) if self.server.replies else reply([]))
        # Closing first could reset the connection, and lose the reply.
        self.connection.shutdown(socket.SHUT_WR)
        self.rfile.read()

    do_GET = do_POST = do_PUT = answer


@contextlib.contextmanager
def serving(tls=None):
    """Gives its `replies` in turn, and then empty lists. What it was sent is in `heard`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.heard = [], []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """A private state folder, and a `mayfly` that cannot start an agent."""
    for name in [name for name in os.environ if name.startswith("MAYFLY")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    program = tmp_path / "bin/mayfly"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'no room for an agent' >&2\nexit 125\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    return tmp_path / "mayfly"


@contextlib.contextmanager
def announcing(folder, url):
    """Does to the state folder what a ready agent does, and then dies without tidying up."""
    folder.mkdir(exist_ok=True)
    (folder / "agent.json").write_text(json.dumps({"version": 1, "url": url}))
    (folder / "admin.key").write_text("\ufeffsaved\r\n")
    hold = "import fcntl; fcntl.lockf(f := open('agent.lock', 'w'), fcntl.LOCK_EX, 2); input('.')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=folder, **pipes) as holder:
        try:
            assert holder.stdout.read(1) == b"."
            yield
        finally:
            holder.kill()


def sandbox_of(server, **options):
    server.replies.append(reply(SANDBOX))
    return Sandbox.get("sb-1", client=Client(server.url, "key", keep_alive=False, **options))


def test_the_saved_key_goes_only_to_the_living_agent_of_the_state_folder(
    server, state, monkeypatch
):
    with serving() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        client = Client(keep_alive=False)
        with announcing(state, server.url):
            assert Sandbox.list(client=client) == []
            with pytest.raises(PermissionError, match="MAYFLY_API_KEY"):
                Client(proxy.url)
        with pytest.raises(ConnectionError, match="no room for an agent"):
            Sandbox.list(client=client)
        with pytest.raises(ConnectionError, match="no room for an agent"):
            asyncio.run(AsyncSandbox.list())
        assert Sandbox.list(client=Client(server.url, "own", keep_alive=False)) == []
    assert [key for _, key, _ in server.heard] == ["Bearer saved", "Bearer own"]
    assert proxy.heard == []


@pytest.mark.parametrize("awaited", [False, True])
def test_a_local_agent_that_has_closed_its_port_is_waited_out(server, state, awaited):
    def listed():
        return asyncio.run(AsyncSandbox.list()) if awaited else Sandbox.list()

    def pass_on(_):
        (state / "agent.json").write_text(json.dumps({"url": server.url}))
        return asyncio.sleep(0) if awaited else None

    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setattr(
            "mayfly._async_client.asyncio" if awaited else "mayfly._client.time",
            types.SimpleNamespace(sleep=pass_on),
        )
        with announcing(state, f"http://127.0.0.1:{closed.getsockname()[1]}"):
            assert listed() == []
    assert len(server.heard) == 1


def test_the_state_folder_may_come_from_the_config_file(server, tmp_path, monkeypatch):
    (tmp_path / "config/mayfly").mkdir(parents=True)
    (tmp_path / "config/mayfly/config.toml").write_text('\ufeffState_Dir = "~/elsewhere"\r\n')
    monkeypatch.setenv("HOME", str(tmp_path))
    with announcing(tmp_path / "elsewhere", server.url):
        assert Sandbox.list() == []
        monkeypatch.setenv("MAYFLY_STATE_DIR", str(tmp_path / "third"))
        with pytest.raises(ConnectionError, match="third"):
            Sandbox.list()


def test_a_refused_connection_that_the_caller_is_handling_causes_no_second_try(server, state):
    with announcing(state, server.url):
        server.replies[:] = [b""]
        try:
            raise ConnectionRefusedError
        except ConnectionRefusedError:
            with pytest.raises(ConnectionError, match="lost"):
                Sandbox.list()
    assert len(server.heard) == 1


def test_an_address_and_a_key_may_be_spelled_as_people_do(server, monkeypatch):
    monkeypatch.setenv("MAYFLY_API_KEY", " key\r\n")
    bare = server.url.removeprefix("http://")
    for url in (f" {server.url}/\n", f"{server.url}/v1/", bare, f"HTTP://{bare}"):
        monkeypatch.setenv("MAYFLY_API", url)
        assert Sandbox.list() == []
    assert server.heard == [("/v1/sandboxes", "Bearer key", b"")] * 4

    for url in ("", f"ftp://{bare}", f"{server.url}/a b", f"http://user@{bare}", "http://:1"):
        with pytest.raises(ValueError, match="looks like"):
            Client(url)
    with pytest.raises(ValueError, match="one word"):
        Sandbox.list(client=Client(key="key\r\nHost: other"))


def certified(file, name):
    """A server's context, with a new self-signed certificate that is also left in the file."""
    key = file.with_suffix(".key")
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-keyout", key, "-out", file, "-addext", f"subjectAltName={name}"]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, key)
    return context


def test_a_local_agent_must_show_the_certificate_of_the_config_file(state, tmp_path):
    own = tmp_path / "own.pem"
    (tmp_path / "config/mayfly").mkdir(parents=True)
    (tmp_path / "config/mayfly/config.toml").write_text(f'tls-certificate = "{own}"')
    with serving(certified(own, "DNS:agent.test")) as server, announcing(state, server.url):
        assert Sandbox.list() == []
        certified(own, "IP:127.0.0.1")
        with pytest.raises(ConnectionError, match="certificate"):
            Sandbox.list(client=Client(retry_seconds=3600))


def test_a_certificate_is_believed_only_if_its_authority_is_named(tmp_path, monkeypatch):
    with serving(certified(tmp_path / "ca.pem", "IP:127.0.0.1")) as server:
        monkeypatch.setenv("MAYFLY_API", server.url)
        monkeypatch.setenv("MAYFLY_API_KEY", "key")
        with pytest.raises(ConnectionError, match="certificate"):
            Sandbox.list()
        monkeypatch.setenv("MAYFLY_CA_FILE", str(tmp_path / "ca.pem"))
        assert Sandbox.list() == []
        monkeypatch.setenv("MAYFLY_CA_FILE", str(tmp_path / "absent.pem"))
        with pytest.raises(ValueError, match=r"absent\.pem"):
            Sandbox.list()
    assert len(server.heard) == 1


def test_only_a_refusal_for_want_of_room_is_tried_again_and_not_for_ever(server, tmp_path):
    busy, full = (refusal(503, "busy", f"Retry-After: {seconds}\r\n") for seconds in (0, 3600))
    files = sandbox_of(server, retry_seconds=600).filesystem
    (tmp_path / "file").write_text("data")
    server.replies += [busy, refusal(429, "over_limit", "Retry-After: 0\r\n"), reply(ENTRY)]
    assert files.upload(tmp_path / "file", "f").size == 4
    assert [body for _, _, body in server.heard[1:]] == [b"data"] * 3

    server.replies += [busy, reply([SANDBOX])]
    client = mayfly.AsyncClient(server.url, "key", retry_seconds=600, keep_alive=False)
    assert [each.id for each in asyncio.run(AsyncSandbox.list(client=client))] == ["sb-1"]

    for answer, error in [
        (full, mayfly.BusyError),
        (refusal(503, "host_failed"), mayfly.HostFailedError),
        (reply(b"<html>", 503, "Retry-After: 0\r\n"), mayfly.MayflyError),
        (b"", ConnectionError),
    ]:
        server.replies[:] = [answer, reply(ENTRY)]
        with pytest.raises(error) as raised:
            files.write("f", "data")
        assert server.replies == [reply(ENTRY)]
        assert "\x1b" not in str(raised.value)

    # What was read from a pipe cannot be read again.
    server.replies[:] = [busy, reply(ENTRY)]
    with subprocess.Popen(["echo"], stdout=subprocess.PIPE) as echo:
        with pytest.raises(mayfly.BusyError) as raised:
            files.upload(f"/dev/fd/{echo.stdout.fileno()}", "f")
        assert pickle.loads(pickle.dumps(raised.value)).retry_after == 0


def test_a_reply_that_is_cut_off_is_an_error_and_leaves_the_local_file_alone(server, tmp_path):
    sandbox, file, link = sandbox_of(server), tmp_path / "out/file", tmp_path / "link"
    file.parent.mkdir()
    file.write_text("old")
    file.chmod(0o600)
    link.symlink_to(file)
    server.replies += [reply(b"half", length=8), reply(b"new")]
    with pytest.raises(ConnectionError):
        sandbox.filesystem.download("f", link)
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], "old")
    sandbox.filesystem.download("f", link)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", 0o600)

    start = b': alive\n\nevent: stdout\r\ndata: {"chunk": "a"}\r\n\r\n'
    crash = b'event: error\ndata: {"error": "it panicked", "code": "guest_failed"}\n\n'
    for end, error in [(b"", ConnectionError), (crash, mayfly.GuestFailedError)]:
        server.replies.append(reply(start + end))
        stream = sandbox.exec_stream("true")
        assert next(stream) == mayfly.Stdout("a")
        with pytest.raises(error):
            next(stream)


def test_a_silent_absent_or_foreign_server_is_named_as_the_fault(server):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with Client(address, "key", timeout_seconds=0.1) as client:
            with pytest.raises(ConnectionError, match=f"cannot reach the agent at {address}"):
                Sandbox.list(client=client)
            silent.listen()
            with pytest.raises(TimeoutError, match=address):
                Sandbox.list(client=client)

    sandbox = sandbox_of(server)
    for body in (b"<html>", {}, [], None):
        server.replies.append(reply(body))
        with pytest.raises(mayfly.MayflyError, match="not a mayfly agent's"):
            sandbox.refresh()


def test_a_failed_commands_error_can_cross_to_another_process():
    result = mayfly.ExecResult(b"", b"why", 124, True, False, 1, ["a.test"], {"a.test": "no rule"})
    copy = pickle.loads(pickle.dumps(mayfly.CommandTimeoutError("sleep 9", result)))
    assert str(copy) == (
        "'sleep 9' timed out\nwhy\ntimeout_seconds gives it more time\ndenied a.test: no rule"
    )
    assert (copy.returncode, copy.result) == (124, result)
