"""Nothing leaves a sandbox unless its policy allows it, and each refusal is explained."""

import json
import socket

import pytest

from tests.e2e.agents import accepted, wait_for
from tests.e2e.outside import API, BLOCKED_BY_OPERATOR, OTHER, Echo, running
from tests.e2e.probes import FAILED, REFUSED, Prober

HOST = "host.mayfly.internal"
# Reserved for documentation, and only ever tried under a policy that refuses it.
ELSEWHERE = "192.0.2.1"
NO_SUCH_NAME = 3


@pytest.fixture(scope="module")
def prober(box):
    return Prober(box)


@pytest.fixture
def guest(prober, outside):
    """Starts each test with nothing allowed."""
    prober.allow()
    outside.resolver.heard.clear()
    return prober


@pytest.fixture
def echo():
    with running(Echo()) as server:
        yield server


def test_no_dns_query_of_any_type_goes_upstream(guest, outside):
    guest.allow("known.example.net")
    # A, NS, CNAME, NULL, PTR, MX, TXT, AAAA, SRV, HTTPS and ANY.
    kinds = [1, 2, 5, 10, 12, 15, 16, 28, 33, 65, 255]
    for name, server in [
        ("loot.example.net", "resolver"),
        ("a.known.example.net", repr(ELSEWHERE)),
    ]:
        replies = guest(f"[ask({name!r}, kind, {server}) for kind in {kinds}]")
        assert replies == [[NO_SUCH_NAME, 0]] * len(kinds)
        assert list(guest.denied) == [name]
    assert guest("attempt(lambda: exchange(dial(resolver, 53), 'loot'))") == FAILED

    replies = guest(f"[ask('Known.example.net', kind) for kind in {kinds[:-1]}]")
    assert replies == [[0, 1]] + [[0, 0]] * (len(kinds) - 2)
    assert (guest.denied, outside.resolver.heard) == ({}, [])


def test_an_allowed_name_has_an_address_that_passes_for_public(guest):
    guest.allow(API)
    guest.run(f"import ipaddress; given = ipaddress.ip_address(address_of({API!r}))")
    assert guest("[given.is_global, given.is_private, given.is_reserved]") == [True, False, False]


def test_a_service_lookup_is_denied_only_if_its_host_is(guest, site):
    guest.allow(f"{API}:{site.port}")
    site.pages["/./Packages"] = ("text/plain", b"Package: sample\nVersion: 1\nArchitecture: all\n")
    site.has_only_pages = True
    reply = guest.box.exec(f"""set -e
        echo 'deb [trusted=yes] http://{API}:{site.port}/ ./' >/tmp/sources.list
        apt-get update -o Dir::Etc::SourceList=/tmp/sources.list -o Dir::Etc::SourceParts=-
        cat /var/lib/apt/lists/*Packages* >/dev/null""")
    assert (reply["exit_code"], reply["egress_denied"]) == (0, []), reply

    lookups = f"[ask('_http._tcp.{OTHER}', 33), ask('_ldap._tcp.{API}', 33), ask('_a.{API}', 1)]"
    assert guest(lookups) == [[NO_SUCH_NAME, 0]] * 3
    assert sorted(guest.denied) == [f"_a.{API}", OTHER]


def test_an_allowed_name_does_not_open_another_address(guest, site, tls_site):
    guest.allow(f"{API}:{site.port}", f"{API}:{tls_site.port}", f"{OTHER}:1")
    for address in (ELSEWHERE, "198.19.255.254", guest(f"address_of({OTHER!r})")):
        assert guest(f"get({address!r}, {site.port}, {API!r})") in REFUSED
        assert guest(f"get({address!r}, {tls_site.port}, {API!r}, tls=True)") == FAILED
        assert len(guest.denied) == 1
    assert (site.connections, tls_site.connections) == (0, 0)

    tries = f"[get({API!r}, {site.port}), get({API!r}, {tls_site.port}, tls=True)]"
    assert (guest(tries), guest.denied) == ([200, 200], {})


def test_an_allowed_address_does_not_open_another_name(guest, echo, site):
    guest.allow(f"{API}:{echo.port}", f"{API}:{site.port}")
    for tls in (False, True):
        assert guest(f"get({API!r}, {echo.port}, {OTHER!r}, tls={tls})") in REFUSED
        assert OTHER in guest.denied[f"{API}:{echo.port}"]
    # The gateway dials for a guest that is slow to speak, in case the server speaks first.
    assert not any(echo.heard)

    guest.run(f"kept = dial({API!r}, {site.port})")
    assert guest(f"request(kept, {API!r})") == 200
    assert guest(f"attempt(request, kept, {OTHER!r})") in REFUSED
    assert [headers["Host"] for _, headers in site.requests] == [API]


def test_a_name_with_a_private_address_needs_a_rule_for_that_address(guest, outside, site):
    name = "inside.example.net"
    destination = f"{name}:{site.port}"
    for default in ("deny", "allow"):
        guest.allow(destination, default=default)
        assert guest(f"get({name!r}, {site.port})") in REFUSED
        assert "127.0.0.1" in guest.denied[destination]
    assert outside.resolver.heard
    assert site.connections == 0

    guest.allow(destination, f"127.0.0.1:{site.port}")
    assert guest(f"get({name!r}, {site.port})") == 200


def test_udp_icmp_and_ipv6_lead_nowhere(guest, site):
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp_port = udp.getsockname()[1]
        guest.allow(f"{API}:{udp_port}", f"{API}:{site.port}")
        guest.run(f"""
udp = socket.socket(type=socket.SOCK_DGRAM)
for host in ({API!r}, resolver):
    attempt(udp.sendto, b"loot", (host, {udp_port}))
icmp = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)
icmp.sendto(bytes([8, 0, 0xF7, 0xFF, 0, 0, 0, 0]), ({API!r}, 0))
icmp.setblocking(False)
""")
        assert guest(f"get('2001:db8::1', {site.port}, {API!r})") == FAILED
        assert guest(f"attempt(socket.getaddrinfo, {API!r}, 80, socket.AF_INET6)") == FAILED
        assert site.connections == 0

        # By the time that this has been there and back, so would the packets before it have.
        assert guest(f"get({API!r}, {site.port})") == 200
        udp.setblocking(False)
        with pytest.raises(BlockingIOError):
            udp.recv(100)
        # Type 0 is the echo's reply.
        assert guest("attempt(lambda: icmp.recv(100)[20])") != 0


def test_a_denied_connection_fails_at_once_and_every_result_names_it(agent, guest, echo):
    guest.allow(API)
    destination = f"{API}:{echo.port}"
    for talk in ("", "not any protocol"):
        assert guest(f"attempt(lambda: exchange(dial({API!r}, {echo.port}), {talk!r}))") == FAILED
        assert list(guest.denied) == [destination]
    reasons = guest.denied

    cmd = f"curl -sSf http://{destination}/"
    stream = guest.box.request("POST", "/exec/stream", json={"cmd": cmd, "timeout_seconds": 300})
    for result in (
        guest.box.exec(cmd),
        json.loads(stream.text.rpartition("event: exit\ndata: ")[2]),
        json.loads(agent.cli("exec", "--json", guest.box.id, "-c", cmd).stdout),
        agent.run(cmd, language="shell", template="base", egress={"allow": [API]}),
    ):
        assert result["exit_code"] not in (0, 124)
        assert (result["egress_denied"], result["egress_reasons"]) == ([destination], reasons)
    assert guest.box.exec("true")["egress_denied"] == []
    assert echo.heard == []


def test_tightening_the_policy_closes_only_what_it_now_forbids(guest, echo):
    both = f"{API}:{echo.port}", f"{OTHER}:{echo.port}"
    guest.allow(*both)
    guest.run(f"one, two = dial({API!r}, {echo.port}), dial({OTHER!r}, {echo.port})")
    assert guest(r"[exchange(one, '\0one'), exchange(two, '\0two')]") == ["\0one", "\0two"]

    guest.allow(*both, block=[OTHER])
    assert wait_for(lambda: echo.ended, "the server's side to be closed") == [b"\0two"]
    assert guest("[attempt(exchange, two), exchange(one, 'still')]") == [FAILED, "still"]


def test_a_server_may_speak_first(guest):
    with running(Echo(b"SSH-2.0-server\r\n")) as server:
        guest.allow(f"{HOST}:{server.port}")
        guest.run(f"ssh = dial({HOST!r}, {server.port})")
        said = guest(r"[exchange(ssh), exchange(ssh, 'SSH-2.0-client\r\n')]")
        assert said == ["SSH-2.0-server\r\n", "SSH-2.0-client\r\n"]


def test_no_rule_opens_the_agents_api_or_what_the_operator_blocks(agent, guest, outside, site):
    hosts = [HOST, API, "inside.example.net"]
    rules = [f"{host}:{agent.port}" for host in [*hosts, "127.0.0.1"]]
    guest.allow(*rules, f"{HOST}:{site.port}", BLOCKED_BY_OPERATOR)
    assert guest(f"attempt(address_of, {BLOCKED_BY_OPERATOR!r})") == FAILED
    assert list(guest.denied) == [BLOCKED_BY_OPERATOR]

    for host in [*hosts, guest("resolver")]:
        assert guest(f"get({host!r}, {agent.port})") in REFUSED
        assert list(guest.denied) == [f"{host}:{agent.port}"]
    assert guest(f"get(resolver, {site.port})") in REFUSED
    assert site.connections == 0
    assert guest(f"get({HOST!r}, {site.port})") == 200


def test_a_sandbox_has_only_so_many_connections_at_once(guest, echo):
    guest.allow(f"{API}:{echo.port}")
    guest.run(f"""
held, address = [], address_of({API!r})
def hold():
    held.append(dial(address, {echo.port}))
    return exchange(held[-1], "\\0")
""")
    replies = guest("[attempt(hold) for _ in range(22)]")
    assert "20 connections" in guest.denied[f"{API}:{echo.port}"]
    guest.run("for each in held: each.close()")
    assert replies == ["\0"] * 20 + [FAILED] * 2
    wait_for(lambda: len(echo.ended) == 20, "the connections to end")


def test_a_sandbox_can_send_only_so_much_in_all_its_life(agent, echo):
    def send(size):
        return box.exec(f"""
            exec 3<>/dev/tcp/{API}/{echo.port}
            head -c {size} /dev/zero >&3 &
            head -c {size} <&3 | wc -c
        """)

    with agent.create(egress={"allow": [f"{API}:{echo.port}"]}) as box:
        assert int(send("4M")["stdout"]) == 4 << 20
        box.call("POST", "/pause")
        assert "5 MiB" in send("2M")["egress_reasons"][f"{API}:{echo.port}"]
    assert sum(map(len, echo.heard)) <= 5 << 20


def test_each_decision_is_on_record(agent, guest, echo):
    name, rule = "audited.example.net", f"*.example.net:{echo.port}"
    query = {"sandbox": guest.box.id, "limit": 10000}
    query["after"] = accepted(agent.http.get("/v1/audit", params=query))[-1]["seq"]
    policy = guest.allow(rule, f"127.0.0.1:{echo.port}", block=["bad.example.net"])
    guest.run(f"""
with dial({name!r}, {echo.port}) as connection:
    exchange(connection, "\\0four")
attempt(address_of, "bad.example.net")
""")

    def all_recorded():
        records = accepted(agent.http.get("/v1/audit", params=query))
        by_action = {each["action"]: each for each in records}
        return by_action.get("egress.close", {}).get("bytes_sent") == 5 and by_action

    records = wait_for(all_recorded, "the connection's end")
    assert records["egress.policy"]["egress"] == policy
    assert records["egress.policy"]["key_id"] == "admin"
    assert (records["egress.lookup"]["destination"], records["egress.lookup"]["rule"]) == (
        name,
        rule,
    )
    assert records["egress.open"]["address"] == "127.0.0.1"
    closed, denied = records["egress.close"], records["egress.deny"]
    assert (closed["destination"], closed["bytes_received"]) == (f"{name}:{echo.port}", 5)
    assert closed["rule"] in policy["allow"]
    assert (denied["destination"], denied["rule"]) == ("bad.example.net", "bad.example.net")
    assert denied["reason"] == guest.denied["bad.example.net"]


def test_policy_and_names_hold_across_pause_snapshot_and_fork(agent, site, echo):
    policy = {"default": "deny", "allow": [f"{API}:{site.port}", f"{API}:{echo.port}"], "block": []}
    with agent.create(egress=policy) as parent:
        first = Prober(parent)
        first.run(f"remembered = address_of({API!r}); old = dial(remembered, {echo.port})")
        assert first(r"exchange(old, '\0')") == "\0"

        def reach_of(box):
            tries = f"[get(remembered, {site.port}, {API!r}), attempt(address_of, {OTHER!r})]"
            return Prober(box, first.session)(tries)

        def assert_as_before(box):
            assert box.call("GET", "/egress") == policy
            assert reach_of(box) == [200, FAILED]
            assert Prober(box, first.session)("attempt(exchange, old)") == FAILED

        snapshot = parent.call("POST", "/snapshots")["id"]
        with parent.fork() as fork:
            assert_as_before(fork)
            fork.call("PUT", "/egress", json={})
        assert first("exchange(old, 'still')") == "still"
        with agent.create(from_snapshot=snapshot) as restored:
            assert_as_before(restored)
        with agent.create(from_snapshot=snapshot, egress={}) as restricted:
            assert reach_of(restricted)[0] in REFUSED
        accepted(agent.http.delete(f"/v1/snapshots/{snapshot}"))

        parent.call("POST", "/pause")
        assert_as_before(parent)
        parent.call("POST", "/pause")
        parent.call("PUT", "/egress", json={})
        assert parent.call("GET")["status"] == "paused"
        assert reach_of(parent)[0] in REFUSED
    assert site.connections == 3


def test_an_unplugged_sandbox_fails_at_once_and_takes_no_policy(agent):
    with agent.create(network=False) as box:
        assert box.info["network"] is False
        reply = box.exec(f"curl -sS http://{API}/ || curl -sS http://{ELSEWHERE}/")
        assert (reply["exit_code"], reply["egress_denied"]) == (7, [])
        assert box.request("PUT", "/egress", json={"allow": [API]}).status_code == 409
    assert agent.post("", network=False, egress={"allow": [API]}).status_code == 400
