"""MCP by hand, over `mayfly mcp` and over HTTP, for what the official clients would never send."""

import itertools
import json
import subprocess
import tempfile
from pathlib import Path

from tests.e2e.agents import MAYFLY

NODE = Path(__file__).resolve().parent / "node"
FIXTURE = ["node", "-e", (NODE / "fixture.cjs").read_text()]
REVISION = "2025-11-25"
# A slow host gets a generous time limit.
PATIENT = ["--timeout", "600"]


def handshake(**capabilities):
    client = {"name": "test", "version": "1"}
    return {"protocolVersion": REVISION, "capabilities": capabilities, "clientInfo": client}


def modern(**params):
    claims = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    return params | {"_meta": {f"io.modelcontextprotocol/{k}": v for k, v in claims.items()}}


class Peer:
    """What is the same over both transports."""

    def result(self, method, **params):
        response = self.ask(method, **params)
        assert "result" in response, response
        return response["result"]

    def initialize(self, **capabilities):
        self.greeting = self.result("initialize", **handshake(**capabilities))
        self.send(method="notifications/initialized")
        return self

    def call(self, tool, **arguments):
        return self.result("tools/call", name=tool, arguments=arguments)

    def refusal(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)["error"]["message"]

    def said(self, tool, **arguments):
        """What a tool of the fixture's says."""
        return json.loads(self.call(tool, **arguments)["content"][0]["text"])

    def shell(self, command):
        return self.call("run_shell", command=command, timeout_seconds=300)

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}


class Stdio(Peer):
    def __init__(self, command, env):
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen(list(map(str, command)), env=env, **pipes)
        self.ids, self.others = itertools.count(1), []

    def write(self, line):
        self.process.stdin.write(line)
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def read(self):
        line = self.process.stdout.readline()
        assert line, self.stderr()
        return json.loads(line)

    def start(self, method, **params):
        self.send(id=(number := next(self.ids)), method=method, params=params)
        return number

    def response(self, number):
        """What comes before it is kept in `others`."""
        while "method" in (message := self.read()) or message.get("id") != number:
            self.others.append(message)
        return message

    def ask(self, method, **params):
        return self.response(self.start(method, **params))

    def stderr(self):
        self.log.seek(0)
        return self.log.read()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            self.process.kill()
            print(self.stderr())
        self.process.communicate()
        assert failure or self.process.returncode == 0, self.stderr()


def tools_of(agent, *flags):
    return Stdio([MAYFLY, "mcp", "--template", "base", *flags], agent.env)


def wrapped(agent, *flags, command=FIXTURE, key=None, lasting=False, **variables):
    """Unless it is `lasting`, which is the default for users, the server leaves nothing behind."""
    if not lasting and "--isolation" not in flags:
        flags = (*flags, "--isolation", "session")
    if key:
        variables |= {"MAYFLY_API": agent.url, "MAYFLY_API_KEY": key}
    flags = flags if "--timeout" in flags else (*flags, *PATIENT)
    return Stdio([MAYFLY, "mcp", "wrap", *flags, "--", *command], agent.env | variables)


class Http(Peer):
    def __init__(self, http, path):
        self.http, self.path = http, path
        self.headers = {"Accept": "application/json, text/event-stream"}

    def send(self, headers=None, **message):
        body = {"jsonrpc": "2.0", **message}
        return self.http.post(self.path, json=body, headers=self.headers | (headers or {}))

    def ask(self, method, **params):
        reply = self.send(id=1, method=method, params=params)
        if "mcp-session-id" in reply.headers:
            self.headers["Mcp-Session-Id"] = reply.headers["mcp-session-id"]
        return json.loads(reply.text.rpartition("\ndata: ")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.http.delete(self.path, headers=self.headers).status_code == 204
