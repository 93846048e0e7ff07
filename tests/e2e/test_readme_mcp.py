"""The README's block for an MCP client works as it stands, with npm's registry on loopback."""

import base64
import contextlib
import hashlib
import io
import json
import re
import tarfile

from tests.e2e.agents import ROOT, Agent
from tests.e2e.mcp.wire import NODE, Stdio
from tests.e2e.outside import INDEX
from tests.support.cache import node_modules_of

MEMORY = "@modelcontextprotocol/server-memory"
SDK = "@modelcontextprotocol/sdk"
# Its other dependencies are some 80 packages for HTTP, which an emulated npm needs minutes for.
SDK_NEEDS_FOR_STDIO = {"ajv", "ajv-formats", "zod", "zod-to-json-schema"}
NEVER_LOADED = re.compile(r"\.(map|[cm]?ts|md)$|/node_modules/|/sdk/dist/cjs/|/zod/.*\.cjs$")


def tarball_of(folder, is_whole):
    tarball = io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder)
            if path.is_file() and (is_whole or not NEVER_LOADED.search(f"/{folder.name}/{name}")):
                archive.add(path, f"package/{name}")
    return tarball.getvalue()


def registry_pages(url):
    """The real server, whole, and of its dependencies what it loads."""
    modules, pages, listings = node_modules_of(NODE), {}, {}
    left, seen = [modules / MEMORY], set()
    while left:
        if (folder := left.pop()) in seen:
            continue
        seen.add(folder)
        manifest = json.loads((folder / "package.json").read_text())
        name, version = manifest["name"], manifest["version"]
        needs = manifest.setdefault("dependencies", {})
        for each in list(needs):
            if name == SDK and each not in SDK_NEEDS_FOR_STDIO:
                del needs[each]
            else:
                nested = folder / "node_modules" / each
                left.append(nested if nested.exists() else modules / each)
        tarball, path = tarball_of(folder, name == MEMORY), f"/{name}/-/{version}.tgz"
        digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        manifest["dist"] = {"tarball": url + path, "integrity": f"sha512-{digest}"}
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {}}
        listings.setdefault(name, listing)["versions"][version] = manifest
        pages[path] = ("application/octet-stream", tarball)
    for name, listing in listings.items():
        pages["/" + name.replace("/", "%2f")] = ("application/json", json.dumps(listing).encode())
    return pages


def client_of(name, env):
    (block,) = re.findall(
        r'```json\n(\{"mcpServers".*?)```', (ROOT / "README.md").read_text(), re.S
    )
    servers = json.loads(block)["mcpServers"]
    assert servers.keys() == {"mayfly", "memory"}
    command = servers[name]["command"].replace("/path/to/mayfly", str(ROOT))
    return Stdio([command, *servers[name]["args"]], env).initialize()


def test_both_entries_work_and_the_memory_outlasts_its_client_and_the_agent(
    start_agent, outside, site
):
    registry = f"http://{INDEX}:{site.port}"
    site.pages = registry_pages(registry)
    entities = [{"name": "Ada", "entityType": "person", "observations": ["likes engines"]}]

    def remembered(client):
        return client.call("read_graph")["structuredContent"]["entities"]

    with contextlib.ExitStack() as clients, contextlib.ExitStack() as agents:
        agent = start_agent("", agents)
        env = agent.env | {"MAYFLY_NPM_REGISTRY": registry}
        with client_of("mayfly", env) as tools:
            assert "42" in tools.call("run_code", code="print(6 * 7)")["content"][0]["text"]

        with client_of("memory", env) as first:
            stored = first.call("create_entities", entities=entities)
            assert not stored.get("isError"), stored
        site.requests.clear()
        second = clients.enter_context(client_of("memory", env))
        assert remembered(second) == entities

        agents.close()
        agents.enter_context(Agent(agent.state, *outside.flags()))
        assert remembered(second) == entities
        assert site.requests == []
        clients.close()
