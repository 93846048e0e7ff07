"""By default a wrapped server is at home in its VM: it can write there, and its data lasts."""

import contextlib
import re

import pytest

from tests.e2e.agents import wait_for
from tests.e2e.mcp.wire import Http, handshake, wrapped
from tests.e2e.outside import API, Echo, running
from tests.e2e.tenants import Tenant

# It starts sooner than Node or Python would in the emulated host. Its one tool runs a command.
SERVER = r"""
calls=0
while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]} text=
  if [[ $line =~ \"run\":\ ?\"([^\"]*)\" ]]; then
    calls=$((calls + 1))
    text=$(eval "${BASH_REMATCH[1]}" 2>&1 </dev/null)
  fi
  printf '{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25",' "$id"
  printf '"capabilities":{"tools":{}},"serverInfo":{"name":"shell","version":"1"},'
  printf '"tools":[{"name":"run","inputSchema":{"type":"object"}}],'
  printf '"content":[{"type":"text","text":"%s"}]}}\n' "${text//$'\n'/ }"
done
sleep 0.2
echo left >>~/exits
"""
SCRIPT = "/srv/app/server.sh"


def run(peer, command):
    return peer.call("run", run=command)["content"][0]["text"]


@pytest.fixture
def tenant(agent, request):
    with Tenant(agent, request.node.name[5:40].replace("_", "-").strip("-")) as made:
        yield made


@pytest.fixture
def start(agent, tenant, tmp_path):
    (tmp_path / "server.sh").write_text(SERVER)

    def start(*flags, **variables):
        flags = ["--put", f"{tmp_path / 'server.sh'}:{SCRIPT}", *flags]
        options = {"command": ["bash", SCRIPT], "key": tenant.key, "lasting": True}
        return wrapped(agent, *flags, **options, **variables)

    return start


def once_paused(tenant, count=1):
    """The tenant's sandboxes, oldest first."""

    def paused():
        found = tenant.get("/v1/sandboxes")
        return [each["status"] for each in found] == ["paused"] * count and found

    return wait_for(paused, "the sandboxes to be paused")


def test_clients_share_files_but_not_a_process_and_the_files_outlast_them(agent, tenant, start):
    places = "logs/s.log ~/note /srv/app/note /dev/shm/note /tmp/note /var/tmp/note"
    write = f"mkdir logs; for each in {places}; do echo $calls >$each; done; cat {places}"
    write += "; python3 -c 'import multiprocessing; multiprocessing.Lock()'"
    with start().initialize() as first:
        assert run(first, write) == "1 1 1 1 1 1"
        run(first, "sleep 600 >/dev/null 2>&1 & echo $! >stray")
        with start().initialize() as second:
            assert run(second, "echo $calls; cat ~/note") == "1 1"
        assert run(first, "echo $calls; whoami; touch /usr/x 2>&- || echo no") == "3 user no"
    (sandbox,) = once_paused(tenant)
    assert sandbox["persistent"]

    for isolation in ("session", "call", "tenant"):
        with start("--isolation", isolation).initialize() as other:
            assert run(other, f"ls . ~; {write}") == ".:  /home/user: 1 1 1 1 1 1"
    # The tenant's VM would stay for an hour.
    tenant.delete(f"/v1/sandboxes/{tenant.get('/v1/sandboxes')[-1]['id']}")
    with start().initialize() as later:
        assert run(later, f"cat {places} ~/exits") == "1 1 1 1 1 1 left left"
        assert run(later, "kill -0 $(cat stray) 2>&- || echo gone") == "gone"
        assert "exited with 137" in later.refusal("run", run="kill -KILL $$")
        assert run(later, "echo $calls; cat ~/note") == "1 1"
    assert [each["id"] for each in once_paused(tenant)] == [sandbox["id"]]

    variables = {"MAYFLY_API": agent.url, "MAYFLY_API_KEY": tenant.key}
    for listing in (["ls"], ["snapshot", "ls"]):
        _, *rows = agent.cli(*listing, variables=variables).stdout.decode().splitlines()
        assert rows
        assert all(f"bash {SCRIPT}" in row for row in rows), rows


# An image may have BusyBox's tools in place of GNU's. Debian's build of its tar has no -T.
BUSYBOX = "for each in find sort realpath; do ln -s /bin/busybox /usr/local/bin/$each; done; "


@pytest.mark.parametrize("tools", ["", BUSYBOX], ids=["gnu", "busybox"])
def test_a_new_set_up_keeps_the_data_and_nothing_that_the_old_one_installed(
    tenant, start, tmp_path, tools
):
    setup = (
        "mkdir /opt/p; cd /opt/p; echo seed >db; echo $RANDOM$RANDOM >build; touch f$(cat build)"
    )
    flags = ["--setup", tools + setup]
    make = "cd /opt/p; echo mine >>db; ln -s db link; mkdir -p ~/empty; echo old >'a b'"
    make += "; touch -d 2001-01-01 'a b'; chmod 600 'a b'; head -c 1M /dev/urandom >~/big"
    look = (
        "cd /opt/p; cat link 'a b'; stat -c %a.%Y 'a b'; ls -d ~/empty; ls f* | wc -l; md5sum ~/big"
    )
    with start(*flags).initialize() as first:
        run(first, make)
        data, build = run(first, look), run(first, "cat /opt/p/build")
        assert data.startswith("seed mine old 600.978307200 /home/user/empty 1 ")
        with start(*flags, "--refresh").initialize() as second:
            assert run(second, look) == data
            assert run(second, "cat /opt/p/build; echo new >new") != build
        assert run(first, "cat new") == "new"

    (tmp_path / "server.sh").write_text("edition=2\n" + SERVER)
    with start(*flags).initialize() as edited:
        assert run(edited, f"echo $edition; {look}") == f"2 {data}"
    once_paused(tenant)


def test_another_secret_gets_another_sandbox_and_is_told_how_to_take_the_data_along(tenant, start):
    flags = ["--secret", f"TOKEN@{API}"]
    with start(*flags, TOKEN="first").initialize() as peer:
        run(peer, "echo kept >note")
    with start(*flags, TOKEN="second").initialize() as peer:
        assert run(peer, "ls; echo meanwhile >note") == ""
    (advice,) = re.findall(r"--data-from sb-\w+", peer.stderr())

    with start(*flags, *advice.split(), TOKEN="second").initialize() as peer:
        assert run(peer, "cat note; echo more >>note") == "kept"
    old, replaced, _ = once_paused(tenant, 3)
    assert old["id"].startswith(advice.split()[1])
    assert tenant.post(f"/v1/sandboxes/{replaced['id']}/exec", cmd="cat note")["stdout"] == (
        "meanwhile\n"
    )
    tenant.delete(f"/v1/sandboxes/{old['id']}")
    with start(*flags, *advice.split(), TOKEN="second").initialize() as peer:
        assert run(peer, "cat note") == "kept more"
    with start(*flags, *advice.split(), TOKEN="third") as peer:
        assert "fits 0 lasting" in peer.ask("initialize", **handshake())["error"]["message"]


def test_what_earlier_clients_have_sent_does_not_cut_a_server_off(tenant, start):
    """The agent lets a sandbox send 5 MiB in all."""
    with running(Echo()) as echo:
        send = f"exec 3<>/dev/tcp/{API}/{echo.port}; head -c 3M /dev/zero >&3 &"
        send += " head -c 3M <&3 | wc -c >>sent; cat sent"
        for expected in ("3145728", "3145728 3145728"):
            with start("--allow", f"{API}:{echo.port}").initialize() as peer:
                assert run(peer, send) == expected
            once_paused(tenant)


def test_after_its_guest_has_crashed_a_server_goes_on_from_the_save_after_its_last_call(
    tenant, start
):
    setup = "mkfifo -m 666 /crash; (cat /crash; reboot -f) >/dev/null 2>&1 &"
    with start("--setup", setup).initialize() as peer:
        (sandbox,) = tenant.get("/v1/sandboxes")
        path = f"/v1/sandboxes/{sandbox['id']}"
        run(peer, "echo kept >note")
        wait_for(lambda: tenant.get(path)["saved_at"] != sandbox["saved_at"], "a save")
        assert run(peer, "echo $calls") == "2"
        assert "has gone" in peer.refusal("run", run="echo >/crash; sleep 600")
        assert run(peer, "cat note; whoami") == "kept user"
    assert "back at its last save" in peer.stderr()


def test_clients_that_share_a_folder_do_not_take_each_others_changes_for_conflicts(start, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    flags, log = ["--share", f"{shared}:rw"], shared / "log"
    with contextlib.ExitStack() as stack:
        with start(*flags).initialize() as first:
            second = stack.enter_context(start(*flags).initialize())
            run(first, f"echo 1 >>{log}")
            run(second, f"echo 2 >>{log}")
            run(first, f"echo 3 >>{log}")
        run(second, f"echo 4 >>{log}")
    assert {each.name: each.read_text() for each in shared.iterdir()} == {"log": "1\n2\n3\n4\n"}


def test_a_named_server_lasts_for_each_tenant_if_the_operator_says_so(host):
    def has_note(tenant):
        with Http(tenant.http, "/mcp/per-lasting").initialize() as peer:
            found = not peer.call("read", path="note").get("isError")
            peer.call("write", path="note")
            return found

    with Tenant(host, "lasting-one") as one, Tenant(host, "lasting-two", ["run"]) as two:
        assert [has_note(each) for each in (one, two, one)] == [False, False, True]
        assert one.get("/v1/sandboxes") == []
