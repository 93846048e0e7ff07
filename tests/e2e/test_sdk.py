"""The Python SDK against the real agent."""

import asyncio
import contextlib
import filecmp
import os
import subprocess
import sys
import tracemalloc
from datetime import UTC
from pathlib import PurePosixPath

import httpx
import pytest

import mayfly
from mayfly import AsyncSandbox, AsyncSnapshot, Exit, Sandbox, Snapshot, Stderr, Stdout
from tests.e2e import agents
from tests.e2e.agents import DEADLINE_SECONDS, wait_for
from tests.e2e.tenants import Tenant

# Lines end at none of these, and in a query each means something.
ODD_TEXT = "a b+c&d=%41#?\x85\u2028日本"
SLEEPERS = "grep -las '^sleep.60[1]' /proc/*/cmdline"


@pytest.fixture(scope="module")
def tenant(agent):
    with Tenant(agent, "sdk") as tenant, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAYFLY_API", agent.url)
        patch.setenv("MAYFLY_API_KEY", tenant.key)
        yield tenant


@pytest.fixture(scope="module")
def sandbox(tenant):
    with Sandbox.create("base", persistent=True, env={"KEPT": "yes"}) as shared:
        yield shared


def ids(things):
    return [each.id for each in things]


def test_the_example_runs_as_written(tenant, capsys):
    source = "open('table.csv', 'w').write('a,b\\n'); print('written')"

    print(mayfly.run("print(6 * 7)").stdout)

    with Sandbox.create(template="code-interpreter", ttl_seconds=120, metadata={"user": "17"}) as sbx:  # fmt: skip # noqa: E501
        sbx.filesystem.write("/workspace/job.py", source)
        done = sbx.exec("python3 job.py", timeout_seconds=30)
        table = sbx.filesystem.read("/workspace/table.csv")
        sbx.network.set_egress(default="deny", allow=["api.example.com:443"], block=[])
        url = sbx.preview_url(port=8000)

        assert sbx.network.get_egress() == mayfly.EgressPolicy("deny", ["api.example.com:443"], [])
        sbx.exec("setsid python3 -m http.server 8000 &")
        with httpx.Client(base_url=url, trust_env=False, timeout=DEADLINE_SECONDS) as browser:
            wait_for(lambda: browser.get("/table.csv").content == table, "the guest's server")
        sbx.close_preview(8000)
        sbx.close_preview(8000)
        assert tenant.get(f"/v1/sandboxes/{sbx.id}/ports") == []

    parent = Sandbox.create(template="base", persistent=True)
    snap = parent.snapshot()
    child = snap.fork(ttl_seconds=120)
    child.kill()

    assert capsys.readouterr().out == "42\n\n"
    assert (done.stdout, done.stderr, done.exit_code, table) == ("written\n", "", 0, b"a,b\n")
    assert (child.info.from_snapshot, child.info.ttl_seconds) == (snap.id, 120)
    assert {sbx.id, parent.id, child.id} & set(ids(Sandbox.list())) == {parent.id}
    parent.kill()
    snap.delete()


def test_a_call_takes_files_and_gives_back_decoded_artifacts_and_results(tenant):
    code = """
import sys
open("out.bin", "wb").write(open("in.bin", "rb").read()[::-1])
print(input(), sys.argv[1], open("note.txt").read())
class Picture:
    def _repr_png_(self): return b"\\x89PNG"
    def __repr__(self): return "a picture"
Picture()
"""
    files = {"in.bin": b"\xff\x00", "note.txt": "größe"}
    done = mayfly.run(code, template="base", files=files, stdin="in", args=("arg",), check=True)
    assert done.stdout == "in arg größe\n"
    assert done.artifacts == [mayfly.Artifact("out.bin", 2, "application/octet-stream", b"\0\xff")]
    assert [(each.text, each.png) for each in done.results] == [("a picture", b"\x89PNG")]


def test_a_command_gives_exact_bytes_and_fails_as_under_subprocess(sandbox):
    words = ["printf", "%s", "$(id); 'x'\n"]
    assert sandbox.exec(words).stdout == words[2]
    cmd = 'cat; echo " $KEPT $A $PWD"; printf "\\377" >&2'
    done = sandbox.exec(cmd, stdin="in", env={"A": "b"}, cwd="/tmp")
    assert (done.stdout, done.stderr, done.stderr_bytes) == ("in yes b /tmp\n", "\ufffd", b"\xff")
    assert sandbox.exec("seq 1000", max_output_bytes=100).truncated

    with pytest.raises(subprocess.CalledProcessError, match="exited with 3\nwhy") as failed:
        sandbox.exec("echo so far; echo why >&2; exit 3", check=True)
    assert (failed.value.returncode, failed.value.stdout) == (3, "so far\n")
    with pytest.raises(TimeoutError) as late:
        sandbox.exec("sleep 600", timeout_seconds=0.2, check=True)
    assert (late.value.returncode, late.value.result.timed_out) == (124, True)


def test_a_stream_comes_while_the_command_runs_and_closing_it_kills_the_command(sandbox):
    *output, last = sandbox.exec_stream(f"printf %s '{ODD_TEXT}'; printf err >&2; exit 4")
    assert "".join(each.text for each in output if isinstance(each, Stdout)) == ODD_TEXT
    assert [each for each in output if not isinstance(each, Stdout)] == [Stderr("err")]
    assert last == Exit(4, False, last.duration_ms, [], {})

    stream = sandbox.exec_stream("echo started; sleep 601", timeout_seconds=900)
    assert next(stream) == Stdout("started\n")
    wait_for(lambda: sandbox.exec(SLEEPERS).stdout, "the command to sleep")
    stream.close()
    wait_for(lambda: not sandbox.exec(SLEEPERS).stdout, "the command to be killed")


def test_files_behave_and_fail_as_local_ones_do(sandbox):
    files, path = sandbox.filesystem, PurePosixPath("folder", ODD_TEXT)
    written = files.write(path, "größe", mode=0o750)
    assert (written.name, written.size, written.mode) == (ODD_TEXT, 7, 0o750)
    assert files.listdir("folder") == [written] == [files.stat(path)]
    assert sandbox.exec(["cat", path]).stdout_bytes == files.read(path) == "größe".encode()
    assert [files.exists(each) for each in (path, "absent", path / "x")] == [True, False, False]

    with pytest.raises(FileNotFoundError, match="absent"):
        files.read("absent")
    with pytest.raises(IsADirectoryError):
        files.read("folder")
    with pytest.raises(NotADirectoryError):
        files.listdir(path)
    files.remove("folder")
    with pytest.raises(FileNotFoundError):
        files.remove("folder")


def test_a_large_file_goes_both_ways_without_being_held(sandbox, tmp_path):
    size, source, copy = 8 * 2**20, tmp_path / "source", tmp_path / "new folder/copy"
    source.write_bytes(os.urandom(size))
    source.chmod(0o755)
    tracemalloc.start()
    try:
        uploaded = sandbox.filesystem.upload(source, "large")
        sandbox.filesystem.download("large", copy)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (uploaded.size, uploaded.mode) == (size, 0o755)
    assert filecmp.cmp(source, copy, shallow=False)
    assert peak < size / 4
    sandbox.filesystem.remove("large")


def test_refusals_are_the_exceptions_that_python_has_for_them(agent, sandbox):
    for name in ("sb-" + "0" * 32, "..", "", f"{sandbox.id}/lifecycle", f"{sandbox.id}?"):
        with pytest.raises(LookupError):
            Sandbox.get(name)
    with pytest.raises(ValueError, match="timeout_seconds") as refused:
        sandbox.exec("true", timeout_seconds=-1)
    assert (refused.value.code, refused.value.status) == ("invalid_request", 400)
    assert isinstance(refused.value, mayfly.MayflyError)
    with pytest.raises(ValueError, match="timeuot"):
        list(sandbox.exec_stream("true", timeuot=1))
    with mayfly.Client(key="wrong") as client, pytest.raises(PermissionError):
        Sandbox.list(client=client)
    with Tenant(agent, "sdk", ["run"]) as narrow, pytest.raises(PermissionError, match="sandboxes"):
        Sandbox.list(client=mayfly.Client(key=narrow.key, keep_alive=False))


def test_a_session_goes_on_through_snapshots_forks_and_a_pause(tenant):
    label = {"label": ODD_TEXT}
    with Sandbox.create("base", ttl_seconds=900, metadata=label, writable=["/workspace"]) as parent:
        assert parent.info.created_at.tzinfo == UTC
        with pytest.raises(PermissionError):
            parent.filesystem.write("/etc/x", "")
        session = parent.session(env={"A": "6"})
        assert session.run("import os; x = int(os.environ['A']); print(x)").stdout == "6\n"
        assert session.run("1 / 0").error == "ZeroDivisionError: division by zero"
        assert session.run("while True: pass", timeout_seconds=0.5).timed_out
        parent.filesystem.write("file", "saved")

        with parent.snapshot() as snapshot:
            assert ids(Snapshot.list(sandbox_id=parent.id)) == [snapshot.id]
            assert Snapshot.get(snapshot.id).run("cat file", language="shell").stdout == "saved"
        assert Snapshot.list(sandbox_id=parent.id) == []

        with parent.fork(metadata={"role": "fork"}) as fork:
            assert fork.metadata == label | {"role": "fork", "fork_parent_id": parent.id}
            assert fork.attach_session(session.id).run("x * 7").results[0].text == "42"
        winner, loser = parent.fork_tree(2)
        with winner, loser:
            assert winner.promote(cleanup_siblings=True).deleted == [loser.id]
            assert ids(Sandbox.list(metadata=label)) == [parent.id, winner.id]

        parent.pause()
        assert parent.status == "paused"
        assert ids(Sandbox.list(status="paused")) == [parent.id]
        parent.resume()
        assert (parent.status, session.run("x").results[0].text) == ("running", "6")
        session.close()
        with pytest.raises(LookupError):
            session.run("x")
    with pytest.raises(LookupError):
        parent.refresh()


def test_the_log_and_the_time_limits_can_be_read(sandbox):
    sandbox.exec("echo to-the-console > /dev/console", check=True)
    assert any("to-the-console" in line for line in sandbox.follow_logs())
    assert "to-the-console" in sandbox.logs()
    assert sandbox.set_lifecycle(ttl_seconds=777).persistent
    assert sandbox.lifecycle().ttl_seconds == sandbox.refresh().info.ttl_seconds == 777


def test_the_async_classes_do_all_that_the_others_do(tenant, tmp_path):
    for name in ("Sandbox", "Filesystem", "Session", "Snapshot"):
        blocking, awaited = getattr(mayfly, name), getattr(mayfly, f"Async{name}")
        assert set(dir(blocking)) - set(dir(awaited)) <= {"__enter__", "__exit__"}

    async def commands(parent):
        # Neither can end unless both run at once.
        await parent.exec("mkfifo pipe", check=True)
        read, _ = await asyncio.gather(parent.exec("cat pipe"), parent.exec("echo hello > pipe"))
        assert read.stdout == "hello\n"
        events = [each async for each in parent.exec_stream("echo a; echo logged > /dev/console")]
        assert events == [Stdout("a\n"), Exit(0, False, events[-1].duration_ms, [], {})]
        async with contextlib.aclosing(parent.follow_logs()) as lines:
            while "logged" not in await anext(lines):
                pass
        assert "logged" in await parent.logs()

        sleeping = asyncio.create_task(parent.exec("sleep 601", timeout_seconds=900))
        while not (await parent.exec(SLEEPERS)).stdout:
            pass
        sleeping.cancel()
        while (await parent.exec(SLEEPERS)).stdout:
            pass

    async def files(parent):
        content = os.urandom(600_000)
        (tmp_path / "up").write_bytes(content)
        assert (await parent.filesystem.upload(tmp_path / "up", "a/b")).size == len(content)
        await parent.filesystem.download("a/b", tmp_path / "down")
        assert (tmp_path / "down").read_bytes() == content
        assert await parent.filesystem.listdir("a") == [await parent.filesystem.stat("a/b")]
        await parent.filesystem.remove("a")
        assert not await parent.filesystem.exists("a")
        await parent.filesystem.write("file", b"saved")

    async def network(parent):
        policy = await parent.network.set_egress(allow=["API.Example.com."])
        assert policy == await parent.network.get_egress()
        assert policy == mayfly.EgressPolicy(allow=["api.example.com"])
        assert await parent.preview_url(8000) == await parent.preview_url(port=8000)
        await parent.close_preview(8000)

    async def copies(parent, client):
        async with await parent.snapshot() as snapshot:
            [listed] = await AsyncSnapshot.list(sandbox_id=parent.id, client=client)
            assert listed.info == (await AsyncSnapshot.get(snapshot.id)).info
            assert (await snapshot.run("cat file", language="shell")).stdout == "saved"
            async with await snapshot.fork() as restored:
                assert await restored.filesystem.read("file") == b"saved"
        async with await parent.session() as session:
            await session.run("x = 42")
            async with await parent.fork() as fork:
                assert (await fork.attach_session(session.id).run("x")).results[0].text == "42"
        [only] = await parent.fork_tree(1)
        async with only:
            assert (await only.promote()).winner == only.id

    async def main():
        assert (await mayfly.run_async("echo 1", template="base", language="shell")).stdout == "1\n"
        async with mayfly.AsyncClient() as client:
            async with await AsyncSandbox.create("base", client=client) as parent:
                await parent.set_lifecycle(persistent=True)
                assert (await parent.lifecycle()).persistent
                await commands(parent)
                await files(parent)
                await network(parent)
                await copies(parent, client)
                await parent.pause()
                assert ids(await AsyncSandbox.list(status="paused")) == [parent.id]
                await parent.resume()
                assert (await parent.refresh()).status == "running"
            with pytest.raises(LookupError):
                await AsyncSandbox.get(parent.id, client=client)

    asyncio.run(main())


def test_with_no_address_an_agent_is_started_and_again_after_it_has_ended(tmp_path):
    env = agents.clean_environment(tmp_path / "state", PATH="/usr/bin:/bin")
    script = """
import subprocess, sys, mayfly
client = mayfly.Client()
for _ in range(2):
    print(mayfly.Sandbox.list(client=client))
    subprocess.run([sys.argv[1], "stop"], check=True)
"""
    command = [sys.executable, "-c", script, agents.MAYFLY]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    agents.mayfly("stop", env=env)
    assert (done.returncode, done.stdout) == (0, "[]\n[]\n"), done.stderr
