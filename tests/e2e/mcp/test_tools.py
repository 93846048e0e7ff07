"""Our own tools: what a model is told and gets back, and what a bad client gets."""

import base64
import fcntl
import json
import re

import httpx
import pytest

from tests.e2e.agents import MAYFLY, clean_environment, wait_for
from tests.e2e.mcp.wire import Http, Stdio, handshake, modern, tools_of
from tests.e2e.outside import API
from tests.e2e.tenants import Tenant


@pytest.fixture(scope="module")
def tools(agent):
    with tools_of(agent) as peer:
        yield peer.initialize()


def text_of(result):
    return "\n".join(item["text"] for item in result["content"] if item["type"] == "text")


def test_the_handshake_is_answered_before_there_is_an_agent(tmp_path):
    # Whoever holds this lock is an agent that has yet to say where it listens.
    with (tmp_path / "agent.lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        peer = Stdio([MAYFLY, "mcp"], clean_environment(tmp_path))
        try:
            assert peer.result("server/discover", **modern())["supportedVersions"] == ["2026-07-28"]
            old = handshake() | {"protocolVersion": "2024-11-05"}
            assert peer.result("initialize", **old)["protocolVersion"] == "2024-11-05"
        finally:
            peer.process.kill()
            peer.process.communicate()


def test_descriptions_say_what_is_installed_what_lasts_and_what_is_reached(agent, tools):
    assert list(tools.tools()) == ["run_code", "run_shell"]
    told = tools.tools()["run_code"]["description"]
    assert ("no network" in told, "carries over" in told, "pandas" in told) == (True, True, False)
    with Http(agent.http, f"/mcp?isolation=session&allow={API}").initialize() as other:
        assert list(other.tools())[2:] == ["read_file", "write_file", "list_files"]
        told = other.tools()["run_shell"]["description"]
        assert (f"only {API}" in told, "one VM" in told, "pandas" in told) == (True, True, True)


def test_a_failure_is_a_result_that_says_why(tools):
    result = tools.shell(f"echo out; echo err >&2; getent hosts {API}; exit 3")
    assert result["isError"]
    assert text_of(result).startswith(
        "out\n[stderr]\nerr\n[exit code 3]\n[notes]\nThe network denied"
    )
    assert API in result["structuredContent"]["notes"]
    assert result["structuredContent"]["egress_denied"] == [API]
    assert tools.call("run_shell", command="sleep 600", timeout_seconds=1)["structuredContent"][
        "timed_out"
    ]
    for arguments, named in [({}, "code"), ({"code": "", "allow": ["*"]}, "allow")]:
        refused = tools.call("run_code", **arguments)
        assert refused["isError"]
        assert named in text_of(refused)
    assert "no tool" in tools.refusal("read_file", path="/etc/passwd")


def test_a_stream_is_cut_by_characters_and_keeps_both_ends(tools):
    files = {"a.txt": "日", "b.bin": {"base64": base64.b64encode("本".encode()).decode()}}
    code = "print(open('a.txt').read() * 5000 + open('b.bin').read() * 5000, end='')"
    result = tools.call("run_code", code=code, files=files, timeout_seconds=300)
    assert text_of(result) == result["structuredContent"]["stdout"]
    head, left_out, tail = re.fullmatch(
        r"(日+)\n\[mayfly: (\d+) bytes left out\]\n(本+)", text_of(result)
    ).groups()
    assert (len(head), int(left_out)) == (len(tail), 3 * (10_000 - 2 * len(head)))
    assert result["structuredContent"]["truncated"]


def test_a_file_becomes_a_link_and_out_receives_everything(agent, tmp_path):
    with tools_of(agent, "--out", tmp_path / "my results").initialize() as peer:
        result = peer.shell(
            r"head -c 1200000 /dev/zero >big; mkdir 'a b'; printf '\377' >'a b/c+d'"
        )
    assert len(json.dumps(result)) < 10_000
    (link,) = (item for item in result["content"] if item.get("name") == "big")
    download = httpx.get(link["uri"], trust_env=False)
    assert (download.content, download.headers["content-disposition"]) == (
        bytes(1200000),
        "attachment",
    )
    for wrong in (
        f"{agent.url}/mcp-files/{'5' * 32}/0-1/big",
        *(re.sub(r"/\d+-\d+-", f"/{part}-", link["uri"]) for part in ("0-9999999", "0-1", "x")),
    ):
        assert httpx.get(wrong, trust_env=False).status_code == 404
    assert (tmp_path / "my results/big").read_bytes() == bytes(1200000)
    assert (tmp_path / "my results/a b/c+d").read_bytes() == b"\xff"
    assert str(tmp_path / "my results") in text_of(result)
    assert str(tmp_path / "my results") in result["structuredContent"]["notes"]


def test_a_long_call_reports_progress_holds_up_no_other_and_dies_when_cancelled(agent, tools):
    before = agent.idle_usage()["vms"]
    arguments = {"command": "sleep 3000", "timeout_seconds": 3000}
    slow = tools.start(
        "tools/call", name="run_shell", arguments=arguments, _meta={"progressToken": "p"}
    )
    assert tools.read()["params"]["progressToken"] == "p"
    assert text_of(tools.shell("echo quick")) == "quick\n"
    tools.send(method="notifications/cancelled", params={"requestId": slow})
    wait_for(lambda: agent.usage()["vms"] <= before, "the VM to end")
    tools.tools()
    assert {message.get("method") for message in tools.others} <= {"notifications/progress"}


def test_a_session_keeps_files_and_variables_until_it_ends(agent):
    with Tenant(agent, "sessions") as tenant:
        with Http(tenant.http, "/mcp?isolation=session&template=base").initialize() as peer:
            peer.call("write_file", path="in/a.txt", content="six")
            peer.call(
                "run_code", code="x = len(open('in/a.txt').read()); open('b', 'w').write('b')"
            )
            assert text_of(peer.call("run_code", code="x * 14")) == "42\n"
            node = peer.call(
                "run_code", code="console.log(1)", language="node", timeout_seconds=300
            )
            assert text_of(node) == "1\n"
            (made,) = peer.shell("cp b c")["structuredContent"]["files"]
            assert (made["path"], made["size"]) == ("c", 1)
            assert text_of(peer.call("list_files")) == "b (1 bytes)\nc (1 bytes)\nin/\n"
            assert text_of(peer.call("read_file", path="in/a.txt")) == "six"
            assert peer.call("read_file", path="absent")["isError"]
            assert "variables are gone" in text_of(
                peer.call("run_code", code="import os; os._exit(1)")
            )
            assert text_of(peer.call("run_code", code="'x' in dir()")) == "False\n"
            assert agent.http.post(peer.path, json={}, headers=peer.headers).status_code == 400
            assert (
                Http(agent.http, peer.path).send(peer.headers, id=1, method="ping").status_code
                == 404
            )
        assert peer.send(id=1, method="ping").status_code == 404
        wait_for(lambda: not tenant.get("/v1/sandboxes"), "the sandbox to go")


@pytest.mark.parametrize(
    ("line", "number", "code"),
    [
        (b"{not json", None, -32700),
        (b"[" * 100, None, -32700),
        (b'[{"jsonrpc": "2.0", "id": 1, "method": "ping"}]', None, -32600),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', None, -32600),
        (b'{"jsonrpc": "1.0", "id": "a", "method": "ping"}', "a", -32600),
        (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": [1]}', 7, -32600),
        (b'{"jsonrpc": "2.0", "id": 7, "method": "tools/call"}', 7, -32602),
        (b'\xef\xbb\xbf {"jsonrpc": "2.0", "id": 7, "method": "absent"}\r', 7, -32601),
        pytest.param(b" " * (9 << 20), None, -32600, id="too long"),
    ],
)
def test_a_malformed_message_gets_the_protocols_error_and_the_connection_lives_on(
    tools, line, number, code
):
    tools.write(line + b"\n")
    assert tools.response(number)["error"]["code"] == code
    assert tools.tools()


def test_http_checks_the_key_its_scopes_and_the_origin(agent):
    def status(http, path="/mcp", **headers):
        return (
            Http(http, path)
            .send(headers, id=1, method="initialize", params=handshake())
            .status_code
        )

    for path in ("/mcp", "/mcp/named", "/v1/mcp/stream"):
        assert status(agent.http, path, Authorization="Bearer wrong") == 401
    assert [status(agent.http, Origin=each) for each in (agent.url, "https://app.example.org")] == [
        200,
        200,
    ]
    assert status(agent.http, Origin="http://127.0.0.1:1") == 403
    assert status(agent.http, Origin="http://evil.example:80", Host="evil.example:80") == 403
    assert (status(agent.http, "/mcp/absent"), status(agent.http, "/mcp?tmplate=base")) == (
        404,
        400,
    )
    assert agent.http.get("/mcp").status_code == 405
    with Tenant(agent, "narrow", ["run"]) as narrow, Tenant(agent, "narrow", ["admin"]) as none:
        paths = ["/mcp", "/mcp?isolation=session", "/mcp?allow=example.org"]
        assert [status(narrow.http, path) for path in paths] == [200, 403, 403]
        assert [status(none.http, path) for path in ("/mcp", "/mcp/named")] == [403, 403]


def test_a_modern_request_is_held_to_its_headers_and_its_revision(agent):
    def outcome(method, params, **headers):
        mirrored = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
        reply = Http(agent.http, "/mcp").send(
            mirrored | headers, id=1, method=method, params=params
        )
        return reply.status_code, reply.json().get("error", {}).get("code")

    future = {"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}}
    assert outcome("tools/list", modern()) == (200, None)
    assert outcome("tools/list", modern(), **{"Mcp-Method": "ping"}) == (400, -32020)
    assert outcome("tools/call", modern(name="run_code")) == (400, -32020)
    assert outcome("tools/call", modern(name="é"), **{"Mcp-Name": "=?base64?w6k=?="}) == (
        200,
        -32602,
    )
    assert outcome("tools/list", {}) == (400, -32602)
    assert outcome("tools/list", future) == (400, -32022)
    assert outcome("ping", modern()) == (404, -32601)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("--isolation tenant", "call or session"),
        ("--share /absent", "not a folder"),
        ("--template absent", "no template"),
        ("wrap", "after --"),
        ("wrap -- npx -y", "no package"),
        ("wrap --isolation tenant --share /tmp -- cat", "--isolation session or call"),
    ],
)
def test_a_mistake_in_the_flags_is_named(agent, arguments, named):
    done = agent.cli("mcp", *arguments.split())
    assert (done.returncode, done.stdout) == (125, b"")
    assert named in done.stderr.decode()
