"""Two agents, with a real etcd and a real S3 server. The last test kills one of them."""

import base64
import contextlib
import hmac
import json
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from tests.e2e.agents import Agent, Box, accepted, clean_environment, mayfly, wait_for
from tests.e2e.fleet.servers import KEYS, Link, etcd, make_certificate, s3
from tests.e2e.images import busybox, empty_disk, layer, write_layout
from tests.e2e.outside import running
from tests.e2e.routes import image_frames

SECRETS = KEYS | {"MAYFLY_FLEET_KEY": "a secret of the tests' fleet, and no other"}
# Whatever machine this is, no agent looks at its user's AWS settings or its metadata service.
SECRETS |= {name: "" for name in os.environ if name.startswith("AWS_") and name not in KEYS}
SECRETS |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
SECRETS |= {"AWS_EC2_METADATA_DISABLED": "true"}
CONFIG = """
memory-mib = 2048
preview-domain = "preview.test"
host-lease-seconds = 15
[tenants]
few.sandboxes = 1
"""
# It counts in its memory, and says so when it is asked.
COUNTER = "mkfifo ask; (n=0; while read _ <ask; do n=$((n + 1)); echo $n >answer; done) >&- 2>&- &"
COUNT = "mkfifo answer 2>&-; echo >ask; cat answer"
CALL = {"template": "tiny", "language": "shell"}


def has_joined(host):
    return "in the fleet as" in host.log.read_text() and host.http.get("/v1/hosts").is_success


def names_seen_by(host):
    listing = host.http.get("/v1/hosts")
    return [each["name"] for each in listing.json()] if listing.is_success else None


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Host one had a template, a key and a sandbox before it joined. It serves TLS, and host two
    uses TLS with etcd, and has its credentials for S3 in a file."""
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "config.toml").write_text(CONFIG)
    pem = make_certificate(folder)
    profile = "".join(f"{name.lower()} = {value}\n" for name, value in KEYS.items())
    (folder / "credentials").write_text(f"[default]\n{profile}")
    in_file = dict.fromkeys(KEYS, "") | {"AWS_SHARED_CREDENTIALS_FILE": folder / "credentials"}
    with contextlib.ExitStack() as stack:
        plain, secure = stack.enter_context(etcd(folder / "etcd", pem))
        bucket = stack.enter_context(s3(folder / "s3"))

        def join(name, scheme, port, *flags, **variables):
            links = [stack.enter_context(running(Link(each))) for each in (port, bucket.port)]
            flags = ["--config", folder / "config.toml", "--host-name", name, *flags]
            # Nothing listens at the first.
            flags += [
                "--etcd",
                "http://127.0.0.1:1",
                "--etcd",
                f"{scheme}://127.0.0.1:{links[0].port}",
            ]
            flags += [
                "--s3",
                f"http://127.0.0.1:{links[1].port}/layers/ours",
                "--fleet-ca-file",
                pem,
            ]
            trust = ssl.create_default_context(cafile=pem)
            host = Agent(folder / name, *flags, verify=trust, **SECRETS | variables)
            stack.callback(lambda: host.process.poll() is None and host.__exit__())
            host.name, (host.etcd, host.s3) = name, links
            wait_for(lambda: has_joined(host), f"{name} to join")
            return host

        with Agent(folder / "one") as alone:
            programs = busybox() | {
                f"bin/{name}": "busybox" for name in ("mkfifo", "httpd", "wc", "head")
            }
            image = write_layout(folder / "layout", [layer(programs)])
            flags = ["--image", image, "--memory", "256M", "--disk", "64M"]
            assert alone.cli("template", "build", "tiny", *flags).returncode == 0
            old = alone.create(template="tiny")
            old.out("echo from before >note")
            # More than etcd is asked for in one page.
            keys = [
                accepted(alone.http.post("/v1/keys", json={"tenant": "early"})) for _ in range(105)
            ]

        one = join("one", "http", plain, "--tls-certificate", pem, "--tls-key", pem)
        wait_for(lambda: read_etcd(plain, f"sandbox/{old.id}"), "host one to move in", every=0.5)
        two = join("two", "https", secure, "--etcd-certificate", pem, **in_file)
        yield SimpleNamespace(one=one, two=two, bucket=bucket, etcd=plain, old=old.info, keys=keys)


def ask_etcd(port, route, **fields):
    fields = {name: base64.b64encode(value.encode()).decode() for name, value in fields.items()}
    return accepted(
        httpx.post(f"http://127.0.0.1:{port}/v3/kv/{route}", json=fields, trust_env=False)
    )


def read_etcd(port, key):
    found = ask_etcd(port, "range", key=f"/mayfly/{key}").get("kvs")
    return found and base64.b64decode(found[0]["value"]).decode()


def create(through, on, **fields):
    body = {"template": "tiny", "ttl_seconds": 3600} | fields
    made = through.http.post("/v1/sandboxes", json=body, headers={"Mayfly-Host": on.name})
    return Box(through, accepted(made))


def assert_unavailable(response, cause):
    assert (response.status_code, cause in response.text) == (503, True), response.text


@contextlib.contextmanager
def cut_off(fleet, *hosts):
    with contextlib.ExitStack() as stack:
        for host in hosts:
            stack.enter_context(host.etcd.cut())
            wait_for(lambda host=host: names_seen_by(host) is None, "it to notice")
        yield
    for each in (fleet.one, fleet.two):
        wait_for(lambda each=each: names_seen_by(each) == ["one", "two"], "it to join again")


def test_what_a_host_had_alone_is_the_fleets(fleet):
    listed = [key["id"] for key in fleet.two.http.get("/v1/keys").json()]
    assert listed == [key["id"] for key in fleet.keys]
    with Box(fleet.two, fleet.old) as old:
        assert old.out("cat note") == "from before\n"
    assert fleet.two.run("echo hello", **CALL)["stdout"] == "hello\n"
    table = fleet.two.cli("hosts").stdout.decode().splitlines()
    assert [line.split()[:3:2] for line in table[1:]] == [["one", "ready"], ["two", "ready"]]


def test_a_snapshot_forks_on_the_other_host_with_its_processes_and_moves_only_its_own_layers(fleet):
    one, two = fleet.one, fleet.two
    two.run("", **CALL)
    with create(two, on=one) as parent:
        parent.out(COUNTER)
        assert [parent.out(COUNT), Box(one, parent.info).out(COUNT)] == ["1\n", "2\n"]
        snapshot = parent.call("POST", "/snapshots")
        before = two.usage()["fetched_bytes"]
        with create(one, on=two, from_snapshot=snapshot["id"]) as child:
            assert (parent.info["host"], child.info["host"]) == ("one", "two")
            assert [child.out(COUNT), Box(two, child.info).out(COUNT)] == ["3\n", "4\n"]
            assert parent.out(COUNT) == "3\n"
            for host in (one, two):
                listed = host.http.get("/v1/sandboxes").json()
                assert [each["id"] for each in listed] == [parent.id, child.id]
        fetched = two.usage()["fetched_bytes"] - before
        assert 0 < fetched <= snapshot["size_bytes"]
        with create(two, on=two, from_snapshot=snapshot["id"]):
            assert two.usage()["fetched_bytes"] - before == fetched
    accepted(two.http.delete(f"/v1/snapshots/{snapshot['id']}"))
    assert one.http.get("/v1/snapshots").json() == []


def test_a_new_sandbox_goes_to_the_host_that_holds_its_layers(fleet):
    with create(fleet.one, on=fleet.one) as parent:
        snapshot = parent.call("POST", "/snapshots")["id"]
    state = json.loads(read_etcd(fleet.etcd, f"snapshot/{snapshot}")[65:])["stack"]["state"]
    host = fleet.two.http.get("/v1/hosts").json()[0]["id"]
    wait_for(lambda: state in read_etcd(fleet.etcd, f"host/{host}"), "host one to say so")
    with fleet.two.create(from_snapshot=snapshot) as child:
        assert child.info["host"] == "one"
    accepted(fleet.two.http.delete(f"/v1/snapshots/{snapshot}"))


def test_streams_terminals_previews_and_mcp_sessions_pass_through_the_other_host(fleet):
    one, two = fleet.one, fleet.two
    with create(two, on=one) as box:
        content = bytes(range(256)) * 1024
        box.call("PUT", "/fs", params={"path": "page"}, content=iter([content[:9], content[9:]]))
        assert box.request("GET", "/fs", params={"path": "page"}).content == content
        assert two.cli("exec", "-i", box.id, "wc", "-c", stdin=b"12345").stdout == b"5\n"
        box.out("httpd -p 8000")
        name = httpx.URL(box.call("POST", "/ports", json={"port": 8000})["url"]).host
        visit = httpx.get(f"{two.url}/page", headers={"Host": name}, trust_env=False, timeout=600)
        assert visit.content == box.request("GET", "/proxy/8000/page").content == content

    key = accepted(one.http.post("/v1/keys", json={}))["key"]
    headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}

    def ask(host, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return host.http.post("/mcp", json=request, headers=headers)

    hello = ask(one, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={})
    headers["Mcp-Session-Id"] = hello.headers["Mcp-Session-Id"]
    assert "run_code" in ask(two, "tools/list").text
    assert two.http.delete("/mcp", headers=headers).is_success
    assert ask(one, "tools/list").status_code == 404


def test_keys_and_a_tenants_limits_hold_on_every_host(fleet, tmp_path):
    made = accepted(fleet.one.http.post("/v1/keys", json={"tenant": "few"}))
    theirs = {"Authorization": f"Bearer {made['key']}"}
    with create(fleet.one, on=fleet.one) as ours:
        assert fleet.two.http.get(f"/v1/sandboxes/{ours.id}", headers=theirs).status_code == 404
    image = image_frames({"disk_mb": 8, "memory_mb": 256}, empty_disk(tmp_path, "8M"))
    first = fleet.one.http.post("/v1/builds/image", content=image, headers=theirs)
    second = fleet.two.http.post("/v1/sandboxes", json={"template": "base"}, headers=theirs)
    assert (first.status_code, second.status_code) == (201, 429), second.text
    accepted(fleet.two.http.delete(f"/v1/sandboxes/{first.json()['id']}", headers=theirs))
    accepted(fleet.two.http.delete(f"/v1/keys/{made['id']}"))
    wait_for(lambda: fleet.one.http.get("/v1/me", headers=theirs).status_code == 401, "its end")


def test_neither_a_made_up_voucher_nor_an_unsigned_record_opens_anything(fleet):
    voucher = {"Mayfly-Peer": f"1798000000000.operator {'0' * 64}", "Authorization": ""}
    assert fleet.two.http.get("/v1/hosts", headers=voucher).status_code == 401

    real = fleet.keys[0]
    theirs = {"Authorization": f"Bearer {real['key']}"}
    assert fleet.two.http.get("/v1/me", headers=theirs).json()["tenant"] == "early"
    forged = read_etcd(fleet.etcd, f"key/{real['id']}").replace('"early"', '"default"')
    ask_etcd(fleet.etcd, "put", key=f"/mayfly/key/{real['id']}", value=forged)
    wait_for(lambda: fleet.two.http.get("/v1/me", headers=theirs).status_code == 401, "a refusal")

    check = {"egress": {"allow": ["127.0.0.1"]}, "host": "127.0.0.1", "port": fleet.two.etcd.port}
    assert not accepted(fleet.two.http.post("/v1/egress/check", json=check))["allowed"]


def test_a_paused_sandbox_resumes_on_the_other_host_with_its_secrets(fleet):
    secret = {"name": "TOKEN", "value": "never in the clear", "hosts": ["example.org"]}
    with create(fleet.one, on=fleet.one, secrets=[secret], env={"KEPT": secret["value"]}) as box:
        box.out(COUNTER)
        for count, host in enumerate(["two", "one"], 1):
            box.call("POST", "/pause")
            assert secret["value"] not in read_etcd(fleet.etcd, f"sandbox/{box.id}")
            resumed = box.call("POST", "/resume", headers={"Mayfly-Host": host})
            assert (resumed["host"], resumed["secrets"]) == (host, box.info["secrets"])
            assert box.out(f"{COUNT}; echo $KEPT") == f"{count}\n{secret['value']}\n"
        assert fleet.two.idle_usage()["vms"] == 0


def test_variables_that_an_earlier_release_left_in_etcd_are_sealed(fleet):
    with create(fleet.one, on=fleet.one) as parent:
        snapshot = parent.call("POST", "/snapshots")["id"]
    key = f"/mayfly/snapshot/{snapshot}"
    record = json.loads(read_etcd(fleet.etcd, f"snapshot/{snapshot}")[65:])
    record["heritage"]["env"] = {"OLD": "in the clear"}
    text = json.dumps(record)
    signed = f"record\n{key}\n{text}".encode()
    signature = hmac.new(SECRETS["MAYFLY_FLEET_KEY"].encode(), signed, "sha256").hexdigest()
    with cut_off(fleet, fleet.two):
        ask_etcd(fleet.etcd, "put", key=key, value=f"{signature} {text}")
    wait_for(lambda: "in the clear" not in read_etcd(fleet.etcd, f"snapshot/{snapshot}"), "a seal")
    call = {"from_snapshot": snapshot, "language": "shell"}
    assert fleet.one.run("echo $OLD", **call)["stdout"] == "in the clear\n"
    accepted(fleet.one.http.delete(f"/v1/snapshots/{snapshot}"))


def test_a_damaged_layer_is_refused_and_fetched_again(fleet):
    with create(fleet.one, on=fleet.one) as parent:
        parent.out("echo whole >note")
        snapshot = parent.call("POST", "/snapshots")["id"]
    call = {"from_snapshot": snapshot, "language": "shell"}
    fleet.two.s3.to_damage = 3
    assert_unavailable(fleet.two.post("", **call), "is damaged")
    fleet.two.s3.to_damage = 1
    assert fleet.two.run("cat note", **call)["stdout"] == "whole\n"
    assert fleet.two.s3.to_damage == 0
    accepted(fleet.one.http.delete(f"/v1/snapshots/{snapshot}"))


def test_collecting_removes_only_what_nothing_names_even_beside_an_upload(fleet, tmp_path):
    def collect():
        # Another cache, so that the one which the tests share stays as it is.
        done = fleet.two.cli("prune", "--fleet", "--json", variables={"XDG_CACHE_HOME": tmp_path})
        return json.loads(done.stdout)["fleet"]["removed"]

    collect()
    settled = fleet.bucket.count()
    with create(fleet.one, on=fleet.one) as parent, ThreadPoolExecutor() as pool:
        parent.out("echo kept >note")
        taking = pool.submit(parent.call, "POST", "/snapshots")
        for _ in range(4):
            collect()
        snapshot = taking.result()["id"]
    collect()
    assert fleet.bucket.count() > settled
    assert fleet.two.run("cat note", from_snapshot=snapshot, language="sh")["stdout"] == "kept\n"
    accepted(fleet.one.http.delete(f"/v1/snapshots/{snapshot}"))
    assert collect() == 3
    assert fleet.bucket.count() == settled


def test_with_s3_down_calls_work_and_what_needs_it_says_so(fleet):
    with create(fleet.one, on=fleet.one) as box:
        with fleet.one.s3.cut():
            assert fleet.one.run("echo 1", **CALL)["stdout"] == "1\n"
            assert_unavailable(box.request("POST", "/snapshots"), "this needs S3")
            assert_unavailable(box.request("POST", "/pause"), "paused on this host")
        wait_for(lambda: fleet.two.http.get("/v1/sandboxes?status=paused").json(), "its upload")
        assert box.out("echo 2") == "2\n"


def test_with_etcd_down_calls_work_and_the_rest_says_so(fleet):
    one = fleet.one
    theirs = {"Authorization": f"Bearer {fleet.keys[1]['key']}"}
    with create(one, on=one) as box, cut_off(fleet, one):
        assert one.run("echo 1", **CALL)["stdout"] == box.out("echo 1") == "1\n"
        assert one.http.get("/v1/me", headers=theirs).is_success
        for response in [
            one.http.post("/v1/sandboxes", json={"template": "tiny"}),
            one.http.get("/v1/snapshots"),
            one.http.post("/v1/keys"),
            one.http.get("/v1/me", headers={"Authorization": "Bearer perhaps-new"}),
            box.request("POST", "/pause"),
            box.request("DELETE"),
        ]:
            assert_unavailable(response, "etcd")


def test_a_host_that_is_cut_off_never_runs_what_another_does(fleet):
    one, two = fleet.one, fleet.two
    running_box, doomed, paused = (create(two, on=one) for _ in range(3))
    running_box.call("POST", "/pause")
    running_box.call("POST", "/resume")
    paused.out(COUNTER)
    paused.call("POST", "/pause")
    with cut_off(fleet, one):
        wait_for(lambda: names_seen_by(two) == ["two"], "its lease to run out", every=0.5)
        assert paused.out(COUNT) == "1\n"
        assert_unavailable(Box(one, paused.info).request("POST", "/resume"), "etcd")
        assert running_box.call("GET")["status"] == "failed"
        assert running_box.request("POST", "/resume").status_code == 409
        refused = running_box.request("POST", "/resume", headers={"Mayfly-Host": "two"})
        assert (refused.status_code, "still takes connections" in refused.text) == (409, True)
        doomed.call("DELETE")
        assert (one.usage()["vms"], two.idle_usage()["vms"]) == (2, 1)
    with running_box, paused:
        assert Box(one, paused.info).out(COUNT) == "2\n"
        assert running_box.out("echo back") == "back\n"
        wait_for(lambda: one.usage()["vms"] == 1, "the deleted sandbox to end")


def test_records_that_etcd_has_lost_ground_on_are_set_right(fleet):
    """As after a restore from a backup, in which both were paused on host one."""
    one, two = fleet.one, fleet.two
    with create(one, on=one) as stayed, create(one, on=one) as moved:
        backup = {}
        for box, host in [(stayed, "one"), (moved, "two")]:
            box.out("echo kept >note")
            box.call("POST", "/pause")
            backup[f"/mayfly/sandbox/{box.id}"] = read_etcd(fleet.etcd, f"sandbox/{box.id}")
            box.call("POST", "/resume", headers={"Mayfly-Host": host})
        with cut_off(fleet, one, two):
            for key, value in backup.items():
                ask_etcd(fleet.etcd, "put", key=key, value=value)
        wait_for(lambda: Box(two, stayed.info).call("GET")["status"] == "running", "its record")
        wait_for(lambda: moved.request("POST", "/resume").is_success, "host one to take it back")
        assert moved.out("cat note") == "kept\n"
        wait_for(lambda: two.usage()["vms"] == 0, "host two to let go")


def test_draining_moves_the_persistent_sandboxes_and_takes_no_new_one(fleet):
    one, two = fleet.one, fleet.two
    with create(two, on=one, persistent=True) as kept, create(two, on=one) as passing:
        kept.out(COUNTER)
        drained = two.cli("drain", "ONE", "--json")
        assert json.loads(drained.stdout) == {"moved": {kept.id: "two"}, "failures": {}}
        now = kept.call("GET")
        assert (now["host"], now["status"], kept.out(COUNT)) == ("two", "running", "1\n")
        assert passing.call("GET")["host"] == "one"
        with one.create(template="tiny") as new:
            assert new.info["host"] == "two"
    assert two.cli("drain", "one", "--undo").returncode == 0
    assert [host["draining"] for host in two.http.get("/v1/hosts").json()] == [False, False]
    assert b"no host" in two.cli("drain", "three").stderr


def test_the_benchmark_compares_forks_and_leaves_nothing(fleet):
    runs = os.environ.get("MAYFLY_TEST_FLEET_RUNS", "1")
    done = fleet.two.cli("bench", "--only", "fleet", "--template", "tiny", "--runs", runs, "--json")
    assert done.returncode == 0, done.stderr
    print(done.stdout.decode())
    report = json.loads(done.stdout)
    assert [row["runs"] for row in report["fleet"]] == [int(runs)] * 3
    assert 0 < report["moved_over_snapshot_size"] <= 1
    assert fleet.two.http.get("/v1/snapshots").json() == []


def test_a_dead_hosts_running_sandboxes_fail_and_the_rest_goes_on(fleet):
    one, two = fleet.one, fleet.two
    with create(two, on=one) as lost, create(two, on=one) as paused:
        lost.out(COUNTER)
        snapshot = lost.call("POST", "/snapshots")["id"]
        # A fork's save stays on the host, so the snapshot remains the last that others can get.
        assert lost.out(COUNT) == "1\n"
        lost.fork().call("DELETE")
        paused.out("echo safe >note")
        paused.call("POST", "/pause")
        one.process.kill()
        one.process.wait()
        wait_for(lambda: names_seen_by(two) == ["two"], "its lease to run out", every=0.5)
        told = lost.call("GET")
        assert (told["status"], told["error"]) == ("failed", "its host, one, has stopped answering")
        assert paused.out("cat note") == "safe\n"
        with two.create(from_snapshot=snapshot) as child:
            assert child.out(COUNT) == "1\n"
        assert lost.request("POST", "/exec", json={"cmd": "true"}).status_code == 409
        plain = lost.request("POST", "/resume")
        assert (plain.status_code, "--host" in plain.text, told["saved_at"] in plain.text) == (
            409,
            True,
            True,
        )
        (resumed,) = json.loads(two.cli("resume", "--json", "--host", "two", lost.id).stdout)
        assert (resumed["host"], told["saved_at"] in resumed["note"]) == ("two", True)
        assert lost.out(COUNT) == "1\n"
    assert two.http.get("/v1/sandboxes").json() == []


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--s3", "http://127.0.0.1:1/b"], {}, "etcd must be set"),
        (["--etcd", "127.0.0.1:1"], {}, "etcd must be a URL"),
        (["--etcd", "http://127.0.0.1:1", "--s3", "http://127.0.0.1:1/"], {}, "end in a bucket"),
        (None, {"MAYFLY_FLEET_KEY": "short"}, "at least 32"),
        (None, {"AWS_SECRET_ACCESS_KEY": ""}, "AWS_SECRET_ACCESS_KEY must be set"),
        (None, dict.fromkeys(KEYS, ""), "no AWS profile or role has credentials"),
        (None, {"MAYFLY_ETCD_USER": "mayfly"}, "MAYFLY_ETCD_PASSWORD must be set"),
    ],
)
def test_a_fleet_that_is_half_set_up_is_refused_by_name(tmp_path, flags, variables, words):
    flags = flags or ["--etcd", "http://127.0.0.1:1", "--s3", "http://127.0.0.1:1/b"]
    env = clean_environment(tmp_path, **SECRETS | variables)
    done = mayfly("serve", "--listen", "127.0.0.1:0", *flags, env=env)
    assert (done.returncode, words in done.stderr.decode()) == (125, True), done.stderr
