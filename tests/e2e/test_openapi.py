"""The server keeps to its description, for good requests and for generated ones.

Set MAYFLY_TEST_EXAMPLES to look for longer.
"""

import os
import re
import shlex

import hypothesis
import pytest
import requests
import schemathesis
from hypothesis import strategies
from schemathesis import GenerationMode
from schemathesis.core import NOT_SET
from schemathesis.specs.openapi import checks

from tests.e2e.agents import DEADLINE_SECONDS, ROOT
from tests.e2e.images import empty_disk
from tests.e2e.routes import DESCRIPTION, IN_A_FLEET, MADE_UP, ROUTES, frames_of, image_frames
from tests.e2e.tenants import Tenant

EXAMPLES = int(os.environ.get("MAYFLY_TEST_EXAMPLES", "16"))
CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
# These save a VM or end one, and so get fewer examples.
COSTLY = {"createSnapshot", "fork", "forkTree", "pause", "hibernate"}
COSTLY |= {"deleteSandbox", "deleteSnapshot", "deleteSession", "createSession", "startBuild"}


@pytest.fixture(scope="module")
def schema():
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    return schemathesis.openapi.from_dict(DESCRIPTION, config=config)


def validate(schema, route, response, ids):
    case = schema[route.path][route.method].Case(path_parameters=route.parameters(ids))
    response.request.read()
    case.validate_response(response, checks=CHECKS)


def test_the_description_is_valid_and_served_and_has_the_servers_routes(agent, schema):
    schema.validate()
    assert agent.http.get("/openapi.json", headers={"Authorization": ""}).json() == DESCRIPTION

    def without_names(routes):
        return sorted((method, re.sub(r"{\w*}", "{}", path)) for method, path in routes)

    table = re.findall(r'"([A-Z]+)",\s*"(/[^"]*)"', (ROOT / "api/http/routes.cc").read_text())
    # OpenAPI has no word for every method.
    table = [("GET" if method == "ANY" else method, path) for method, path in table]
    described = [(route.method, route.path) for route in ROUTES.values()]
    assert without_names(table) == without_names(described)


def test_every_routes_reply_is_as_described(agent, schema, tmp_path):
    # The proxy route's reply is whatever a server in the guest makes it.
    ids, left = {}, {name: route for name, route in ROUTES.items() if name != "proxy"}
    for name in IN_A_FLEET:
        assert left.pop(name).send(agent.http, ids).status_code == 409

    def call(name, http=None, **changes):
        route = ROUTES[name]
        http = http or (agent.http if route.scope == "operator" else tenant.http)
        response = route.send(http, ids, **changes)
        assert response.status_code < 300, f"{name}: {response.text}"
        validate(schema, route, response, ids)
        left.pop(name, None)
        return response

    with Tenant(agent, "described") as tenant:
        # Only the reply for a template that stands in has a note.
        ids["sandbox"] = call("createSandbox", json={"template": "ubuntu-24.04"}).json()["id"]
        ids["key"] = call("createKey").json()["id"]
        ids["session"] = call("createSession").json()["id"]
        call("runCell", json={"code": "1 / 0"})
        call("writeFile")
        ids["snapshot"] = call("createSnapshot").json()["id"]
        call("createSandbox", json={"from_snapshot": ids["snapshot"], "writable": ["/tmp"]})
        token = {"name": "TOKEN", "value": "hidden", "hosts": ["example.org"]}
        call("createSandbox", json={"template": "base", "secrets": [token]})
        call("exec", json={"cmd": "getent hosts denied.example.org"})
        call("fork")
        disk = image_frames({"disk_mb": 8, "memory_mb": 256}, empty_disk(tmp_path, "8M"))
        empty = call("startBuildFromImage", content=disk).json()["id"]
        call("createTemplate", json={"name": "empty", "sandbox_id": empty})
        ids["template"] = "empty"
        ids["sandbox"] = call("forkTree", json={"count": 2}).json()["children"][0]["id"]
        deletions = ["deleteFile", "deleteSession", "deleteSnapshot", "revokeKey", "closePort"]
        deletions += ["deleteTemplate", "deleteSandbox"]
        for name in [name for name in left if name not in deletions] + deletions:
            call(name)
    assert not left


class Things:
    """A real id of each kind. What a generated request ends is made again."""

    def __init__(self, user, admin):
        self.user, self.admin = user, admin
        self.ids = dict(MADE_UP)

    def renew(self, route):
        ids, http = self.ids, self.user.http
        if not ROUTES["setLifecycle"].send(http, ids, json={"persistent": True}).is_success:
            ids["sandbox"] = self.user.create(metadata={"fork_tree_id": "for promote"})
        sandbox = f"/v1/sandboxes/{ids['sandbox']}"
        if not ROUTES["getSnapshot"].send(http, ids).is_success:
            ids["snapshot"] = self.user.post(f"{sandbox}/snapshots")["id"]
        if "{session}" in route.path and not ROUTES["runCell"].send(http, ids).is_success:
            ids["session"] = self.user.post(f"{sandbox}/repl/sessions")["id"]
        if "/fs" in route.path:
            ROUTES["writeFile"].send(http, ids)
        if route.name == "revokeKey":
            ids["key"] = self.admin.post("/v1/keys")["id"]
        return ids

    def tidy(self, route, response):
        if route.name == "createSession" and response.status_code == 201:
            made = self.ids | {"session": response.json()["id"]}
            assert ROUTES["deleteSession"].send(self.user.http, made).status_code == 204
        elif route.name == "createKey" and response.status_code == 201:
            self.admin.delete(f"/v1/keys/{response.json()['id']}")
        elif response.status_code == 201:
            self.user.clear(keep=self.ids.values())


@pytest.fixture(scope="module")
def things(agent):
    # Without the admin scope, a generated memory_mb cannot have a template baked.
    with (
        Tenant(agent, "generated", ["run", "sandboxes", "egress"]) as user,
        Tenant(agent, "generated") as admin,
    ):
        yield Things(user, admin)


def tame_body(body, route, ids):
    """Keeps what is wrong with the body, but not what would be slow or do harm."""
    if not isinstance(body, dict):
        return body
    harmless = {
        "cmd": lambda text: f": {shlex.quote(text)}",
        "code": lambda text: f"#{text!a}",
        "template": lambda name: "base" if "code-interpreter" in name.lower() else name,
        "from": lambda name: "base" if "code-interpreter" in name.lower() else name,
        "boot_mode": lambda mode: "snapshot" if mode == "cold" else mode,
        "from_snapshot": lambda name: ids["snapshot"] if name.startswith("snap-") else name,
    }
    for name, change in harmless.items():
        if isinstance(body.get(name), str):
            body[name] = change(body[name])
    for name, tame, most in [("count", 2, 64), ("timeout_seconds", 30, 3600)]:
        if isinstance(body.get(name), int | float) and tame < body[name] <= most:
            body[name] = tame
    if route.name in ("run", "runStream", "createSandbox") and not body.get("template"):
        body["template"] = "base"
    return body


def tame_query(query, real_path):
    if isinstance(query.get("path"), str) and query["path"]:
        query["path"] = real_path or "kept/" + re.sub(r"\.+", ".", query["path"])
    elif "path" in query:
        query["path"] = ""
    if any(word in str(query.get("follow")).lower() for word in ("1", "true")):
        query["follow"] = "0"


def generated_routes():
    """Those that take any input, less the WebSocket, the disk image and a fleet's."""
    for route in ROUTES.values():
        operation = DESCRIPTION["paths"][route.path][route.method.lower()]
        takes_input = "{" in route.path or {"parameters", "requestBody"} & operation.keys()
        if takes_input and route.name not in ("execTerminal", "startBuildFromImage", *IN_A_FLEET):
            yield route


@pytest.mark.parametrize("route", list(generated_routes()), ids=lambda route: route.name)
def test_generated_requests_get_no_5xx_and_no_reply_outside_the_description(
    agent, schema, things, route
):
    # The frames of the streamed call carry the same JSON.
    source = ROUTES["run"] if route.name == "runStream" else route
    operation = schema[source.path][source.method]
    tenant = things.admin if route.scope == "admin" else things.user
    modes = [GenerationMode.POSITIVE]
    if route.name not in ("getTemplate", "deleteTemplate", "listTemplates"):
        modes.append(GenerationMode.NEGATIVE)

    def send(case, ids):
        if route.name == "runStream":
            code = case.body.pop("code", "") if isinstance(case.body, dict) else ""
            body = b"" if case.body is NOT_SET else case.body
            content = body if isinstance(body, bytes) else frames_of(body, f"#{code!a}")
            response = route.send(tenant.http, ids, content=content)
            validate(schema, route, response, ids)
            return response
        headers = {"Authorization": f"Bearer {tenant.key}"}
        response = case.call(agent.url, session, headers, timeout=DEADLINE_SECONDS)
        case.validate_response(response, checks=CHECKS)
        return response

    @hypothesis.seed(1)
    @hypothesis.settings(
        max_examples=max(EXAMPLES // 4, 2) if route.name in COSTLY else EXAMPLES,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        case=strategies.one_of(*map(operation.as_strategy, modes)),
        is_real=strategies.sampled_from([True, True, True, False]),
        real_path=strategies.sampled_from(["kept/file", "kept", None, None]),
    )
    def check(case, is_real, real_path):
        ids = things.renew(route) if is_real else MADE_UP
        if is_real:
            case.path_parameters = route.parameters(ids)
        if route.name == "createSandbox" and case.body is NOT_SET:
            case.body, case.media_type = {}, "application/json"
        case.body = tame_body(case.body, route, ids)
        tame_query(case.query, real_path)
        response = send(case, ids)
        assert response.status_code < 500, f"{case.as_curl_command()}\n{response.text}"
        things.tidy(route, response)

    with requests.Session() as session:
        session.trust_env = False
        check()
