"""Commands in a lasting sandbox: what outlives them, what ends them, and their limits."""

import base64
import contextlib
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.agents import wait_for
from tests.e2e.replies import out_of_time

OWN_CGROUP = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"


def outcome(reply):
    return reply["exit_code"], reply["stdout"], reply["stderr"]


def is_running(box, command_line):
    return box.exec(f"pgrep -fx '{command_line}'")["exit_code"] == 0


def events_in(lines):
    for line in lines:
        if line.startswith("event:"):
            yield line.removeprefix("event:").strip(), json.loads(next(lines).removeprefix("data:"))


@contextlib.contextmanager
def streaming(agent, box, cmd, **fields):
    request = {"cmd": cmd, "timeout_seconds": 300, **fields}
    with agent.http.stream("POST", box.url("/exec/stream"), json=request) as response:
        assert response.status_code == 200
        yield events_in(response.iter_lines())


def test_a_command_has_its_streams_folder_variables_and_exit_code(box):
    cmd = 'cat; echo "$0 $PWD $A"; echo err >/dev/stderr; exit 7'
    reply = box.exec(cmd, stdin="in\n", cwd="/etc", env={"A": "a 'b' $c"})
    assert outcome(reply) == (7, "in\nbash /etc a 'b' $c\n", "err\n")
    assert box.out("mkdir -p below; cat; pwd") == "/workspace\n"
    assert box.exec("pwd", cwd="below/")["stdout"] == "/workspace/below\n"
    assert box.out("\ufeffif true; then\r\n  echo typed\r\nfi\r\n") == "typed\n"


@pytest.mark.parametrize("cwd", ["/no/such", "/etc/passwd"])
def test_a_cwd_that_is_no_folder_is_refused_by_name(box, cwd):
    response = box.request("POST", "/exec", json={"cmd": "true", "cwd": cwd})
    assert response.status_code == 400
    assert f"{cwd} as cwd" in response.json()["error"]


def test_a_signal_and_a_missing_program_have_the_shells_codes(box):
    assert box.exec("kill -9 $$")["exit_code"] == 137
    for program in ("no-such-program", "--version"):
        reply = box.exec(program)
        assert reply["exit_code"] == 127
        assert f"{program}: command not found" in reply["stderr"]


def test_a_background_child_lives_on_and_can_write_without_end(box):
    child = "(read -r <go; head -c 1M /dev/zero && echo more >&2 && echo survived >go)"
    assert outcome(box.exec(f"mkfifo go; {child} & echo started")) == (0, "started\n", "")
    assert box.out("echo >go; cat go; rm go") == "survived\n"

    assert box.exec("yes chatter >&2 & echo started")["stdout"] == "started\n"
    assert outcome(box.exec("kill $(pgrep -x yes)")) == (0, "", "")


def test_nothing_is_left_of_a_command_once_its_children_have_ended(box):
    def held():
        return box.out("ls /proc/1/fd | wc -l; ls -d /sys/fs/cgroup/code/*/ | wc -l").split()

    before = held()
    child = box.out("sleep 600 & echo $!").strip()
    box.out(f"kill {child}; while [ -e /proc/{child} ]; do sleep 0.1; done")
    wait_for(
        lambda: all(int(now) <= int(then) for now, then in zip(held(), before, strict=True)),
        "its descriptors and its cgroup to go",
    )


def test_a_timeout_ends_every_descendant_and_keeps_the_output_so_far(box):
    reply = box.exec(
        "printf 'so far'; trap '' TERM; setsid sleep 601 & sleep 601", timeout_seconds=3
    )
    assert outcome(reply) == (124, "so far", out_of_time(3))
    assert reply["timed_out"]
    assert not is_running(box, "sleep 601")


def test_a_client_that_hangs_up_ends_every_descendant(agent, box):
    with streaming(agent, box, "setsid sh -c 'echo up; exec sleep 602' & sleep 602") as events:
        assert next(events) == ("stdout", {"chunk": "up\n"})
    wait_for(lambda: not is_running(box, "sleep 602"), "the command to be killed")


def test_bytes_that_are_not_text_are_replaced_or_come_exactly_in_base64(box):
    assert box.out(r"printf 'a\377b\0'") == "a\ufffdb\0"
    reply = box.exec(
        "head -c 4096 /dev/urandom | tee noise; sha256sum noise >&2", encoding="base64"
    )
    digest = base64.b64decode(reply["stderr"]).split()[0].decode()
    assert hashlib.sha256(base64.b64decode(reply["stdout"])).hexdigest() == digest


def test_streamed_text_is_never_split_within_a_character(agent, box):
    cmd = r"printf '\360\237'; sleep 0.3; printf '\231\202'; yes 'я語🙂' | head -n 30000"
    with streaming(agent, box, cmd) as events:
        *output, (last, ending) = events
    assert "".join(data["chunk"] for _, data in output) == "🙂" + "я語🙂\n" * 30000
    assert (last, ending["exit_code"]) == ("exit", 0)


def test_endless_output_is_capped_and_marked_and_the_agent_holds_none_of_it(agent, box):
    before = agent.usage()["resident_bytes"]
    reply = box.exec("yes | head -c 32M", max_output_bytes=1000)
    assert (reply["exit_code"], reply["truncated"]) == (0, True)
    assert agent.usage()["resident_bytes"] - before < 16 << 20
    reply = box.exec("yes", timeout_seconds=3, max_output_bytes=1000)
    assert (reply["exit_code"], reply["truncated"]) == (124, True)
    assert reply["stdout"].startswith("y\ny\n")
    assert len(reply["stdout"]) < 2000


def test_a_command_of_a_megabyte_with_quotes_and_newlines_runs_as_written(box):
    text = ("'\"$x`y`\\ " * 1000 + "\n") * 120
    reply = box.exec(f"sha256sum <<'END'\n{text}END\ncat; exit 3", stdin="in")
    assert outcome(reply) == (3, f"{hashlib.sha256(text.encode()).hexdigest()}  -\nin", "")


def test_commands_run_at_once(box):
    count = 20
    box.out("mkdir arrived; mkfifo gate")
    with ThreadPoolExecutor(count) as pool:
        cmd = "exec 3<>gate; : >arrived/{0}; read -rn1 -u3; echo {0}"
        replies = pool.map(box.out, map(cmd.format, range(count)))
        wait_for(lambda: len(box.out("ls arrived").split()) == count, "every command to start")
        box.out(f"printf %{count}s >gate")
        assert list(map(int, replies)) == list(range(count))


def test_a_command_goes_on_through_a_snapshot_and_unheard_in_a_fork(agent, box):
    with streaming(agent, box, "mkfifo turn; echo up; cat turn; hostname >turn") as events:
        assert next(events) == ("stdout", {"chunk": "up\n"})
        with box.fork() as child:
            assert child.out("echo child >turn; cat turn") == f"{child.id}\n"
        assert box.out("echo parent >turn; cat turn") == f"{box.id}\n"
        (_, output), (_, ending) = events
    assert (output["chunk"], ending["exit_code"]) == ("parent\n", 0)


def test_allocating_without_end_fails_the_offender_alone_and_says_why(agent):
    with agent.create() as box:
        neighbour = box.out("sleep 600 & echo $!")
        # A lower limit is met in the same way, and much sooner: a command's, then the sandbox's.
        for limit in (
            f"echo 16M >{OWN_CGROUP}/memory.max",
            "echo 64M >/sys/fs/cgroup/code/memory.max",
        ):
            reply = box.exec(f"{limit}; tail /dev/zero")
            assert reply["exit_code"] == 137
            assert "mayfly: out of memory" in reply["stderr"]
            assert outcome(box.exec(f"kill -0 {neighbour}")) == (0, "", "")


def test_forking_without_end_is_stopped_and_says_why_even_in_the_background(box):
    assert box.out(f"cd {OWN_CGROUP}; cat pids.max ../pids.max") == "1024\n4096\n"
    lower_limit = f"cd {OWN_CGROUP}; pwd; echo 20 >pids.max; bomb() {{ bomb | bomb & }}"

    refused = "until read -r _ count <pids.events && ((count)); do :; done"
    reply = box.exec(f"{lower_limit}; bomb & {refused}")
    assert "mayfly: too many processes" in reply["stderr"]
    wait_until_gone = "while [ -e {} ]; do sleep 0.1; done"
    assert outcome(box.exec(wait_until_gone.format(reply["stdout"].strip()))) == (0, "", "")

    cgroup = box.out(f"mkfifo /tmp/fuse; {lower_limit}; (read -r </tmp/fuse; bomb) &").strip()
    reply = box.exec("echo >/tmp/fuse; " + wait_until_gone.format(cgroup))
    assert reply["exit_code"] == 0
    assert reply["stderr"].startswith("mayfly: too many processes: what an earlier command left")


def test_filling_the_disk_fails_the_offender_and_says_why(box):
    reply = box.exec("fallocate -l 8G /big 2>&-; head -c 50M /dev/zero >/more")
    assert reply["exit_code"] == 1
    assert reply["stderr"].endswith("No space left on device\nmayfly: the sandbox's disk is full\n")
    assert outcome(box.exec(f": {'x' * 200_000}; echo works")) == (0, "works\n", "")
    response = box.request("PUT", "/fs", params={"path": "late"}, content=bytes(8 << 20))
    assert (response.status_code, response.json()["code"]) == (413, "too_large")
    box.out("rm /big /more; test ! -e late")


def test_the_sandbox_outlasts_the_end_of_every_process_and_of_its_workspace(box):
    assert box.out("kill -9 -1; kill -9 1; kill -SEGV 1; rm -r /workspace; echo alive") == "alive\n"
    assert box.out("pwd; ls -A") == "/workspace\n"


@pytest.mark.parametrize(
    ("cmd", "last_words"),
    [("reboot -f", "Restarting system"), ("echo c >/proc/sysrq-trigger", "Kernel panic")],
)
def test_a_reboot_or_a_panic_is_an_error_with_the_consoles_last_lines(agent, cmd, last_words):
    with agent.create() as box:
        error = box.request("POST", "/exec", json={"cmd": cmd, "timeout_seconds": 300}).json()
        assert error["code"] == "guest_failed"
        assert last_words in error["error"]
        assert box.call("GET", "")["status"] == "failed"
