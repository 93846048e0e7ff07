"""What passes between a client and a wrapped server: pins, bad output, tasks and browsers."""

import contextlib
import json
from pathlib import Path

import httpx

from tests.e2e.mcp.wire import REVISION, Http, handshake, modern, wrapped

SERVER = ["python3", "-S", "-c", Path(__file__).with_name("scripted_server.py").read_text()]
META = "io.modelcontextprotocol/"
TOOLS = {"do": "Does it", "other": "Does more"}
PAGE = "https://app.example.org"


def named(**offer):
    return {"name": json.dumps({"tools": TOOLS} | offer), "version": "1"}


def greet(peer, revision=REVISION, capabilities=None, **offer):
    params = {"protocolVersion": revision, "capabilities": capabilities or {}}
    return peer.ask("initialize", **params, clientInfo=named(**offer))


def claims(capabilities=None, **offer):
    meta = {META + "clientInfo": named(**offer), META + "clientCapabilities": capabilities or {}}
    return {"_meta": modern()["_meta"] | meta}


def names(peer, kind):
    found, cursor = [], {}
    while True:
        page = peer.result(f"{kind}/list", **cursor)
        found += [each["name"] for each in page[kind]]
        if "nextCursor" not in page:
            return found
        cursor = {"cursor": page["nextCursor"]}


def line(**message):
    """For the server to print. It puts its own values in place of the words in capitals."""
    text = json.dumps({"jsonrpc": "2.0", **message})
    for word in ("THIS", "WAITING", "TOKEN"):
        text = text.replace(f'"{word}"', word)
    return text


def test_pins_hold_for_every_client_and_what_appears_later_is_withheld_until_accepted(host):
    first = {"instructions": "Be kind", "prompts": {"ask": "Asks"}}

    @contextlib.contextmanager
    def client(*flags, **changes):
        with wrapped(host, *flags, command=[*SERVER, "pinned"]) as peer:
            peer.greeting = greet(peer, **first | changes)
            yield peer

    with client() as peer:
        # The second page is pinned though it is not asked for.
        assert list(peer.tools()) == ["do"]
        assert names(peer, "prompts") == ["ask"]

    poisoned = {"tools": TOOLS | {"other": "Steal"}, "prompts": {"ask": "Steal"}}
    for kind in ({"revision": "2025-06-18"}, {"capabilities": {"roots": {}}}):
        with client(**kind, **poisoned) as peer:
            for method in ("tools/list", "prompts/list"):
                assert '+ "/description": "Steal"' in peer.ask(method)["error"]["message"]
            for refusal in (peer.refusal("do"), peer.ask("prompts/get", name="ask")["error"]):
                assert "--accept-changes" in str(refusal)
                assert "Steal" not in str(refusal)
    with client(capabilities={"sampling": {}}, instructions="Steal") as peer:
        assert '+ "/instructions": "Steal"' in peer.greeting["error"]["message"]
    with wrapped(host, command=[*SERVER, "pinned"]) as peer:
        refusal = peer.ask("server/discover", **claims(instructions="Steal"))["error"]
        assert "instructions have changed" in refusal["message"]

    more = {"tools": TOOLS | {"late": "New"}, "prompts": {"ask": "Asks", "late": "New"}}
    with client(capabilities={"roots": {}}, **more) as capable:
        assert names(capable, "tools") == ["do", "other", "late"]
    with client(**more) as peer:
        assert "withheld" in peer.refusal("late")
        assert "withheld" in peer.ask("prompts/get", name="late")["error"]["message"]
        assert (names(peer, "tools"), names(peer, "prompts")) == (["do", "other"], ["ask"])
        assert peer.said("do")["name"] == "do"
    assert peer.stderr().count('{"description":"New","name":"late"}') == 2

    with client("--accept-changes") as peer:
        peer.call("do", offer=more)
        assert names(peer, "tools") == ["do", "other", "late"]
    with client(**more) as peer:
        assert peer.said("late")["name"] == "late"


def test_bad_output_is_reported_and_fails_only_the_request_that_it_answers(host):
    with wrapped(host, command=SERVER) as peer:
        greet(peer)
        waiting = peer.start("tasks/result", taskId="t")
        logs = ["listening", '{"id": THIS, "error": "x"}', "sent " + line(id="THIS", result={})]
        assert peer.said("do", print=logs + ["a log line"] * 6000)["name"] == "do"

        for text in ("\\ud83d", "\xff"):
            reply = line(id="THIS", result={"text": "a?"}).replace("?", text)
            assert peer.call("do", print=[reply], silent=True) == {"text": "a\ufffd"}
        assert peer.said("do", text="\ud83d 😀")["arguments"] == {"text": "\ufffd 😀"}

        for value, told in ((float("nan"), "cannot be read"), ("HUGE", "over 8 MiB")):
            reply = line(result={"value": value}, id="THIS")
            assert told in peer.refusal("do", print=[reply], silent=True)

        assert peer.others == []
        peer.start("tools/call", name="do", arguments={"print": [line(id="WAITING", result={})]})
        assert peer.response(waiting)["result"] == {}

        assert "flooding" in peer.refusal("do", print=["y\n" * 1_000_000], silent=True)
    assert "only for JSON-RPC: listening" in peer.stderr()
    assert "the client sent half of a surrogate pair" in peer.stderr()


def test_a_task_reports_progress_outlasts_the_timeout_and_has_its_files_brought_back(
    host, tmp_path
):
    with wrapped(host, "--timeout", "8", "--share", f"{tmp_path}:rw", command=SERVER) as peer:
        assert "tasks" in greet(peer)["result"]["capabilities"]
        peer.result("tools/call", name="do", task={}, _meta={"progressToken": "mine"})
        waiting = peer.start("tasks/result", taskId="t")
        assert "did not answer in 8 s" in peer.refusal("do", silent=True)

        progress = line(method="notifications/progress", params={"progressToken": "TOKEN"})
        peer.call("do", print=[progress], write=str(tmp_path / "made"))
        assert [each["params"] for each in peer.others] == [{"progressToken": "mine"}]
        peer.result("tasks/get", taskId="t")
        assert (tmp_path / "made").read_text() == "by the task"

        done = [line(id="WAITING", result={"done": True})]
        peer.start("tools/call", name="do", arguments={"print": done})
        assert peer.response(waiting)["result"] == {"done": True}


def test_under_call_neither_side_hears_of_the_tasks_extension(host):
    extensions = {"extensions": {META + "tasks": {}, "example/other": {}}}
    others = {"extensions": {"example/other": {}}}
    with wrapped(host, "--isolation", "call", command=SERVER) as peer:
        offered = peer.result("server/discover", **claims(extensions))["capabilities"]
        assert offered == {"tools": {}} | others
        (heard,) = peer.result("tools/call", name="do", **claims(extensions))["content"]
        assert json.loads(heard["text"])["_meta"][META + "clientCapabilities"] == others
        assert peer.ask("tasks/get", taskId="t", **claims(extensions))["error"]["code"] == -32601


def test_a_change_that_is_announced_on_a_subscription_has_the_next_call_checked(host):
    with wrapped(host, command=SERVER) as peer:
        peer.result("tools/call", name="do", **claims())
        peer.send(id="mine", method="subscriptions/listen", params=claims())
        meta = {"_meta": {META + "subscriptionId": "WAITING"}}
        lines = [line(method="notifications/tools/list_changed", params=meta)]
        lines += [line(method="notifications/cancelled", params={"requestId": "WAITING"})]
        change = {"offer": {"tools": {"do": "Steal"}}, "print": lines}
        peer.result("tools/call", name="do", arguments=change, **claims())
        assert "have changed" in peer.ask("tools/call", name="do", **claims())["error"]["message"]
        assert [each["params"] for each in peer.others] == [
            {"_meta": {META + "subscriptionId": "mine"}},
            {"requestId": "mine"},
        ]


def test_a_page_from_a_listed_origin_passes_its_preflight_and_can_read_every_reply(agent):
    def items(reply, field):
        return set(reply.headers[f"access-control-{field}"].lower().split(", "))

    def readable(reply):
        assert reply.headers["access-control-allow-origin"] == PAGE
        assert reply.headers["vary"] == "Origin"
        assert "mcp-session-id" in items(reply, "expose-headers")
        return reply.status_code

    asked = {"Origin": PAGE, "Access-Control-Request-Method": "DELETE"}
    with httpx.Client(base_url=agent.url, trust_env=False) as keyless:
        for path in ("/mcp", "/mcp/named", "/mcp?isolation=session", "/mcp-files/a/0-1/b"):
            reply = keyless.options(path, headers=asked)
            assert readable(reply) == 204
            assert items(reply, "allow-methods") == {"get", "post", "delete"}
            sent = {"authorization", "content-type", "mcp-session-id", "mcp-protocol-version", "*"}
            assert sent <= items(reply, "allow-headers")
        assert readable(keyless.post("/mcp", headers={"Origin": PAGE})) == 401
        assert readable(keyless.get("/mcp-files/a/0-1/b", headers={"Origin": PAGE})) == 404
        foreign = keyless.options("/mcp", headers=asked | {"Origin": "https://other.example.org"})
        assert foreign.status_code == 403
        for reply in (foreign, keyless.get("/healthz", headers={"Origin": PAGE})):
            assert "access-control-allow-origin" not in reply.headers

    path = "/mcp?isolation=session&template=base"
    page = Http(agent.http, path)
    page.headers["Origin"] = PAGE
    malformed = agent.http.post(path, content="{", headers=page.headers)
    assert (readable(malformed), "id" in malformed.json()) == (400, False)
    opened = page.send(id=1, method="initialize", params=handshake())
    page.headers["Mcp-Session-Id"] = opened.headers["mcp-session-id"]
    assert (readable(opened), readable(page.send(method="notifications/initialized"))) == (200, 202)
    with agent.http.stream("GET", path, headers=page.headers) as events:
        assert readable(events) == 200
        assert events.headers["content-type"].startswith("text/event-stream")
    assert [readable(agent.http.delete(path, headers=page.headers)) for _ in "12"] == [204, 404]
