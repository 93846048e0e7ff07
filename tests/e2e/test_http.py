"""The HTTP API: its replies, and what it makes of bad requests and bad clients."""

import base64
import json
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import pytest

from tests.e2e.agents import DEADLINE_SECONDS, wait_for


def connect(agent):
    return socket.create_connection(("127.0.0.1", agent.port), timeout=DEADLINE_SECONDS)


def head(agent, length, fields=""):
    key = f"Authorization: Bearer {agent.key}"
    return f"POST /v1/run HTTP/1.1\r\n{key}\r\n{fields}Content-Length: {length}\r\n\r\n".encode()


def frame(kind, payload=b""):
    return struct.pack("<I", len(payload)) + kind + payload


def frames_in(reply):
    frames = []
    while reply:
        size, kind = struct.unpack_from("<Ic", reply)
        frames.append((kind, reply[5 : 5 + size]))
        reply = reply[5 + size :]
    return frames


def output_in(frames):
    return b"".join(payload for kind, payload in frames if kind == b"O")


def assert_error(response, status, code, cause):
    assert response.status_code == status
    assert response.json().keys() == {"error", "code"}
    assert response.json()["code"] == code
    assert cause in response.json()["error"]


def test_health_needs_no_key(agent):
    health = httpx.get(f"{agent.url}/healthz", trust_env=False).json()
    assert health["version"] == agent.cli("--version").stdout.decode().split()[1]
    assert health["accel"] in {"kvm", "emulated"}
    assert ("warning" in health) == (health["accel"] == "emulated")


def test_a_call_takes_files_stdin_and_variables(run):
    reply = run(
        "import os; open('out.csv', 'w').write(open('in/a').read() + input() + os.environ['V'])",
        template=" Code-Interpreter ",
        files={"in/a": base64.b64encode(b"1,").decode()},
        stdin="2,",
        env={"V": "3"},
    )
    assert reply["artifacts"] == [
        {"path": "out.csv", "size": 5, "mime_type": "text/csv", "data": "MSwyLDM="}
    ]
    assert (reply["exit_code"], reply["timed_out"], reply["truncated"]) == (0, False, False)


@pytest.mark.parametrize(("header", "cause"), [("", "missing"), ("Bearer guess", "wrong")])
def test_a_bad_key_is_refused(agent, header, cause):
    response = agent.http.post("/v1/run", json={"code": "1"}, headers={"Authorization": header})
    assert_error(response, 401, "unauthorized", cause)


@pytest.mark.parametrize(
    ("body", "status", "code", "cause"),
    [
        (b"", 400, "invalid_request", "missing"),
        (b'{"code": "1"', 400, "invalid_request", "malformed"),
        (b'{"code": "\xff"}', 400, "invalid_request", "UTF-8"),
        (b"[]", 400, "invalid_request", "must be an object"),
        (b"{}", 400, "invalid_request", '"code" is missing'),
        (b"[" * 100_000, 400, "invalid_request", "64 levels"),
        (b'{"code": "1", "language": "cobol"}', 400, "invalid_request", "cobol"),
        (b'{"code": "1", "template": "../base"}', 404, "not_found", "../base"),
        (b'{"code": "1", "files": {"/usr": ""}}', 400, "invalid_request", "/usr"),
        (b" " * (17 << 20), 413, "too_large", "16777216"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_gets_an_error_that_names_the_cause(agent, body, status, code, cause):
    assert_error(agent.http.post("/v1/run", content=body), status, code, cause)


def test_an_oversized_body_is_refused_before_it_is_sent(agent):
    with connect(agent) as client:
        client.sendall(head(agent, 1 << 40, "Expect: 100-continue\r\n"))
        assert client.makefile("rb").readline().startswith(b"HTTP/1.1 413")


def test_an_oversized_body_of_unstated_length_is_refused(agent):
    response = agent.http.post("/v1/run", content=(b" " * (1 << 20) for _ in range(17)))
    assert_error(response, 413, "too_large", "limit")


def test_an_unknown_route_is_404(agent):
    assert_error(agent.http.get("/v1/nothing"), 404, "not_found", "GET /v1/nothing")


def test_what_is_not_http_is_400(agent):
    with connect(agent) as client:
        client.sendall(b"\x16\x03\x01 hello\r\n\r\n")
        assert client.makefile("rb").readline().startswith(b"HTTP/1.1 400")


def test_continues_on_request_and_answers_pipelined_requests_in_order(agent):
    body = json.dumps({"code": "print('first')"}).encode()
    with connect(agent) as client, client.makefile("rb") as replies:
        client.sendall(head(agent, len(body), "Expect: 100-continue\r\n"))
        assert replies.readline().startswith(b"HTTP/1.1 100")
        client.sendall(body + b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
        text = replies.read()
    assert 0 < text.index(b"first") < text.index(b"accel")


def test_a_stalled_client_holds_up_nobody(agent):
    with connect(agent) as stalled:
        stalled.sendall(head(agent, 100) + b"{")
        assert agent.run("print(1)")["stdout"] == "1\n"


def test_a_client_that_hangs_up_has_its_vm_destroyed(agent):
    agent.idle_usage()
    body = json.dumps({"code": "while True: pass", "timeout_seconds": 3000}).encode()
    with connect(agent) as client:
        client.sendall(head(agent, len(body)) + body)
        wait_for(lambda: agent.usage()["vms"] == 1, "the VM to start")
    assert agent.idle_usage()["vms"] == 0


def test_the_clock_is_right_after_a_slow_upload(agent):
    sent = []

    def slowly():
        yield frame(b"R", b"{}") + frame(b"C", b"import time; print('now', time.time(), 'end')")
        time.sleep(8)
        sent.append(time.time())
        yield frame(b"G")

    frames = frames_in(agent.http.post("/v1/run/stream", content=slowly()).content)
    assert float(output_in(frames).split()[1]) > sent[0] - 4


def test_requests_that_would_hold_too_much_memory_together_are_told_to_retry(box):
    body = {"cmd": "read <gate", "timeout_seconds": 600, "max_output_bytes": 16 << 20}
    box.out("mkfifo gate")
    with ThreadPoolExecutor(16) as pool:
        requests = [pool.submit(box.request, "POST", "/exec", json=body) for _ in range(16)]
        response = next(as_completed(requests)).result()
        assert_error(response, 429, "over_limit", "512 MiB")
        assert response.headers["Retry-After"] == "1"
        box.out("exec 3<>gate; yes '' | head -n 15 >&3; sleep 600 &")
    assert [each.result().status_code for each in requests].count(200) == 15
    assert box.exec("true", max_output_bytes=16 << 20)["exit_code"] == 0


def test_the_stream_has_the_documented_frames(agent):
    body = frame(b"R", b'{"language": "shell"}') + frame(b"C", b"cat a -")
    body += frame(b"F", b"-a") + frame(b"D", b"1") + frame(b"G") + frame(b"I", b"2")
    frames = frames_in(agent.http.post("/v1/run/stream", content=body).content)
    assert output_in(frames) == b"12"
    assert (frames[-1][0], json.loads(frames[-1][1])["exit_code"]) == (b"X", 0)


@pytest.mark.parametrize(
    "tail", [b"", frame(b"D", b"x"), frame(b"F", b"?a"), frame(b"F", b"-a")[:6]]
)
def test_a_malformed_stream_is_400(agent, tail):
    response = agent.http.post("/v1/run/stream", content=frame(b"R", b"{}") + frame(b"C") + tail)
    assert_error(response, 400, "invalid_request", "frame")
