"""Terminals and two-way stdio: the WebSocket itself, and `mayfly shell` on top of it."""

import json
import os
import signal
import subprocess
import termios
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.e2e.agents import DEADLINE_SECONDS, MAYFLY, wait_for


def attach(agent, sandbox, key=None, **query):
    return connect(
        f"ws://127.0.0.1:{agent.port}/v1/sandboxes/{sandbox.id}/exec/pty?{urlencode(query)}",
        additional_headers={"Authorization": f"Bearer {key or agent.key}"},
        proxy=None,
        open_timeout=DEADLINE_SECONDS,
        ping_timeout=None,
    )


def read_until(socket, text):
    seen = b""
    while text not in seen:
        message = socket.recv()
        assert isinstance(message, bytes), (seen, message)
        seen += message[1:]
    return seen


def read_to_end(socket):
    """Stdout, stderr and the last message. It fails unless the agent then closes in good order."""
    *output, last = socket
    streams = (b"".join(each[1:] for each in output if each[0] == stream) for stream in (1, 2))
    return *streams, json.loads(last)


def wait_until_killed(box, pid):
    wait_for(lambda: box.exec(f"kill -0 {pid}")["exit_code"] != 0, "the command to be killed")


def test_pipes_carry_exact_bytes_both_ways_and_keep_the_streams_apart(agent, box):
    query = {"cmd": "cat; echo $A $PWD >&2; exit 3", "tty": 0, "cwd": "/tmp", "env.A": "b+c &d"}
    with attach(agent, box, **query) as socket:
        socket.send(b"first")
        assert read_until(socket, b"first") == b"first"
        assert socket.ping().wait(DEADLINE_SECONDS)
        socket.send(b"")
        socket.send([bytes(range(128)), bytes(range(128, 256))])
        socket.send(json.dumps({"type": "eof"}))
        stdout, stderr, last = read_to_end(socket)
    assert (stdout, stderr) == (bytes(range(256)), b"b+c &d /tmp\n")
    assert (last["type"], last["exit_code"], last["timed_out"]) == ("exit", 3, False)


def test_a_terminal_has_a_size_and_job_control(agent, box):
    with attach(agent, box, rows=31, cols=97) as socket:
        socket.send(b"stty size\n")
        read_until(socket, b"31 97\r\n")
        socket.send(json.dumps({"type": "resize", "rows": 50, "cols": 132}))
        socket.send(b"sh -c 'stty size; exec sleep 3000'\n")
        read_until(socket, b"50 132\r\n")
        socket.send(b"\x03")
        read_until(socket, b"^C")
        socket.send(b"exit $?\n")
        _, stderr, last = read_to_end(socket)
    assert (stderr, last["exit_code"]) == (b"", 130)


def test_a_timeout_ends_the_command_and_so_does_a_close(agent, box):
    with attach(agent, box, cmd="sleep 3000", timeout_seconds=1) as socket:
        last = read_to_end(socket)[2]
    assert (last["exit_code"], last["timed_out"]) == (124, True)

    with attach(agent, box, cmd="echo $$; exec sleep 3000", tty=0) as socket:
        pid = int(read_until(socket, b"\n"))
    wait_until_killed(box, pid)


def test_bad_requests_and_messages_are_refused_by_name(agent, box):
    for options, status in [({"key": "wrong"}, 401), ({"rows": "many"}, 400)]:
        with pytest.raises(InvalidStatus) as refusal:
            attach(agent, box, **options)
        assert refusal.value.response.status_code == status
    plain = agent.http.get(f"/v1/sandboxes/{box.id}/exec/pty")
    assert plain.status_code == 400
    assert "WebSocket" in plain.json()["error"]

    with attach(agent, box, cmd="cat", tty=0) as socket:
        socket.send("not JSON")
        last = read_to_end(socket)[2]
    assert (last["type"], last["code"]) == ("error", "invalid_request")


class Terminal:
    """The far side of a command's terminal."""

    def __init__(self, master, process):
        self.master = master
        self.process = process

    def type(self, keys, until):
        os.write(self.master, keys)
        seen = b""
        while until not in seen:
            seen += os.read(self.master, 4096)
        return seen


@contextmanager
def shell(agent, sandbox):
    """`mayfly shell` at its first prompt. However it ends, it must restore the terminal's modes."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (31, 97))
    modes = termios.tcgetattr(master)
    command = ["setsid", "--ctty", MAYFLY, "shell", sandbox.id]
    with subprocess.Popen(
        command, env=agent.env, stdin=slave, stdout=slave, stderr=slave
    ) as client:
        os.close(slave)
        try:
            terminal = Terminal(master, client)
            terminal.type(b"", until=b"# ")
            assert not termios.tcgetattr(master)[3] & (termios.ICANON | termios.ECHO | termios.ISIG)
            yield terminal
            client.wait(DEADLINE_SECONDS)
            assert termios.tcgetattr(master) == modes
        finally:
            client.kill()
            os.close(master)


def test_shell_passes_on_keys_and_the_windows_size(agent, box):
    with shell(agent, box) as terminal:
        terminal.type(b"stty size\r", until=b"31 97\r\n")
        termios.tcsetwinsize(terminal.master, (50, 132))
        wait = b"until stty size | grep ^50; do sleep 1; done; exec sleep 3000"
        terminal.type(b"sh -c '%s'\r" % wait, until=b"50 132\r\n")
        terminal.type(b"\x03", until=b"^C")
        terminal.type(b"exit 5\r", until=b"exit 5")
    assert terminal.process.returncode == 5


def test_shell_restores_the_terminal_after_a_signal_or_an_error(agent, box):
    with shell(agent, box) as terminal:
        terminal.type(b"echo $$ > pid; echo $((6 * 7))!\r", until=b"42!")
        terminal.process.terminate()
    assert terminal.process.returncode == -signal.SIGTERM
    wait_until_killed(box, int(box.out("cat pid")))

    with shell(agent, box) as terminal:
        agent.http.post(f"/v1/sandboxes/{box.id}/pause").raise_for_status()
        terminal.type(b"", until=b"paused")
    assert terminal.process.returncode == 125


def test_shell_reads_commands_from_a_pipe_without_a_terminal(agent, box):
    done = agent.cli("shell", "-w", "/tmp", box.id, stdin=b"pwd; test -t 0")
    assert (done.returncode, done.stdout, done.stderr) == (1, b"/tmp\n", b"")
