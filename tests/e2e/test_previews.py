"""Previews and the proxy route, to a server that listens on its guest's own loopback."""

import random
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from mayfly import Client, Sandbox
from tests.e2e.agents import DEADLINE_SECONDS, Agent, Box, accepted, wait_for
from tests.e2e.tenants import Tenant

SERVER = Path(__file__).with_name("preview_server.py").read_bytes()


def start_server(box):
    box.call("PUT", "/fs", params={"path": "server.py"}, content=SERVER)
    box.out("setsid python3 server.py > server.log 2>&1 &")
    wait_for(lambda: box.request("GET", "/proxy/8000").is_success, "the guest's server")


def open_port(box, port=8000):
    return box.call("POST", "/ports", json={"port": port})["url"]


def refusal(response):
    return response.status_code, response.json()["code"]


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) != 0


@pytest.fixture(scope="module")
def site(agent):
    with agent.create() as box:
        start_server(box)
        yield box


@pytest.fixture
def stranger():
    with httpx.Client(timeout=DEADLINE_SECONDS, trust_env=False) as client:
        yield client


def test_events_reach_a_client_as_they_happen_until_it_hangs_up(agent, site, stranger):
    with Client(agent.url, agent.key) as client:
        url = Sandbox.get(site.id, client=client).preview_url(port=8000)
    with stranger.stream("GET", f"{url}/events") as events:
        lines = filter(None, events.iter_lines())
        # Each event is caused only once the last has arrived.
        for word in ("one", "two", "three"):
            accepted(stranger.post(f"{url}/announce", content=word))
            assert next(lines) == f"data: {word}"
        assert site.call("GET", "/lifecycle")["idle_seconds"] == 0
    wait_for(lambda: stranger.get(f"{url}/state").json()["listeners"] == 0, "the server to notice")


def test_a_websocket_works_on_a_preview_and_on_the_proxy_route(agent, site):
    key = {"Authorization": f"Bearer {agent.key}"}
    for url, headers in [(open_port(site), {}), (site.url("/proxy/8000"), key)]:
        address = url.replace("http", "ws", 1) + "/socket"
        options = {"proxy": None, "open_timeout": DEADLINE_SECONDS, "ping_timeout": None}
        with connect(address, additional_headers=headers, **options) as websocket:
            assert websocket.recv() == "hello"
            websocket.send("again")
            assert list(websocket) == ["AGAIN"]


def test_a_server_that_checks_origin_takes_the_previews_own_pages_and_no_others(site):
    url = open_port(site)
    address = url.replace("http", "ws", 1) + "/socket"
    options = {"proxy": None, "open_timeout": DEADLINE_SECONDS, "ping_timeout": None}
    with connect(address, origin=url, **options) as websocket:
        websocket.send("own")
        assert list(websocket) == ["hello", "OWN"]
    for foreign in ("http://example.org", "http://127.0.0.1:1", "http://localhost:8000"):
        with pytest.raises(InvalidStatus, match="403"), connect(address, origin=foreign, **options):
            pass


def test_a_browser_shares_no_cookies_between_a_preview_and_other_ports(site, stranger):
    url = open_port(site)
    browser = {"Sec-Fetch-Site": "none", "Cookie": "session=1"}
    page = browser | {"Sec-Fetch-Mode": "navigate"}
    moved = stranger.get(f"{url}/a?b", headers=page)
    own = httpx.URL(moved.headers["Location"])
    assert (moved.status_code, own.port, own.raw_path) == (307, httpx.URL(url).port, b"/a?b")
    assert own.host.endswith(".localhost")
    assert site.id not in own.host

    at_own_name = page | {"Host": own.netloc.decode()}
    for headers, has_cookies in [(at_own_name, True), (browser, False), ({"Cookie": "a=1"}, True)]:
        assert ("Cookie" in stranger.get(url, headers=headers).json()["headers"]) == has_cookies
        reply = stranger.get(f"{url}/hostile", headers=headers)
        assert ("Set-Cookie" in reply.headers) == has_cookies
    other = stranger.get(url, headers={"Host": "preview-0123456789abcdef.localhost"})
    assert refusal(other) == (403, "forbidden")


def test_a_large_body_and_a_pages_assets_arrive_whole(site, stranger):
    url = open_port(site)
    body = random.Random(1).randbytes(3 * 2**20)
    assert stranger.post(f"{url}/echo", content=body).content == body
    with ThreadPoolExecutor(6) as browser:
        assets = browser.map(lambda i: stranger.get(f"{url}/{i}.js").json()["line"], range(18))
        assert list(assets) == [f"GET /{i}.js HTTP/1.1" for i in range(18)]


def test_the_guest_is_told_where_a_request_came_from_but_never_a_key(agent, site, stranger):
    url = open_port(site)
    sent = {"Authorization": "Bearer the-apps-own", "X-Forwarded-Host": "forged"}
    seen = stranger.request("PURGE", f"{url}/A%2fb//?c=%20&", headers=sent).json()
    assert seen["line"] == "PURGE /A%2fb//?c=%20& HTTP/1.1"
    expected = {
        "Host": "localhost:8000",
        "Authorization": "Bearer the-apps-own",
        "X-Forwarded-Host": url.removeprefix("http://"),
        "X-Forwarded-Proto": "http",
    }
    assert expected.items() <= seen["headers"].items()

    with Tenant(agent, "visitor") as other:
        for http in (agent.http, other.http):
            assert "Authorization" not in http.get(url).json()["headers"]
        assert "Authorization" not in stranger.get(url, auth=("", other.key)).json()["headers"]

    # Three requests in one packet, of which the guest answers the first with two replies.
    fields = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {agent.key}\r\n"
    proxy = f"/v1/sandboxes/{site.id}/proxy/8000"
    with socket.create_connection(("127.0.0.1", agent.port)) as raw:
        requests = f"GET {proxy}/hostile {fields}\r\nGET {proxy}?Q {fields}\r\nGET /v1/me {fields}"
        raw.sendall(f"{requests}Connection: close\r\n\r\n".encode())
        _, hostile, proxied, own = raw.makefile(newline="").read().split("HTTP/1.1 ")
    assert hostile.endswith("\r\n\r\nhi")
    assert f"Location: {proxy}/v1/keys\r\n" in hostile
    assert "Content-Security-Policy: sandbox" in hostile
    assert "Cookie" not in hostile
    assert '"GET /?Q HTTP/1.1"' in proxied
    assert '"tenant":"default"' in own

    heard = stranger.get(f"{url}/state").text
    assert "the-apps-own" in heard
    assert agent.key not in heard
    assert other.key not in heard


def test_a_host_name_leads_to_a_port_only_while_it_is_open(agent, site, stranger):
    def by_name(port, path="/", sandbox=site.id, http=stranger):
        return http.get(agent.url + path, headers={"Host": f"{port}-{sandbox}.example.org"})

    url = open_port(site)
    assert open_port(site) == url
    assert by_name(8000, "/v1/me", http=agent.http).json()["line"] == "GET /v1/me HTTP/1.1"
    assert refusal(stranger.get(url, headers={"Host": "rebound.example.org"})) == (403, "forbidden")
    assert refusal(by_name(8001, "/healthz")) == (404, "not_found")
    assert by_name(8001).text == by_name(8000, sandbox="sb-" + "5" * 32).text
    silent = stranger.get(open_port(site, 8001))
    assert refusal(silent) == (404, "not_found")
    assert "nothing listens on port 8001" in silent.text
    site.call("DELETE", "/ports/8001")

    with Tenant(agent, "neighbour") as neighbour:
        for method, suffix in [
            ("DELETE", "/ports/8000"),
            ("GET", "/ports"),
            ("GET", "/proxy/8000"),
        ]:
            assert refusal(neighbour.http.request(method, site.url(suffix))) == (404, "not_found")
        assert neighbour.http.post(site.url("/ports"), json={"port": 22}).status_code == 404
    assert site.call("GET", "/ports") == [{"port": 8000, "url": url}]

    host = {"Host": f"8000-{site.id}.example.org"}
    with stranger.stream("GET", f"{agent.url}/events", headers=host) as events:
        site.call("DELETE", "/ports/8000")
        with pytest.raises(httpx.RemoteProtocolError):
            events.read()
    assert refusal(by_name(8000)) == (404, "not_found")
    assert refusal(site.request("DELETE", "/ports/8000")) == (404, "not_found")
    wait_for(lambda: is_closed(url), "the loopback port to close")
    records = accepted(agent.http.get("/v1/audit", params={"sandbox": site.id}))
    changes = [each["action"] for each in records if each.get("port") == 8001]
    assert changes == ["preview.open", "preview.close"]


def test_a_request_resumes_a_paused_sandbox_and_a_fork_has_ports_of_its_own(site, stranger):
    url = open_port(site)
    site.call("POST", "/pause")
    with site.fork() as child:
        assert child.call("GET", "/ports") == []
        with ThreadPoolExecutor(4) as pool:
            urls = set(pool.map(lambda port: open_port(child, port), [*range(7985, 8001)] * 2))
        assert len(urls - {url}) == 16
        assert refusal(child.request("POST", "/ports", json={"port": 1})) == (429, "over_limit")
        assert stranger.get(open_port(child)).is_success
    wait_for(lambda: all(map(is_closed, urls)), "the ports to go with their sandbox")

    assert site.call("GET")["status"] == "paused"
    assert stranger.get(url).is_success
    assert site.call("GET")["status"] == "running"


def test_previews_outlast_their_agent_and_follow_its_settings(tmp_path, stranger):
    with Agent(tmp_path / "state") as first:
        box = first.create()
        start_server(box)
        url = open_port(box)
    assert is_closed(url)

    with Agent(tmp_path / "state"):
        wait_for(lambda: not is_closed(url), "the loopback port to come back")
        assert stranger.get(url).is_success

    settings = ["--preview-domain", "example.org", "--preview-all-ports", "true"]
    with Agent(tmp_path / "state", *settings) as last, Box(last, box.info) as box:
        name = f"8000-{box.id}.example.org"
        assert box.call("GET", "/ports") == [{"port": 8000, "url": f"https://{name}"}]
        assert is_closed(url)
        box.call("DELETE", "/ports/8000")
        seen = stranger.get(last.url, headers={"Host": name}).json()
        assert seen["headers"]["X-Forwarded-Proto"] == "https"
