"""Templates from container images and from other templates."""

import json
import subprocess

import pytest

from tests.e2e.agents import MAYFLY, Agent, accepted, wait_for
from tests.e2e.images import busybox, empty_disk, layer, registry, write_layout
from tests.e2e.outside import API
from tests.e2e.routes import image_frames
from tests.e2e.tenants import Tenant

ACCOUNTS = {
    "etc/passwd": b"root:x:0:0::/root:/bin/sh\napp:x:1234:1235::/home/app:/bin/sh\n",
    "etc/group": b"app:x:1235:\naudio:x:29:other,app\n",
}


def build(agent, name, *flags):
    done = agent.cli("template", "build", name, *flags, "--json")
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def shell(agent, template, code):
    reply = agent.run(code, template=template, language="shell")
    assert reply["exit_code"] == 0, reply
    return reply["stdout"]


def refusal(response):
    return response.status_code, response.json()["error"]


@pytest.fixture(scope="module")
def pushed(agent, tmp_path_factory):
    """The template "app", from a registry. Gives it, and the digest of the image's manifest."""
    folder = tmp_path_factory.mktemp("images")
    lower = busybox() | ACCOUNTS | {"data/gone": b"", "data/kept": b"", "old/hidden": b""}
    upper = {"data/.wh.gone": b"", "old/.wh..wh..opq": b"", "old/new": b"", "srv/app/note": b"hi"}
    upper["opt/tools/greet"] = b"#!/bin/sh\necho $GREETING\n"
    upper |= {"run/postgresql/shipped": b"", "var/run": "/run", "etc/hosts": b"192.0.2.9 db"}
    upper |= {"etc/profile": b"PATH=/usr/bin:/bin; export PROFILE=read", "bin/hostname": "busybox"}
    env = ["GREETING=good day = $HOME", "PATH=/opt/tools:/bin"]
    layers = [layer(lower), layer(upper)]
    image = write_layout(folder / "layout", layers, Env=env, User="app", WorkingDir="/srv/app")
    with registry(folder / "registry") as server:
        name, digest = server.push(image, "team/app:1")
        step = "id -u >/built-by; pwd >>/built-by; greet >>/built-by; touch /run/postgresql/made"
        built = build(agent, "App", "--image", name, "--memory", "256M", "--run", step)
    yield built, digest
    assert agent.cli("template", "rm", "app").returncode == 0


def test_an_image_from_a_registry_runs_with_its_own_files_variables_user_and_folder(agent, pushed):
    built, digest = pushed
    assert (built["name"], built["memory_mb"], built["sources"][0]) == ("app", 256, digest)
    code = "greet; id; pwd; echo $HOME; ls /data /old; cat /workspace/note; echo made >made.txt"
    reply = agent.run(code, template="app", language="shell")
    assert reply["stdout"].splitlines() == [
        "good day = $HOME",
        "uid=1234(app) gid=1235(app) groups=29(audio)",
        "/srv/app",
        "/home/app",
        *["/data:", "kept", "", "/old:", "new"],
        "hi",
    ]
    assert [artifact["path"] for artifact in reply["artifacts"]] == ["made.txt"]


@pytest.mark.usefixtures("pushed")
def test_steps_run_as_root_and_a_sandbox_does_not(agent):
    with agent.create(template="app", env={"GREETING": "mine"}) as box:
        assert box.out("cat /built-by; greet") == "0\n/srv/app\ngood day = $HOME\nmine\n"
        assert box.exec("touch /etc/new")["exit_code"] == 1
        box.call("PUT", "/fs", params={"path": "sent"}, content=b"1")
        assert box.request("PUT", "/fs", params={"path": "/etc/new"}).status_code == 403
        with box.fork() as child:
            assert child.out("echo 2 >>sent; cat /srv/app/sent") == "12\n"
    with agent.create(template="app", writable=["/data"]) as box:
        assert box.out("touch /data/new; id -u; touch here 2>/dev/null || echo no") == "1234\nno\n"


@pytest.mark.usefixtures("pushed")
def test_an_image_has_its_run_folder_its_path_and_an_address_as_in_a_container(agent):
    reply = agent.run("hostname -i; ls /var/run/postgresql", template="app", language="shell")
    assert reply["stdout"].split() == ["192.0.0.2", "made", "shipped"]
    assert not reply.get("egress_denied")
    with agent.create(template="app") as box, box.fork() as child:
        assert child.out("hostname -i; grep -c . /etc/hosts") == box.out("hostname -i; echo 4")
        assert child.out("grep -w db /etc/hosts") == "192.0.2.9 db\n"
        typed = agent.cli("shell", box.id, stdin=b"greet; echo $PROFILE")
        assert typed.stdout == b"good day = $HOME\nread\n", typed.stderr


@pytest.mark.usefixtures("pushed")
def test_a_language_that_the_image_lacks_is_named(agent):
    assert refusal(agent.post("1", template="app")) == (400, "this template has no python3")


def test_a_failed_build_leaves_the_old_template_and_no_sandbox(agent, pushed):
    before = agent.http.get("/v1/sandboxes").json()
    steps = ["--run", "touch /new; echo broken; exit 3", "--run", "echo never reached"]
    done = agent.cli("template", "build", "app", "--from", "app", *steps)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"broken\n" in done.stderr
    assert b"exited with 3" in done.stderr
    assert b"never reached" not in done.stderr
    assert agent.http.get("/v1/templates/app").json() == pushed[0]
    assert agent.http.get("/v1/sandboxes").json() == before


def test_a_template_from_another_inherits_its_settings_and_outlives_it(agent, pushed, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho tool\n")
    (tmp_path / "tool").chmod(0o755)
    flags = ["--put", f"{tmp_path}/tool:/opt/tools/", "--cpus", "2"]
    built = build(agent, "derived", "--from", "app", *flags)
    assert built["sources"] == [*pushed[0]["sources"], pushed[0]["digest"]]
    assert b"derived\n" in agent.cli("template", "ls", "-q").stdout
    with agent.create(template="derived") as box:
        assert agent.cli("template", "rm", "derived").returncode == 0
        box.call("POST", "/pause")
        assert box.out("tool; id -u; nproc") == "tool\n1234\n2\n"
    assert agent.post("", template="derived").status_code == 404


@pytest.mark.usefixtures("pushed")
def test_a_template_is_its_tenants_alone(agent):
    with Tenant(agent, "stranger") as stranger:
        names = [each["name"] for each in stranger.get("/v1/templates")]
        assert names == ["base", "code-interpreter"]
        for response in [
            stranger.http.get("/v1/templates/app"),
            stranger.http.delete("/v1/templates/app"),
            stranger.http.post("/v1/run", json={"template": "app", "code": ""}),
            stranger.http.post("/v1/sandboxes", json={"template": "app"}),
            stranger.http.post("/v1/builds", json={"from": "app"}),
        ]:
            assert response.status_code == 404, response.request


def test_only_the_operator_can_make_the_template_of_a_named_server(agent, box):
    colleague = Tenant(agent, "default")
    made = colleague.http.post("/v1/templates", json={"name": "Operators", "sandbox_id": box.id})
    colleague.revoke()
    assert (made.status_code, "named MCP server" in made.text) == (403, True)


@pytest.mark.usefixtures("pushed")
def test_mcp_runs_its_tools_in_the_template(agent):
    call = {"name": "run_shell", "arguments": {"command": "greet", "timeout_seconds": 300}}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([MAYFLY, "mcp", "--template", "app"], env=agent.env, **pipes) as server:

        def ask(method, params):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin)
            return json.loads(server.stdout.readline())["result"]

        ask("initialize", hello)
        assert "the user's template app" in ask("tools/list", {})["tools"][0]["description"]
        assert ask("tools/call", call)["structuredContent"]["stdout"] == "good day = $HOME\n"


@pytest.mark.usefixtures("pushed")
def test_a_step_reaches_only_what_the_build_allows_and_the_template_nothing(agent, site):
    step = f"wget -qO /page http://{API}:{site.port}/page"
    denied = agent.cli("template", "build", "online", "--from", "app", "--run", step)
    assert denied.returncode == 125
    assert f"--allow {API}".encode() in denied.stderr
    build(agent, "online", "--from", "app", "--run", step, "--allow", f"{API}:{site.port}")
    reply = agent.run(
        f"cat /page; {step.replace('/page', '-', 1)}", template="online", language="sh"
    )
    assert (reply["stdout"], reply["egress_denied"]) == ("hello", [API])
    assert agent.cli("template", "rm", "online").returncode == 0


def test_a_template_from_base_has_a_warm_interpreter_and_none_of_the_builds_processes(agent):
    step = "echo 'answer = 42' >/usr/lib/python3/dist-packages/mine.py; sleep 1000 >&- 2>&- &"
    build(agent, "mine", "--from", "base", "--run", step)
    code = "import sys, os, mine; os.system('grep -x sleep /proc/*/comm'); 'uuid' in sys.modules"
    reply = agent.run(code + ", mine.answer", template="mine")
    assert (reply["stdout"], reply["results"]) == ("", [{"text/plain": "(True, 42)"}])
    assert agent.cli("template", "rm", "mine").returncode == 0


def test_a_template_outlasts_its_agent_and_a_new_build_replaces_it(agent, tmp_path):
    image = write_layout(tmp_path / "layout", [layer(busybox())])
    archive = f"docker-archive:{tmp_path}/saved.tar"
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", image, archive], check=True)
    with Agent(tmp_path / "state") as first:
        build(first, "kept", "--image", archive, "--run", "echo one >/version", "--disk", "64M")
    with Agent(tmp_path / "state") as second:
        assert shell(second, "kept", "cat /version; pwd; id -u") == "one\n/workspace\n0\n"
        build(second, "kept", "--from", "kept", "--run", "echo two >>/version")
        assert shell(second, "kept", "cat /version") == "one\ntwo\n"
        accepted(second.http.delete("/v1/templates/kept"))
        wait_for(lambda: second.usage()["layers"] == 0, "its files to go")


def test_an_image_whose_entry_leaves_its_root_writes_nothing_there(agent, tmp_path):
    image = write_layout(tmp_path / "layout", [layer({f"../../../../../..{tmp_path}/out": b"x"})])
    done = agent.cli("template", "build", "escape", "--image", image)
    assert done.returncode == 125
    assert b"outside" in done.stderr
    assert not (tmp_path / "out").exists()
    assert agent.http.get("/v1/templates/escape").status_code == 404


def test_bad_builds_are_refused_by_cause(agent, tmp_path):
    def upload(http, fields, piece=b"", offset=0):
        return refusal(http.post("/v1/builds/image", content=image_frames(fields, piece, offset)))

    def start(http, **fields):
        return refusal(http.post("/v1/builds", json={"from": "base"} | fields))

    small = {"disk_mb": 8, "memory_mb": 256}
    with Tenant(agent, "builder") as tenant, Tenant(agent, "tiny") as tiny:
        for (status, message), wanted, words in [
            (start(tenant.http, name="base"), 409, "built in"),
            (start(tenant.http, name="../up"), 400, '"name"'),
            (start(tenant.http, cpu=3), 403, "over 2 CPUs"),
            (start(tenant.http, memory_mb=65536), 400, "more than this host's"),
            (refusal(tenant.http.delete("/v1/templates/base")), 409, "built in"),
            (upload(tenant.http, {"disk_mb": 16385}), 403, "over 16 GiB"),
            (upload(tenant.http, small, b"x", 8 << 20), 400, "beyond"),
            (upload(tenant.http, small, b"x", 2**64 - 1), 400, "beyond"),
            (upload(tiny.http, small, b"x" * (2 << 20)), 429, "has stored"),
            (upload(tenant.http, small, b"no file system"), 409, "cannot mount /dev/vda"),
        ]:
            assert (status, words in message) == (wanted, True), message
        assert tenant.get("/v1/sandboxes") == []

        frames = image_frames(small | {"user": "absent"}, empty_disk(tmp_path, "8M"))
        sandbox = accepted(tenant.http.post("/v1/builds/image", content=frames))["id"]
        status, message = refusal(
            tenant.http.post("/v1/templates", json={"name": "x", "sandbox_id": sandbox})
        )
        assert (status, 'the user "absent"' in message) == (400, True), message

    for flags, words in [
        ([], b"either --image or --from"),
        (["--from", "base", "--disk", "8G"], b"--disk is for --image"),
        (["--from", "base", "--memory", "lots"], b"such as 512M"),
        (["--image", f"oci:{tmp_path}/missing"], b"missing"),
    ]:
        done = agent.cli("template", "build", "bad", *flags)
        assert (done.returncode, words in done.stderr) == (125, True), done.stderr
