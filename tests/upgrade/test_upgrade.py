"""A state folder that a release has written opens whole."""

import contextlib
import json
import secrets
import subprocess

import pytest

from tests.e2e.agents import ROOT, Agent, Box, accepted
from tests.e2e.mcp.wire import FIXTURE, PATIENT, Stdio
from tests.e2e.outside import API, Outside, Resolver, Site, running
from tests.e2e.test_secrets import found_in_files
from tests.support.cache import cached

pytestmark = pytest.mark.timeout(3600)

RELEASES = ["4b8c91c"]
CURL = 'curl -sSf -H "Authorization: Bearer $TOKEN"'


def program_of(commit):
    def build(folder):
        source = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=source, cwd=folder, check=True)
        subprocess.run(["scripts/build", "programs"], cwd=folder, check=True)

    return cached("release", commit, build) / "build/bin/mayfly"


def ask(agent, method, path, key=None, **fields):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return accepted(agent.http.request(method, path, headers=headers, json=fields or None))


def cell(box, session, code):
    body = {"code": code, "timeout_ms": 300_000}
    reply = box.call("POST", f"/repl/sessions/{session}/run", json=body)
    assert reply["error"] is None, reply
    return reply["stdout"]


def wrapped(agent, *flags):
    command = [agent.program, "mcp", "wrap", "--isolation", "session", *PATIENT, *flags]
    return Stdio([*command, "--", *FIXTURE], agent.env).initialize()


class Stored:
    """What the release is given to keep."""

    def __init__(self, agent, site):
        self.value, self.variable = secrets.token_hex(16), secrets.token_hex(16)
        self.key = ask(agent, "POST", "/v1/keys", tenant="acme")["key"]

        token = {"name": "TOKEN", "value": self.value, "hosts": [API]}
        policy = {"allow": [f"{API}:{site.port}"]}
        fields = {"env": {"GREETING": self.variable}, "metadata": {"user": "17"}}
        # The release's defaults would be read as no limit at all.
        fields |= {"ttl_seconds": 3600, "max_lifetime_seconds": 7200}
        box = agent.create(persistent=True, egress=policy, secrets=[token], **fields)
        self.session = box.call("POST", "/repl/sessions", json={"language": "python"})["id"]
        # The program remembers the address that the gateway gave it for the name.
        cell(box, self.session, f"import socket; x = 42; ip = socket.gethostbyname('{API}')")
        box.out("echo before >note; seq 100000 >numbers")
        self.snapshot = box.call("POST", "/snapshots")
        self.template = ask(agent, "POST", "/v1/templates", name="kept", sandbox_id=box.id)
        box.out("echo after >note")
        self.sandbox = box.call("POST", "/pause")

        with wrapped(agent) as peer:
            self.tools = peer.tools()
        self.audit = ask(agent, "GET", "/v1/audit")

    def check_records(self, agent):
        assert ask(agent, "GET", "/v1/me", self.key)["tenant"] == "acme"
        for path, before in [
            (f"/v1/sandboxes/{self.sandbox['id']}", self.sandbox),
            (f"/v1/snapshots/{self.snapshot['id']}", self.snapshot),
            ("/v1/templates/kept", self.template),
        ]:
            now = ask(agent, "GET", path)
            # A size counts the file system's own blocks too, which come and go.
            kept = before.keys() - {"size_bytes"}
            assert {name: now[name] for name in kept} == {name: before[name] for name in kept}
        assert ask(agent, "GET", "/v1/audit")[: len(self.audit)] == self.audit

    def check_sandbox(self, agent, site):
        box = Box(agent, self.sandbox)
        assert box.out("cat note; echo $GREETING") == f"after\n{self.variable}\n"
        ip = cell(box, self.session, "print(ip)").strip()
        for flags in ("", f"--resolve {API}:{site.port}:{ip}"):
            assert box.out(f"{CURL} {flags} https://{API}:{site.port}/private") == "hello"
            assert site.authorizations() == {"/private": f"Bearer {self.value}"}
        # A new layer goes on top of the release's.
        with box.fork() as child:
            assert cell(child, self.session, "print(x)") == "42\n"
        assert cell(box, self.session, "print(x)") == "42\n"

    def check_snapshot_and_template(self, agent):
        code = "cat note; echo $GREETING"
        reply = agent.run(code, language="shell", from_snapshot=self.snapshot["id"])
        assert reply["stdout"] == f"before\n{self.variable}\n"
        assert agent.run("print(open('note').read())", template="kept")["stdout"] == "before\n\n"
        command = [agent.program, "mcp", "--isolation", "session", "--template", "kept"]
        with Stdio(command, agent.env).initialize() as peer:
            part = peer.call("read_file", path="numbers", offset=588882, length=6)
        assert part["content"][0]["text"] == "99999\n"

    def check_pins(self, agent):
        with wrapped(agent, "--env", "DESCRIPTION=new") as peer:
            assert "--accept-changes" in peer.refusal("count")
        with wrapped(agent) as peer:
            assert peer.tools() == self.tools
            assert peer.said("count") == 1


@pytest.mark.parametrize("release", RELEASES)
def test_all_that_a_release_has_stored_is_there_and_works(release, tmp_path):
    with contextlib.ExitStack() as stack:
        outside = Outside(tmp_path, stack.enter_context(running(Resolver())))
        site = stack.enter_context(running(Site(outside.tls)))
        state = tmp_path / "state"
        with Agent(state, *outside.flags(), program=program_of(release)) as old:
            # The first use builds the release's kernel and image.
            assert old.cli("run", "--template", "base", "-c", "1").returncode == 0
            stored = Stored(old, site)

        with Agent(state, *outside.flags()) as agent:
            stored.check_records(agent)
            stored.check_sandbox(agent, site)
            stored.check_snapshot_and_template(agent)
            stored.check_pins(agent)
        assert json.loads(agent.cli("audit", "verify", "--json").stdout)["ok"]
        assert not found_in_files(agent, {stored.value})
