"""Tenants cannot see or touch each other, and each is held to its scopes and allowances."""

import httpx
import pytest

from tests.e2e.routes import CODE, MADE_UP, ROUTES, frames_of
from tests.e2e.tenants import ALL_SCOPES, Tenant


def refusal(response):
    return response.status_code, response.json()["code"]


def assert_over_limit(response):
    assert response.status_code == 429, response.text
    assert response.json()["code"] == "over_limit"
    assert int(response.headers["Retry-After"]) >= 1


@pytest.fixture(scope="module")
def first(agent):
    """Has a tree of two, whose first child has a file, a session with a variable and a snapshot."""
    with Tenant(agent, "first") as tenant:
        parent = f"/v1/sandboxes/{tenant.create(metadata={'owner': 'first'})}"
        child, _ = tenant.post(f"{parent}/fork-tree", count=2, ttl_seconds=3600)["children"]
        tenant.delete(parent)
        sandbox = f"/v1/sandboxes/{child['id']}"
        tenant.ids = {
            "sandbox": child["id"],
            "tree": child["metadata"]["fork_tree_id"],
            "snapshot": tenant.post(f"{sandbox}/snapshots")["id"],
            "session": tenant.post(f"{sandbox}/repl/sessions")["id"],
            "key": tenant.key_id,
        }
        assert ROUTES["writeFile"].send(tenant.http, tenant.ids, content=b"first's").is_success
        assert ROUTES["runCell"].send(tenant.http, tenant.ids, json={"code": "x = 1"}).is_success
        yield tenant


@pytest.fixture
def first_is_unchanged(first):
    def state():
        lists = ["listSandboxes", "listSnapshots", "listKeys", "getEgress"]
        look = {"code": "import os; x, os.listdir(), open('kept/file').read()"}
        cell = ROUTES["runCell"].send(first.http, first.ids, json=look).json()
        assert cell["results"] == [{"text/plain": """(1, ['kept'], "first's")"""}]
        return [ROUTES[name].send(first.http, first.ids).json() for name in lists]

    before = state()
    yield
    assert state() == before


@pytest.fixture
def second(agent):
    with Tenant(agent, "second") as tenant:
        yield tenant


@pytest.mark.usefixtures("first_is_unchanged")
def test_another_tenants_id_is_answered_just_as_one_that_never_was(first, second):
    def answers(send):
        theirs, made_up = send(first.ids), send(MADE_UP)
        message = theirs.text
        for kind, name in MADE_UP.items():
            message = message.replace(first.ids[kind], name)
        assert (theirs.status_code, message) == (404, made_up.text), theirs.request
        assert theirs.json()["code"] == "not_found"

    for route in ROUTES.values():
        if "{id}" in route.path:
            answers(lambda ids, route=route: route.send(second.http, ids))

    def restore(ids):
        return {"from_snapshot": ids["snapshot"]}

    http = second.http
    answers(lambda ids: http.post("/v1/sandboxes", json=restore(ids)))
    answers(lambda ids: http.post("/v1/run", json=restore(ids) | {"code": ""}))
    answers(lambda ids: http.post("/v1/run/stream", content=frames_of(restore(ids), "")))

    # Nor does a sandbox of its own lead anywhere, even one that claims to be of the first's tree.
    own = {"sandbox": second.create(metadata={"fork_tree_id": first.ids["tree"]})}
    answers(lambda ids: ROUTES["runCell"].send(http, ids | own))
    answers(lambda ids: ROUTES["deleteSession"].send(http, ids | own))
    claim = {"tree_id": first.ids["tree"], "cleanup_siblings": True}
    promoted = ROUTES["promote"].send(http, own, json=claim)
    assert promoted.is_client_error or promoted.json()["deleted"] == []


@pytest.mark.usefixtures("first_is_unchanged")
def test_no_list_shows_another_tenants_things(agent, first, second):
    reads = [
        route
        for route in ROUTES.values()
        if route.method == "GET" and "{" not in route.path and route.scope not in (None, "operator")
    ]
    assert {"listSandboxes", "listSnapshots", "listKeys", "readAudit"} <= {r.name for r in reads}
    for route in reads:
        response = route.send(second.http, {})
        assert response.status_code == 200, response.text
        # An audit record may name an id that its own tenant asked for.
        secrets = ['"first"', *([] if route.name == "readAudit" else first.ids.values())]
        assert not [secret for secret in secrets if secret in response.text], route.name

    for path, query in [
        ("/v1/sandboxes", {"metadata.owner": "first"}),
        ("/v1/snapshots", {"sandbox_id": first.ids["sandbox"]}),
        ("/v1/audit", {"sandbox": first.ids["sandbox"]}),
    ]:
        assert first.get(path, **query)
        assert second.get(path, **query) == []

    assert {record["tenant"] for record in second.get("/v1/audit")} <= {"second"}
    assert refusal(second.http.get("/v1/audit?tenant=first")) == (403, "forbidden")
    assert refusal(second.http.post("/v1/keys", json={"tenant": "first"})) == (403, "forbidden")
    records = agent.http.get("/v1/audit?tenant=first").json()
    assert {record["tenant"] for record in records} == {"first"}


@pytest.mark.usefixtures("first_is_unchanged")
def test_every_route_needs_a_key_with_the_scope_that_is_described(agent, first):
    guarded = [route for route in ROUTES.values() if route.scope is not None]
    with httpx.Client(base_url=agent.url, trust_env=False) as stranger:
        for route in guarded:
            assert refusal(route.send(stranger, first.ids)) == (401, "unauthorized"), route.name

    for missing in ("run", "sandboxes", "admin", "operator"):
        colleague = Tenant(agent, "first", [scope for scope in ALL_SCOPES if scope != missing])
        for route in guarded:
            if route.scope == missing:
                response = route.send(colleague.http, first.ids)
                assert refusal(response) == (403, "forbidden"), route.name
        colleague.revoke()

    # One scope is enough for its own routes: these get as far as the missing thing.
    for scope in ("sandboxes", "admin"):
        with Tenant(agent, "narrow", [scope]) as narrow:
            for route in guarded:
                if route.scope == scope and "{id}" in route.path:
                    assert route.send(narrow.http, MADE_UP).status_code == 404, route.name
                elif route.scope == "":
                    assert route.send(narrow.http, {}).status_code == 200, route.name
    with Tenant(agent, "narrow", ["run"]) as narrow:
        assert narrow.post("/v1/run", **CODE, code="echo hello")["stdout"] == "hello\n"
    with Tenant(agent, "narrow", ["sandboxes"]) as narrow:
        sized = narrow.http.post("/v1/sandboxes", json={"template": "base", "memory_mb": 384})
        assert refusal(sized) == (403, "forbidden")


def test_a_tenant_runs_no_more_sandboxes_than_it_is_allowed(agent, second):
    with Tenant(agent, "few") as few:
        ids = {"sandbox": few.create()}
        assert_over_limit(ROUTES["createSandbox"].send(few.http, ids))
        assert_over_limit(ROUTES["fork"].send(few.http, ids))
        assert ROUTES["pause"].send(few.http, ids).is_success
        other = few.create()
        for name in ("createSandbox", "resume", "exec"):
            assert_over_limit(ROUTES[name].send(few.http, ids))
        assert second.create()
        few.delete(f"/v1/sandboxes/{other}")
        assert ROUTES["resume"].send(few.http, ids).is_success


def test_a_tenants_running_vms_take_no_more_memory_than_it_is_allowed(agent, second):
    with Tenant(agent, "small") as small:
        room = 1024 // small.get("/v1/templates/base")["memory_mb"]
        ids = {"sandbox": [small.create() for _ in range(room)].pop()}
        for name in ("createSandbox", "fork", "run"):
            assert_over_limit(ROUTES[name].send(small.http, ids))
        assert second.create()

        assert ROUTES["pause"].send(small.http, ids).is_success
        last = small.create()
        for name in ("resume", "exec"):
            assert_over_limit(ROUTES[name].send(small.http, ids))
        small.delete(f"/v1/sandboxes/{last}")
        assert ROUTES["exec"].send(small.http, ids).json()["exit_code"] == 0


def test_a_tenant_stores_no_more_than_it_is_allowed(agent, second):
    with Tenant(agent, "tiny") as tiny:
        ids = {"sandbox": tiny.create()}
        assert ROUTES["writeFile"].send(tiny.http, ids, content=b"x" * 2**21).is_success
        # The allowance is checked before a save, so the first one overshoots it.
        ids["snapshot"] = ROUTES["createSnapshot"].send(tiny.http, ids).json()["id"]
        for name in ("createSnapshot", "pause", "fork"):
            assert_over_limit(ROUTES[name].send(tiny.http, ids))
        assert [each["id"] for each in tiny.get("/v1/snapshots")] == [ids["snapshot"]]
        assert ROUTES["getSandbox"].send(tiny.http, ids).json()["status"] == "running"
        assert ROUTES["statFile"].send(tiny.http, ids).json()["size"] == 2**21
        assert second.post(f"/v1/sandboxes/{second.create()}/snapshots")["size_bytes"] > 0


def test_a_tenants_keys_share_one_rate_of_requests(agent, second):
    with Tenant(agent, "slow", ["run"]) as one, Tenant(agent, "slow", ["run"]) as other:

        def refuses_both():
            replies = [one.http.get("/v1/me"), other.http.get("/v1/me")]
            assert second.get("/v1/me")["tenant"] == "second"
            return all(reply.status_code == 429 for reply in replies) and replies

        for response in next(filter(None, (refuses_both() for _ in range(200)))):
            assert_over_limit(response)
