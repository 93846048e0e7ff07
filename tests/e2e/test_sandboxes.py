"""A sandbox's life: creation, time limits, pauses, crashes and deletion."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.agents import accepted, wait_for

COUNTER = "while :; do echo $((++n)) >count.new; mv count.new count; sleep 0.2; done"


def refusal(response):
    return response.status_code, response.json()["code"]


def start_counting(box):
    box.out(f"({COUNTER}) >/dev/null 2>&1 & until [ -e count ]; do sleep 0.1; done")


def assert_counting(box):
    before = int(box.out("cat count"))
    wait_for(lambda: int(box.out("cat count")) > before, "the process to go on")


def until_gone(box):
    wait_for(lambda: box.request("GET").status_code == 404, "the sandbox to end")


def test_a_sandbox_is_described_listed_and_deleted_without_a_trace(agent):
    before = agent.idle_usage()
    with agent.create(metadata={"user": "17", "a b": "&"}, env={"GREETING": "hi"}) as box:
        assert box.call("GET") == box.info
        expected = {"status": "running", "template": "base", "cpu": 1, "memory_mb": 1024}
        assert expected.items() <= box.info.items()
        assert box.out("echo $GREETING; hostname") == f"hi\n{box.id}\n"

        def listed(**filters):
            return [
                each["id"] for each in accepted(agent.http.get("/v1/sandboxes", params=filters))
            ]

        assert listed(**{"metadata.user": "17", "metadata.a b": "&"}) == [box.id]
        assert box.id in listed(status="running")
        assert listed(**{"metadata.user": "18"}) == []
        assert box.id not in listed(status="paused")
    assert refusal(box.request("GET")) == (404, "not_found")
    assert agent.idle_usage()["layers"] == before["layers"]


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ({"ttl_seconds": 0}, 400, "ttl_seconds"),
        ({"persistent": "yes"}, 400, "persistent"),
        ({"metadata": {"a": 1}}, 400, "metadata.a"),
        ({"writable": ["relative"]}, 400, "writable[0]"),
        ({"memory_mb": 300}, 400, "memory_mb"),
        ({"volumes": []}, 400, "volumes"),
        ({"template": "absent"}, 404, "absent"),
        ({"template": "base", "from_snapshot": "snap-0"}, 404, "snap-0"),
    ],
)
def test_a_bad_create_is_refused_by_name(agent, body, status, named):
    response = agent.http.post("/v1/sandboxes", json=body)
    assert (response.status_code, named in response.json()["error"]) == (status, True)


def test_only_use_keeps_a_sandbox_past_its_ttl(agent):
    with agent.create() as idle, agent.create(ttl_seconds=1, persistent=True) as lasting:
        with ThreadPoolExecutor(1) as pool:
            command = pool.submit(idle.out, "touch begun; sleep 4; echo done")
            wait_for(lambda: idle.request("GET", "/fs?path=begun").is_success, "the command")
            assert idle.call("PATCH", "/lifecycle", json={"ttl_seconds": 1})["ttl_seconds"] == 1
            assert command.result() == "done\n"
        # This reads its status all the while.
        until_gone(idle)
        assert lasting.call("GET", "/lifecycle")["idle_seconds"] >= 1
        too_short = {"persistent": False, "max_lifetime_seconds": 1}
        assert refusal(lasting.request("PATCH", "/lifecycle", json=too_short)) == (409, "conflict")
        lasting.call("POST", "/pause")
        lasting.call("PATCH", "/lifecycle", json={"persistent": False})
        until_gone(lasting)


def test_a_sandbox_ends_at_its_lifetime_even_in_use(agent):
    with agent.create(max_lifetime_seconds=5) as box:
        response = box.request("POST", "/exec", json={"cmd": "sleep 600", "timeout_seconds": 600})
        assert response.status_code in (404, 409)
        until_gone(box)


def test_files_and_processes_last_through_pauses_which_leave_no_process(agent):
    with agent.create() as box:
        start_counting(box)
        running = agent.idle_usage()["vms"]
        for number in range(2):
            box.out(f"echo {number} >file{number}; echo {number} >/dev/shm/file{number}")
            assert box.call("POST", "/pause")["status"] == "paused"
            assert agent.usage()["vms"] == running - 1
            assert box.call("GET")["status"] == "paused"
            if number == 0:
                assert box.call("POST", "/resume")["status"] == "running"
        # Any use resumes it.
        assert box.out("cat file0 file1 /dev/shm/file0 /dev/shm/file1") == "0\n1\n0\n1\n"
        assert box.call("GET")["status"] == "running"
        assert_counting(box)


def test_a_pause_ends_an_open_request_but_not_its_command(agent):
    with agent.create() as box, ThreadPoolExecutor(1) as pool:
        body = {"cmd": "touch begun; until [ -e go ]; do echo; sleep 0.1; done; touch ended"}
        request = pool.submit(box.request, "POST", "/exec", json=body | {"timeout_seconds": 600})
        wait_for(lambda: box.request("GET", "/fs?path=begun").is_success, "the command")
        box.call("POST", "/pause")
        assert refusal(request.result()) == (409, "conflict")
        assert "paused" in request.result().json()["error"]
        box.out("touch go; until [ -e ended ]; do sleep 0.1; done")


def test_changes_that_race_each_succeed_or_name_the_state(agent):
    before = agent.idle_usage()
    with ThreadPoolExecutor(6) as pool:
        with agent.create() as box:
            pauses = list(pool.map(lambda _: box.request("POST", "/pause"), range(2)))
            assert [each.status_code for each in pauses] == [200, 200]
            routes = ["/resume", "/fork", "/pause", "/snapshots", "/fork"]
            racing = [pool.submit(box.request, "POST", route) for route in routes]
            racing[0].result()
        replies = [each.result() for each in racing]
    for reply in replies:
        assert reply.is_success or "deleted" in reply.text or "no sandbox" in reply.text, reply.text
        for child in reply.json().get("children", []):
            accepted(agent.http.delete(f"/v1/sandboxes/{child['id']}"))
        if "sandbox_id" in reply.json():
            accepted(agent.http.delete(f"/v1/snapshots/{reply.json()['id']}"))
    after = agent.idle_usage()
    assert (after["vms"], after["layers"]) == (before["vms"], before["layers"])


@pytest.mark.parametrize(
    ("cmd", "cause"), [("reboot -f", "rebooted"), ("echo c >/proc/sysrq-trigger", "panicked")]
)
def test_a_crashed_guest_leaves_a_failed_sandbox_with_its_log(agent, cmd, cause):
    before = agent.idle_usage()
    with agent.create() as box, agent.http.stream("GET", box.url("/logs?follow=1")) as log:
        response = box.request(
            "POST", "/exec", json={"cmd": f"echo '<0>last words' >/dev/kmsg; {cmd}"}
        )
        assert refusal(response) == (409, "guest_failed")
        assert cause in response.json()["error"]
        lines = [json.loads(line[5:])["line"] for line in log.iter_lines() if line[:5] == "data:"]
        assert any(line.endswith("last words") for line in lines)

        info = box.call("GET")
        assert (info["status"], cause in info["error"]) == ("failed", True)
        assert "last words\n" in box.request("GET", "/logs").text
        for route in ("/pause", "/resume", "/snapshots", "/fork"):
            assert "has failed" in box.request("POST", route).json()["error"]
        assert agent.idle_usage()["vms"] == before["vms"]
        wait_for(lambda: agent.usage()["layers"] == before["layers"], "its files to go")


def test_clients_that_stall_hold_up_nobody_else(agent, box):
    def send(method, suffix, length, body=""):
        client = socket.create_connection(("127.0.0.1", agent.port))
        head = f"{method} /v1/sandboxes/{box.id}{suffix} HTTP/1.1\r\nContent-Length: {length}\r\n"
        client.sendall(f"{head}Authorization: Bearer {agent.key}\r\n\r\n{body}".encode())
        return client

    flood = json.dumps({"cmd": "touch flooding; yes", "timeout_seconds": 600})
    stalled = [send("POST", "/exec", 16 << 20, "{") for _ in range(20)]
    stalled += [
        send("PUT", "/fs?path=half", 1000, "a"),
        send("POST", "/exec/stream", len(flood), flood),
    ]
    wait_for(lambda: box.request("GET", "/fs?path=flooding").is_success, "the flood")
    assert box.out("echo served") == "served\n"
    box.call("POST", "/pause")
    assert abs(int(box.out("date +%s")) - time.time()) < 60
    for client in stalled:
        client.close()


def test_a_burst_of_requests_around_a_save_is_served(box):
    with ThreadPoolExecutor(100) as pool:
        stats = [pool.submit(box.call, "GET", "/fs/stat?path=/") for _ in range(150)]
        box.call("POST", "/pause")
    # A pause ends those that are open.
    assert all(not each.exception() or "was paused" in str(each.exception()) for each in stats)
    assert box.out("echo served") == "served\n"


def test_metrics_count_sandboxes_and_requests(agent, box):
    def sample(name, **labels):
        families = text_string_to_metric_families(agent.http.get("/metrics").text)
        samples = [each for family in families for each in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    route = {"route": "/v1/sandboxes/{id}/exec"}
    before = sample("mayfly_http_requests_total", status="200", **route)
    box.out("true")
    assert sample("mayfly_http_requests_total", status="200", **route) == before + 1
    assert sample("mayfly_http_request_duration_seconds_bucket", le="+Inf", **route) > before
    assert sample("mayfly_sandboxes", status="running") == agent.usage()["sandboxes"] > 0
    assert agent.idle_usage()["spare_networks"] == sample("mayfly_spare_networks") > 0
