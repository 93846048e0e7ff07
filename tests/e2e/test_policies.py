"""Setting, reading and trying out policies, over HTTP and from the command line."""

import json

from tests.e2e.agents import accepted
from tests.e2e.outside import API, BLOCKED_BY_OPERATOR, OTHER
from tests.e2e.routes import CODE, frames_of
from tests.e2e.tenants import Tenant

NOTHING = {"default": "deny", "allow": [], "block": []}


def test_rules_mean_the_obvious_thing_and_a_malformed_one_changes_nothing(agent, box):
    assert box.call("GET", "/egress") == NOTHING
    typed = ["API.Example.com:443", "b.example.com.", " *.example.org ", "https://c.example.com/"]
    meant = ["api.example.com:443", "b.example.com", "*.example.org", "c.example.com:443"]
    policy = box.call("PUT", "/egress", json={"allow": typed})
    assert policy == NOTHING | {"allow": meant}

    for body, named in [
        ({"allow": ["good.example.com", "a.example.com:99999"]}, "a.example.com:99999"),
        ({"block": ["two words"]}, "two words"),
        ({"allow": ["192.0.2.0/33"]}, "192.0.2.0/33"),
        ({"allow": "a.example.com"}, "allow"),
        ({"default": "maybe"}, "default"),
        ({"deny": []}, "deny"),
    ]:
        for response in (
            box.request("PUT", "/egress", json=body),
            agent.http.post("/v1/sandboxes", json={"egress": body}),
            agent.post("", egress=body),
        ):
            assert response.status_code == 400, response.text
            assert named in response.json()["error"]
    assert box.call("GET", "/egress") == policy


def test_a_policy_can_be_tried_out_with_no_lookup(agent, outside):
    def check(host, port, **policy):
        body = {"egress": policy or None, "host": host, "port": port}
        decision = accepted(agent.http.post("/v1/egress/check", json=body))
        assert decision["reason"]
        return decision["allowed"], decision["rule"]

    outside.resolver.heard.clear()
    rules = {"allow": ["*.example.net"], "block": ["bad.example.net"]}
    assert check("A.Example.net.", 443, **rules) == (True, "*.example.net")
    assert check("a.example.net", None, **rules) == (True, "*.example.net")
    assert check("a.example.net", 22, **rules) == (False, "default")
    assert check("bad.example.net", 443, **rules) == (False, "bad.example.net")
    assert check("a.example.net", 443) == (False, "default")
    assert check(BLOCKED_BY_OPERATOR, 443, default="allow") == (False, BLOCKED_BY_OPERATOR)
    assert not check("10.0.0.1", 443, default="allow")[0]
    assert check("10.0.0.1", 443, allow=["10.0.0.0/8"]) == (True, "10.0.0.0/8")
    assert check("0xa9fea9fe", 80, allow=["0.0.0.0/0"]) == (False, "built-in")
    assert outside.resolver.heard == []

    for body, named in [({"host": "a b"}, "host"), ({"host": API, "port": 0}, "port")]:
        assert named in agent.http.post("/v1/egress/check", json=body).json()["error"]


def test_a_policy_or_a_secret_needs_the_egress_scope(agent):
    policy = {"allow": [API]}
    with Tenant(agent, "offline", ["run", "sandboxes"]) as tenant:
        http, path = tenant.http, f"/v1/sandboxes/{tenant.create()}/egress"
        refused = [http.put(path, json=policy)]
        for reach in (
            {"egress": policy},
            {"secrets": [{"name": "A", "value": "b", "hosts": [API]}]},
        ):
            refused += [
                http.post("/v1/sandboxes", json=reach),
                http.post("/v1/run", json=reach | {"code": ""}),
                http.post("/v1/run/stream", content=frames_of(CODE | reach, "")),
            ]
        for response in refused:
            assert response.status_code == 403, response.text
            assert "egress" in response.json()["error"]
        assert tenant.get(path) == NOTHING


def test_the_command_line_says_what_would_allow_a_denial(agent, site):
    destination = f"{API}:{site.port}"
    fetch = f"curl -sf http://{destination}/"
    run = ["run", "--template", "base", "--lang", "shell", "-c", fetch]

    (line,) = agent.cli(*run).stderr.decode().splitlines()
    assert line.startswith(f"mayfly: denied {API}: ")
    assert line.endswith(f"Try: --allow {API}")
    done = agent.cli(*run, "--allow", OTHER, "--allow", destination)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"hello", b"")

    box = agent.cli("create", "base", "--allow", API, "--ttl", "1h").stdout.decode().strip()
    (line,) = agent.cli("exec", box, "-c", fetch).stderr.decode().splitlines()
    remedy = line.rpartition("Try: mayfly ")[2].split()
    assert remedy == ["egress", box[:15], "--allow", destination]
    shown = agent.cli(*remedy).stdout.decode()
    assert shown.split() == ["default", "deny", "allow", API, "allow", destination]
    assert agent.cli("exec", box, "-c", fetch).stdout == b"hello"

    assert agent.cli("egress", box, "--block", API).returncode == 0
    (line,) = agent.cli("exec", box, "-c", fetch).stderr.decode().splitlines()
    assert "--allow" not in line
    done = agent.cli("egress", box, "--reset", "--allow", "not a rule")
    assert (done.returncode, b"not a rule" in done.stderr) == (125, True)
    assert json.loads(agent.cli("egress", box, "--json").stdout)["block"] == [API]
    assert json.loads(agent.cli("egress", box, "--reset", "--json").stdout) == NOTHING
    assert agent.cli("kill", box).returncode == 0


def test_the_command_line_opens_and_closes_a_preview(agent, box):
    url = agent.cli("preview", box.id, 8000).stdout.decode().strip()
    assert box.call("POST", "/ports", json={"port": 8000})["url"] == url
    assert agent.cli("preview", box.id, 8000, "--close").returncode == 0
    assert box.call("GET", "/ports") == []
    assert agent.cli("preview", box.id).returncode == 125
