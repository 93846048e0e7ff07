"""MCP clients go on working when the agent is stopped and started under them."""

from tests.e2e.agents import Agent, wait_for
from tests.e2e.mcp.wire import Http, tools_of, wrapped

SESSION = "/mcp?isolation=session&template=base"


def run(peer, code):
    return peer.call("run_code", code=code, timeout_seconds=300)["content"][0]["text"]


def test_sessions_keep_their_files_and_variables(agent, tmp_path):
    state = tmp_path / "state"
    with Agent(state) as first:
        local = tools_of(first, "--isolation", "session").initialize()
        lost = tools_of(first, "--isolation", "session").initialize()
        remote = Http(first.http, SESSION).initialize()
        lost.call("list_files")
        (doomed,) = first.http.get("/v1/sandboxes").json()
        for peer in (local, remote):
            run(peer, "x = 6; open('seven', 'w').write('7')")
        hosted = wrapped(first, "--isolation", "session").initialize()
        assert hosted.said("count") == 1
        arguments = {"command": "touch begun; sleep 3000", "timeout_seconds": 3000}
        cut_off = local.start("tools/call", name="run_shell", arguments=arguments)
        wait_for(lambda: not local.call("read_file", path="begun")["isError"], "the command")
    assert "may have taken effect" in local.response(cut_off)["error"]["message"]

    with Agent(state) as second:
        remote.http = second.http
        assert second.http.delete(f"/v1/sandboxes/{doomed['id']}").status_code == 204
        with local, lost, hosted, remote:
            for peer in (local, remote):
                assert run(peer, "x * int(open('seven').read())") == "42\n"
            assert "without its files" in lost.call("list_files")["content"][0]["text"]
            assert len(hosted.said("look")["handshakes"]) == 1
            assert hosted.others == []
        wait_for(lambda: not second.http.get("/v1/sandboxes").json(), "the sandboxes to go")
