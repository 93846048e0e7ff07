"""Keys and their scopes, the audit log, and TLS."""

import hashlib
import json
import re
import ssl
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from tests.e2e.agents import Agent, accepted, clean_environment, mayfly, wait_for


def bearer(made):
    return {"Authorization": f"Bearer {made['key']}"}


def refusal(response):
    return response.status_code, response.json()["code"]


@contextmanager
def key(agent, **fields):
    response = agent.http.post("/v1/keys", json=fields)
    assert response.status_code == 201, response.text
    yield response.json()
    agent.http.delete(f"/v1/keys/{response.json()['id']}")


def audit_text(agent):
    return "".join(file.read_text() for file in sorted((agent.state / "audit").glob("*.jsonl")))


def test_a_key_has_its_scopes_until_it_is_revoked(agent):
    everything = ["run", "sandboxes", "egress", "admin"]
    me = accepted(agent.http.get("/v1/me"))
    assert me == {"tenant": "default", "key_id": "admin", "scopes": everything}

    with key(agent, tenant=" Plain\n") as made:
        assert re.fullmatch("mf-[0-9a-f]{48}", made["key"])
        assert made["id"] in audit_text(agent)
        me = accepted(agent.http.get("/v1/me", headers=bearer(made)))
        assert me == {"tenant": "plain", "key_id": made["id"], "scopes": ["run", "sandboxes"]}
        shown = {name: made[name] for name in ("id", "tenant", "scopes", "created_at")}
        assert shown in accepted(agent.http.get("/v1/keys"))

        assert accepted(agent.http.get("/v1/sandboxes", headers=bearer(made))) == []
        for method, path in (
            ("POST", "/v1/keys"),
            ("GET", "/v1/keys"),
            ("DELETE", f"/v1/keys/{made['id']}"),
            ("GET", "/v1/audit"),
            ("GET", "/v1/audit/verify"),
        ):
            response = agent.http.request(method, path, headers=bearer(made))
            assert refusal(response) == (403, "forbidden")

        assert agent.http.delete(f"/v1/keys/{made['id']}").status_code == 204
        assert refusal(agent.http.get("/v1/me", headers=bearer(made))) == (401, "unauthorized")
        assert refusal(agent.http.delete(f"/v1/keys/{made['id']}")) == (404, "not_found")

    records = [json.loads(line) for line in audit_text(agent).splitlines() if made["id"] in line]
    assert [(record["action"], record["key_id"]) for record in records] == [
        ("key.create", "admin"),
        ("key.revoke", "admin"),
    ]
    assert made["key"] not in audit_text(agent) + agent.log.read_text()


def test_a_tenants_admin_reaches_no_further_than_its_tenant_and_its_scopes(agent):
    with key(agent, tenant="ward", scopes=["admin", "RUN"]) as admin, key(agent) as foreign:

        def ask(method, path, **options):
            return agent.http.request(method, path, headers=bearer(admin), **options)

        own = accepted(ask("POST", "/v1/keys", json={"scopes": ["run"]}))
        assert [each["id"] for each in ask("GET", "/v1/keys").json()] == [admin["id"], own["id"]]
        for response in (
            ask("POST", "/v1/keys", json={"tenant": "default", "scopes": ["run"]}),
            ask("POST", "/v1/keys", json={"scopes": ["sandboxes"]}),
            ask("GET", "/v1/sandboxes"),
            ask("GET", "/v1/audit?tenant=default"),
            ask("GET", "/v1/audit/verify"),
        ):
            assert refusal(response) == (403, "forbidden")
        assert refusal(ask("DELETE", f"/v1/keys/{foreign['id']}")) == (404, "not_found")
        assert ask("DELETE", f"/v1/keys/{own['id']}").status_code == 204
        records = accepted(ask("GET", "/v1/audit"))
        assert [record["target_key_id"] for record in records] == [own["id"], own["id"]]


def test_a_mistake_in_a_request_is_named(agent):
    for response, named in (
        (agent.http.post("/v1/keys", json={"scope": ["run"]}), '"scope"'),
        (agent.http.post("/v1/keys", json={"scopes": ["root"]}), '"root"'),
        (agent.http.post("/v1/keys", json={"scopes": "run"}), "a list"),
        (agent.http.post("/v1/keys", json={"tenant": "a/b"}), '"a/b"'),
        (agent.http.get("/v1/audit?limit=10001"), "limit"),
        (agent.http.get("/v1/audit?after=-1"), "after"),
        (agent.http.get("/v1/audit?sandbox_id=x"), '"sandbox_id"'),
    ):
        assert refusal(response) == (400, "invalid_request")
        assert named in response.json()["error"]


def test_a_call_is_on_record_without_its_secrets(agent):
    secret = "correct horse battery staple"
    with key(agent, tenant="audited", scopes=["run", "admin"]) as made:
        code = f"echo '{secret}' {made['key']}; exit 3"
        call = {"code": code, "language": "shell", "template": "base", "timeout_seconds": 300}
        reply = agent.http.post(
            "/v1/run", json=call | {"env": {"PW": secret}}, headers=bearer(made)
        )
        assert secret in accepted(reply)["stdout"]
        wait_for(lambda: audit_text(agent).count('"tenant":"audited"') == 2, "unasked writing")
        start, end = accepted(agent.http.get("/v1/audit", headers=bearer(made)))

    assert (start["action"], start["key_id"], start["env"]) == ("run.start", made["id"], ["PW"])
    assert start["code"] == {
        "bytes": len(code),
        "sha256": hashlib.sha256(code.encode()).hexdigest(),
        "start": "echo '[hidden]' [hidden]; exit 3",
    }
    assert (end["action"], end["call"], end["exit_code"]) == ("run.end", start["call"], 3)
    assert accepted(agent.http.get("/v1/audit?tenant=Audited&limit=1")) == [start]
    assert accepted(agent.http.get(f"/v1/audit?tenant=audited&after={start['seq']}")) == [end]

    verdict = accepted(agent.http.get("/v1/audit/verify"))
    assert (verdict["ok"], verdict["fault"]) == (True, None)
    assert verdict["records"] >= end["seq"]
    text = audit_text(agent)
    assert f'"hash":"{verdict["last_hash"]}"' in text
    assert not any(each in text for each in (secret, made["key"], agent.key))


def make_certificate(folder):
    folder.mkdir()
    certificate, private = folder / "certificate.pem", folder / "key.pem"
    subject = ["-subj", "/CN=mayfly test", "-addext", "subjectAltName=IP:127.0.0.1"]
    algorithm = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
    files = ["-out", certificate, "-keyout", private]
    command = ["openssl", "req", "-x509", *subject, *algorithm, *files]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, private


def test_an_agent_does_not_start_with_the_wrong_private_key(tmp_path):
    certificate, _ = make_certificate(tmp_path / "one")
    _, private = make_certificate(tmp_path / "other")
    flags = ["--listen", "127.0.0.1:0", "--tls-certificate", certificate, "--tls-key", private]
    done = mayfly("serve", *flags, env=clean_environment(tmp_path / "state"))
    assert done.returncode == 125
    assert f"{private} does not belong" in done.stderr.decode()


def test_an_agent_speaks_only_tls_has_a_default_policy_and_sees_its_rotated_log_altered(tmp_path):
    """One test for all, since each needs an agent of its own, which is slow to start."""
    certificate, private = make_certificate(tmp_path / "tls")
    flags = ["--tls-certificate", certificate, "--tls-key", private]
    flags += ["--audit-file-kib", "1", "--audit-files", "2"]
    flags += ["--allow", "a.example.org", "--allow", "b.example.org:22"]
    trust = ssl.create_default_context(cafile=certificate)
    with Agent(tmp_path / "state", *flags, verify=trust) as agent:
        assert agent.url == f"https://127.0.0.1:{agent.port}"
        text = "0123456789" * 100_000
        assert agent.run("cat", language="shell", template="base", stdin=text)["stdout"] == text
        plain = httpx.get(f"http://127.0.0.1:{agent.port}/healthz", trust_env=False)
        assert plain.status_code == 400
        assert "https://" in plain.json()["error"]
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(f"{agent.url}/healthz", trust_env=False)

        with agent.create() as box:
            assert box.call("GET", "/egress")["allow"] == ["a.example.org", "b.example.org:22"]

        for _ in range(10):
            accepted(agent.http.post("/v1/keys"))
        assert accepted(agent.http.get("/v1/audit/verify"))["ok"]
        older, _ = sorted((agent.state / "audit").glob("*.jsonl"))
        older.write_text(older.read_text().replace("key.create", "key.revoke"))
        verdict = accepted(agent.http.get("/v1/audit/verify"))
        assert not verdict["ok"]
        assert f"{older.name}, line 1:" in verdict["fault"]
