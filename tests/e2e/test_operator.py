"""The operator reaches what any tenant has, and the audit log says so."""

import json

import mayfly
from tests.e2e.agents import Box, accepted
from tests.e2e.images import empty_disk
from tests.e2e.routes import image_frames
from tests.e2e.tenants import Tenant


def lines_of(agent, *arguments, **options):
    done = agent.cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().splitlines()


def test_the_operator_lists_inspects_and_ends_what_a_tenant_has_left(agent, tmp_path):
    acme = Tenant(agent, "acme")
    image = image_frames({"disk_mb": 8, "memory_mb": 256}, empty_disk(tmp_path, "8M"))
    box = Box(agent, accepted(acme.http.post("/v1/builds/image", content=image)))
    acme.post("/v1/templates", name="theirs", sandbox_id=box.id)
    snapshot = acme.post(f"/v1/sandboxes/{box.id}/snapshots")["id"]
    for path in ("/v1/sandboxes", "/v1/snapshots", "/v1/templates", "/v1/templates/theirs"):
        assert acme.get(path, tenant="acme")
        assert acme.http.get(path, params={"tenant": "default"}).status_code == 403
    assert acme.http.get("/v1/sandboxes?tenant=*").status_code == 403
    missing = agent.cli(
        "kill", "0000000000", variables={"MAYFLY_API": agent.url, "MAYFLY_API_KEY": acme.key}
    )
    assert b"there is no sandbox" in missing.stderr
    acme.revoke()

    assert box.id not in lines_of(agent, "ls", "-q")
    assert box.id in lines_of(agent, "ls", "-q", "--tenant", "*")
    titles, row = lines_of(agent, "ls", "--tenant", "ACME")
    assert (titles.split()[-1], row.split()[-1]) == ("TENANT", "acme")
    assert lines_of(agent, "snapshot", "ls", "-q", "--tenant", "acme") == [snapshot]
    templates = json.loads("".join(lines_of(agent, "template", "ls", "--json", "--tenant", "*")))
    assert ("acme", "theirs") in [(each.get("tenant"), each["name"]) for each in templates]
    with mayfly.Client(agent.url, agent.key) as client:
        (listed,) = mayfly.Sandbox.list(tenant="acme", client=client)
        assert (listed.id, listed.info.tenant) == (box.id, "acme")
        assert [each.id for each in mayfly.Snapshot.list(tenant="acme", client=client)] == [
            snapshot
        ]

    assert box.call("GET")["tenant"] == "acme"
    assert box.request("GET", "/logs").is_success
    with box.fork() as child, agent.create(from_snapshot=snapshot) as restored:
        assert [child.info["tenant"], restored.info["tenant"]] == ["acme", "acme"]
    assert lines_of(agent, "kill", box.id[:12]) == [box.id]
    assert lines_of(agent, "snapshot", "rm", snapshot[:14]) == [snapshot]
    assert agent.cli("template", "rm", "theirs").returncode == 125
    lines_of(agent, "template", "rm", "--tenant", "acme", "theirs")
    for kind in ("sandboxes", "snapshots", "templates"):
        left = accepted(agent.http.get(f"/v1/{kind}?tenant=acme"))
        assert [each for each in left if not each.get("built_in")] == []

    records = accepted(agent.http.get("/v1/audit?tenant=acme"))
    done = [each for each in records if each["key_id"] == "admin"]
    assert {"sandbox.delete", "snapshot.delete", "template.delete"} <= {
        each["action"] for each in done
    }
    asked = {each["path"] for each in done if each["action"] == "operator.access"}
    assert {"/v1/sandboxes", f"/v1/sandboxes/{box.id}", f"/v1/sandboxes/{box.id}/logs"} <= asked
