"""Metrics, `mayfly top`, `mayfly df` and the audit log's filters, as the manual shows them."""

import json
import os
import pty
import subprocess
from datetime import timedelta

import pytest

import mayfly
from tests.e2e.agents import MAYFLY, Agent, Box, wait_for
from tests.e2e.outside import API
from tests.e2e.tenants import Tenant

MIB = 2**20
LABEL = "\x1b]0;title\x07\nforged"


@pytest.fixture
def tenant(agent):
    with Tenant(agent, "measured") as made:
        made.variables = {"MAYFLY_API": agent.url, "MAYFLY_API_KEY": made.key}
        yield made


def printed(agent, *arguments, **options):
    done = agent.cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_metrics_count_work_and_last_through_a_pause(agent, site):
    site.pages["/big"] = ("text/plain", b"x" * MIB)
    address = f"{API}:{site.port}"
    with (
        mayfly.Client(agent.url, agent.key) as client,
        agent.create(egress={"allow": [address]}) as box,
    ):
        sandbox = mayfly.Sandbox.get(box.id, client=client)
        fresh = sandbox.metrics()
        box.out(f"curl -so big http://{address}/big && sync")
        worked = sandbox.metrics()
        assert worked.cpu_seconds > fresh.cpu_seconds > 0
        assert worked.memory_bytes > MIB
        assert worked.disk_bytes >= fresh.disk_bytes + MIB
        assert 0 < worked.sent_bytes < 4096
        assert MIB < worked.received_bytes < MIB + 4096

        with box.fork() as child:
            assert child.call("GET", "/metrics")["received_bytes"] == 0
        sandbox.pause()
        paused = json.loads(printed(agent, "metrics", box.id[:12], "--json"))
        assert (paused["memory_bytes"], paused["received_bytes"]) == (0, worked.received_bytes)
        assert sandbox.refresh().status == "paused"
        sandbox.resume()
        assert sandbox.metrics().cpu_seconds > paused["cpu_seconds"] >= worked.cpu_seconds


def test_top_shows_a_tenants_own_sandboxes_and_keeps_labels_as_text(agent, tenant, box):
    theirs = tenant.create(metadata={"note": LABEL})
    titles, row = printed(agent, "top", variables=tenant.variables).splitlines()
    assert titles.split()[:2] == ["ID", "STATUS"]
    assert row.startswith(theirs[:15])
    assert row.endswith(r"base note=\x1b]0;title\x07 forged")
    assert agent.cli("top", "--tenant", "*", variables=tenant.variables).returncode == 125
    everyone = json.loads(printed(agent, "top", "--json", "--sort", "memory"))
    assert {theirs, box.id} <= {each["id"] for each in everyone}
    with mayfly.Client(agent.url, tenant.key) as client:
        assert [each.id for each in client.metrics()] == [theirs]

    ours, terminal = pty.openpty()
    env = agent.env | tenant.variables | {"TERM": "xterm"}
    command = [MAYFLY, "top", "--interval", "1"]
    with (
        open(ours, "r+b", buffering=0) as screen,
        subprocess.Popen(command, stdin=terminal, stdout=terminal, env=env) as top,
    ):
        os.close(terminal)
        shown = b""
        while shown.count(b"forged") < 2:
            shown += screen.read(4096)
        screen.write(b"q")
        assert top.wait() == 0
    assert b"Sandboxes: 1, running: 1" in shown
    assert b"\x1b]" not in shown


def test_df_counts_shared_layers_once_and_shows_a_tenant_only_its_own(agent, tenant, box):
    theirs = Box(agent, {"id": tenant.create()})
    theirs.out("head -c 4M /dev/urandom > data && sync")
    snapshot = tenant.post(f"/v1/sandboxes/{theirs.id}/snapshots")["id"]
    with mayfly.Client(agent.url, tenant.key) as client:
        shared = client.disk_usage()
        assert {each.id for each in shared.items} == {theirs.id, snapshot}
        assert list(shared.kinds) == ["templates", "snapshots", "sandboxes"]
        assert shared.kinds["snapshots"].bytes > 4 * MIB > shared.kinds["sandboxes"].bytes
        assert shared.kinds["snapshots"].freeable_bytes == 0
        theirs.call("DELETE")
        assert client.disk_usage().kinds["snapshots"].freeable_bytes > 4 * MIB
    assert snapshot[:17] in printed(agent, "df", "-v", variables=tenant.variables)

    host = json.loads(printed(agent, "df", "--json"))
    sizes = {each["kind"]: each["bytes"] for each in host["kinds"]}
    assert {snapshot, box.id} <= {each["id"] for each in host["items"]}
    assert min(sizes["built_in_templates"], sizes["cache"]) > MIB
    assert sizes["audit_log"] > 0
    du = subprocess.check_output(["du", "-sB1", agent.state])
    assert host["total_bytes"] - sizes["cache"] == pytest.approx(int(du.split()[0]), abs=64 * MIB)


def test_audit_filters_and_follows_across_rotation_and_a_restart(tmp_path):
    state, output = tmp_path / "state", tmp_path / "followed"

    def make_keys(agent):
        for _ in range(6):
            Tenant(agent, "default").revoke()

    def followed():
        return [json.loads(line) for line in output.read_text().split("\n")[:-1]]

    with Agent(state, "--audit-file-kib", "1") as first, output.open("w") as lines:
        make_keys(first)
        command = [MAYFLY, "audit", "--follow", "--json", "--action", "key.create"]
        follower = subprocess.Popen(command, env=first.env, stdout=lines)
        make_keys(first)
        wait_for(lambda: len(followed()) >= 12, "the first agent's records")
    try:
        with (
            Agent(state, "--audit-file-kib", "1") as second,
            mayfly.Client(second.url, second.key) as client,
        ):
            make_keys(second)
            wait_for(lambda: len(followed()) >= 18, "the second agent's records")
            made = client.audit(action="key.create", since=timedelta(days=1))
            assert [each["seq"] for each in followed()] == [each.seq for each in made]
            assert len(made) == 18

            since = followed()[12]["time"]
            later = json.loads(printed(second, "audit", "--json", "--since", since, "--action=key"))
            assert [each["action"] for each in later] == ["key.create", "key.revoke"] * 6
            news = client.follow_audit(action=["key.revoke"], after=made[-1].seq)
            assert next(news).seq == later[-1]["seq"]
            make_keys(second)
            assert next(news).seq == later[-1]["seq"] + 2
            news.close()
            assert b"--since takes a time" in second.cli("audit", "--since", "soon").stderr
    finally:
        follower.terminate()
        follower.wait()
