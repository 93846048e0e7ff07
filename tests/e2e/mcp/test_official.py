"""The official servers and the official conformance suite find no difference in being wrapped."""

import json
import os
import re
import subprocess
import tarfile

import pytest

from tests.e2e.mcp.wire import NODE, Http, Stdio, handshake, wrapped
from tests.e2e.tenants import Tenant

SERVERS = ["everything", "filesystem", "memory"]
EXPECTED_FAILURES = json.loads((NODE / "expected_failures.json").read_text())


def script_of(name, modules="node_modules"):
    return f"{modules}/@modelcontextprotocol/server-{name}/dist/index.js"


@pytest.fixture(scope="module")
def installed(node_modules, tmp_path_factory):
    """Flags that put the servers in, with what they load. Emulated, npm would take minutes."""
    packages = json.loads((NODE / "package-lock.json").read_text())["packages"]
    needed, left = set(), [f"node_modules/@modelcontextprotocol/server-{name}" for name in SERVERS]
    while left:
        if (path := left.pop()) not in needed:
            needed.add(path)
            for name in packages[path].get("dependencies", []):
                nested = f"{path}/node_modules/{name}"
                left.append(nested if nested in packages else f"node_modules/{name}")

    def is_loaded(entry):
        unused = re.search(r"\.(map|[cm]?ts)$|/dist/cjs/.*/|/README", entry.name)
        return None if unused else entry

    bundle = tmp_path_factory.mktemp("servers") / "servers.tar"
    with tarfile.open(bundle, "w") as archive:
        for path in sorted(needed):
            archive.add(node_modules.parent / path, path, filter=is_loaded)
    return ["--put", bundle, "--setup", "tar xf servers.tar", "--setup-allow", "unused.example"]


@pytest.fixture
def both(host, node_modules, installed):
    """The server run directly, and wrapped."""

    def start(name, *flags, arguments=()):
        direct = Stdio(["node", script_of(name, node_modules), *arguments], host.env)
        command = ["node", script_of(name), *arguments]
        return direct.initialize(), wrapped(host, *installed, *flags, command=command).initialize()

    return start


def assert_alike(direct, inside, requests):
    assert inside.greeting == direct.greeting
    for method, params in requests:
        theirs, ours = direct.ask(method, **params), inside.ask(method, **params)
        assert json.dumps(ours.get("result")) == json.dumps(theirs.get("result")), (method, params)
        assert ours.get("error") == theirs.get("error")


def call(tool, **arguments):
    return "tools/call", {"name": tool, "arguments": arguments}


def test_everything_answers_as_it_does_directly(both):
    direct, inside = both("everything")
    lists = ["tools", "prompts", "resources", "resources/templates"]
    calls = [call("echo", message="größe\n"), call("get-sum", a=0.1, b=2), call("get-sum", a="x")]
    calls += [call("get-tiny-image"), call("get-resource-links", count=2), call("absent")]
    others = [("prompts/get", {"name": "simple-prompt"}), ("absent/method", {})]
    with direct, inside:
        assert_alike(direct, inside, [(f"{each}/list", {}) for each in lists] + calls + others)


def test_everything_offers_a_capable_client_more_and_runs_its_task(host, installed):
    command = ["node", script_of("everything")]
    with wrapped(host, *installed, command=command) as plain:
        plain.result("initialize", **handshake() | {"protocolVersion": "2025-03-26"})
        tools, prompts = plain.tools(), plain.result("prompts/list")
    with wrapped(host, *installed, command=command).initialize(sampling={}) as capable:
        assert capable.tools().keys() == {*tools, "trigger-sampling-request"}
        assert capable.result("prompts/list") == prompts
        research = {"name": "simulate-research-query", "arguments": {"topic": "mayflies"}}
        task = capable.result("tools/call", **research, task={})["task"]
        report = capable.result("tasks/result", taskId=task["taskId"])
        assert "mayflies" in report["content"][0]["text"]


def test_filesystem_edits_the_shared_folder_and_nothing_else(both, tmp_path):
    shared, outside = tmp_path / "shared", tmp_path / "outside.txt"
    shared.mkdir()
    (shared / "a.txt").write_text("one\n")
    outside.write_text("kept")
    # The server itself is told that it may change both.
    direct, inside = both("filesystem", "--share", f"{shared}:rw", arguments=[tmp_path])
    path = str(shared / "a.txt")
    with direct, inside:
        reads = [call("read_text_file", path=path), call("list_directory", path=str(shared))]
        assert_alike(direct, inside, [("tools/list", {}), *reads])
        inside.call("edit_file", path=path, edits=[{"oldText": "one", "newText": "two"}])
        inside.call("write_file", path=str(outside), content="lost")
        inside.call("move_file", source=path, destination=str(shared / "b.txt"))
    assert {each.name: each.read_text() for each in shared.iterdir()} == {"b.txt": "two\n"}
    assert outside.read_text() == "kept"


def test_memory_lasts_as_long_as_its_isolation_says(host, node_modules, installed):
    def start(isolation, key=None):
        flags = ["--isolation", isolation]
        command = ["node", script_of("memory")]
        return wrapped(host, *installed, *flags, command=command, key=key).initialize()

    def known_after_learning(peer, name):
        peer.call(
            "create_entities", entities=[{"name": name, "entityType": "t", "observations": []}]
        )
        return [each["name"] for each in peer.call("read_graph")["structuredContent"]["entities"]]

    with (
        Stdio(["node", script_of("memory", node_modules)], host.env) as direct,
        start("session") as inside,
    ):
        assert_alike(direct.initialize(), inside, [("tools/list", {}), call("read_graph")])
        assert known_after_learning(inside, "a") == ["a"]
    with start("call") as peer:
        assert known_after_learning(peer, "b") == []
    with Tenant(host, "remembering") as other:
        for key, name, known in [
            (None, "c", ["c"]),
            (other.key, "d", ["d"]),
            (None, "e", ["c", "e"]),
        ]:
            with start("tenant", key) as peer:
                assert known_after_learning(peer, name) == known


def conformance_of(url, key, node_modules, folder):
    """The status of each check, by scenario."""
    suite = node_modules / "@modelcontextprotocol/conformance/dist/index.js"
    command = ["node", "--import", NODE / "for_the_suite.mjs", suite, "server", "--url", url]
    folder.mkdir()
    env = {"PATH": os.environ["PATH"], "KEY": key}
    subprocess.run([*command, "--suite", "all", "--output-dir", folder], env=env, check=False)
    return {
        (re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name), check["id"]): check[
            "status"
        ]
        for file in folder.rglob("checks.json")
        for check in json.loads(file.read_text())
        if check["status"] != "INFO"
    }


def test_the_conformance_suite_gets_the_same_results_wrapped_as_direct(
    host, node_modules, tmp_path
):
    with subprocess.Popen(
        ["node", NODE / "fixture.cjs", "--http"], stdout=subprocess.PIPE
    ) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/mcp"
            direct = conformance_of(url, "", node_modules, tmp_path / "direct")
        finally:
            server.terminate()
    with Tenant(host, "conforming") as tenant:
        url = f"{host.url}/mcp/per-session"
        # The suite's clients would not wait for the server's first start.
        Http(tenant.http, "/mcp/per-session").initialize()
        inside = conformance_of(url, tenant.key, node_modules, tmp_path / "wrapped")
    assert inside == direct
    assert len(inside) > 30
    assert {
        check for (_, check), status in inside.items() if status != "SUCCESS"
    } == EXPECTED_FAILURES.keys()
