"""The official clients, unmodified, against our own tools and against a server in a sandbox."""

import asyncio
import base64
import json
import shutil
import subprocess

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

from tests.e2e.agents import DEADLINE_SECONDS, MAYFLY
from tests.e2e.mcp.wire import NODE

# Every call says what it finds of an earlier one.
CODE = """
import os, matplotlib.pyplot as plt
print("found", os.path.exists("table.csv"), "seen" in globals())
seen = open("table.csv", "w").write("x,y\\n1,2\\n")
plt.figure(figsize=(1, 1)).figimage([[0, 1]])
plt.show()
"""

PORT_SERVER = """
import http.server, json, socket

def answer(message):
    if message["method"] == "initialize":
        info = {"name": "in a sandbox", "version": "1"}
        return message["params"] | {"capabilities": {"tools": {}}, "serverInfo": info}
    if message["method"] == "tools/list":
        return {"tools": [{"name": "reach", "inputSchema": {"type": "object"}}]}
    try:
        return {"content": [{"type": "text", "text": socket.gethostbyname("api.example.org")}]}
    except OSError:
        return {"content": [{"type": "text", "text": "denied"}]}

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if "id" in message else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        if "id" in message:
            reply = {"jsonrpc": "2.0", "id": message["id"], "result": answer(message)}
            self.wfile.write(json.dumps(reply).encode())

server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("listening", flush=True)
server.serve_forever()
"""


def check(result):
    # With a "structuredContent", some clients would drop the chart.
    assert "structuredContent" not in result
    text, chart, table = result["content"]
    assert text["text"].startswith("found False False\n"), result
    assert (result["_meta"]["mayfly/outcome"]["exit_code"], result["isError"]) == (0, False)
    assert base64.b64decode(chart["data"]).startswith(b"\x89PNG")
    assert (table["name"], table["mimeType"]) == ("table.csv", "text/csv")
    assert httpx2.get(table["uri"], trust_env=False).text == "x,y\n1,2\n"


def call_over_http(url, headers, mode, tool, arguments):
    async def call():
        options = {"headers": headers, "timeout": DEADLINE_SECONDS, "trust_env": False}
        async with httpx2.AsyncClient(**options) as http:
            return await call_over(
                streamable_http_client(url, http_client=http), mode, tool, arguments
            )

    return asyncio.run(call())


async def call_over(transport, mode, tool, arguments):
    async with mcp.Client(transport, mode=mode) as client:
        result = await client.call_tool(tool, arguments)
        return client.protocol_version, result.model_dump(
            by_alias=True, exclude_none=True, mode="json"
        )


@pytest.mark.parametrize("over", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_the_python_client_gets_text_a_chart_and_a_table_from_a_new_vm(agent, over, mode, revision):
    call = mode, "run_code", {"code": CODE, "timeout_seconds": 300}
    if over == "http":
        key = {"Authorization": f"Bearer {agent.key}"}
        spoken, result = call_over_http(f"{agent.url}/mcp", key, *call)
    else:
        child = mcp.StdioServerParameters(command=str(MAYFLY), args=["mcp"], env=agent.env)
        spoken, result = asyncio.run(call_over(child, *call))
    assert spoken == revision
    check(result)


def test_both_typescript_clients_do_too(agent, node_modules, tmp_path):
    (tmp_path / "node_modules").symlink_to(node_modules)
    script = shutil.copy(NODE / "clients.mjs", tmp_path)
    command = ["node", script, CODE, MAYFLY, f"{agent.url}/mcp", agent.key]
    results = json.loads(subprocess.check_output(command, env=agent.env))
    assert len(results) == 4
    for result in results:
        check(result)


def test_a_client_of_both_eras_falls_back_to_the_handshake_for_a_session(agent):
    key = {"Authorization": f"Bearer {agent.key}"}
    url = f"{agent.url}/mcp?isolation=session&template=base"
    spoken, result = call_over_http(url, key, "auto", "list_files", {})
    assert (spoken, result["content"][0]["text"]) == ("2025-11-25", "[the folder is empty]")


def test_a_server_on_a_sandboxs_port_is_reached_by_its_preview_and_reaches_nothing(box):
    box.call("PUT", "/fs", params={"path": "server.py"}, content=PORT_SERVER)
    box.out("mkfifo ready; setsid python3 server.py >ready 2>log & read -r <ready")
    url = box.call("POST", "/ports", json={"port": 8000})["url"]
    _, result = call_over_http(url, {}, "legacy", "reach", {})
    assert result["content"][0]["text"] == "denied"
