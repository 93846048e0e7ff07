"""Shell and Node in a single call: processes, limits, files and what the image holds."""

import hashlib
import random
import time

import pytest

from tests.e2e.replies import artifacts, encoded, out_of_time, outcome


@pytest.fixture
def shell(run):
    return lambda code, **fields: run(code, language="shell", **fields)


def test_the_two_streams_and_the_exit_code_come_back(shell):
    assert outcome(shell("echo out; echo err >/dev/stderr; exit 7")) == (7, "out\n", "err\n")


def test_a_background_child_does_not_hold_up_the_call(shell):
    reply = shell("sleep 600 & echo started")
    assert (reply["exit_code"], reply["stdout"], reply["truncated"]) == (0, "started\n", False)
    assert "still running in the background: sleep" in reply["stderr"]
    assert not reply["timed_out"]


def test_a_background_child_that_never_stops_writing_does_not_either(shell):
    reply = shell("yes >&2 & while :; do echo; done >log & echo started")
    assert (reply["exit_code"], reply["stdout"]) == (0, "started\n")


def test_a_timeout_ends_every_descendant_and_keeps_the_output_and_files_so_far(shell):
    code = """
        echo kept >a; printf before; trap '' TERM
        sleep 600 | setsid sh -c 'read line; echo survived'
    """
    reply = shell(code, timeout_seconds=5)
    assert outcome(reply) == (124, "before", out_of_time(5))
    assert reply["timed_out"]
    assert artifacts(reply) == {"a": b"kept\n"}


def test_bytes_that_are_not_text_become_replacement_characters(shell):
    assert shell(r"printf 'a\377b\0'")["stdout"] == "a\ufffdb\0"


def test_long_text_in_any_script_arrives_whole(shell):
    assert shell("yes 'я語🙂' | head -n 30000")["stdout"] == "я語🙂\n" * 30000


def test_endless_output_is_capped_and_marked(shell):
    reply = shell("yes", timeout_seconds=5, max_output_bytes=1000)
    assert (reply["exit_code"], reply["truncated"]) == (124, True)
    assert reply["stdout"].startswith("y\ny\n")
    assert len(reply["stdout"]) < 2000


def test_with_no_stdin_a_reader_sees_the_end_of_the_file(shell):
    assert outcome(shell("cat; echo done")) == (0, "done\n", "")


def test_stdin_larger_than_any_buffer_flows_through(shell):
    text = "0123456789abcde\n" * 60_000
    assert shell("cat", stdin=text)["stdout"] == text


def test_stdin_that_is_never_read_is_no_obstacle(shell):
    assert outcome(shell("echo done", stdin="x" * 2_000_000)) == (0, "done\n", "")


def test_a_signal_and_a_missing_program_have_the_shells_codes(shell):
    assert shell("kill -9 $$")["exit_code"] == 137
    reply = shell("no-such-program")
    assert reply["exit_code"] == 127
    assert "no-such-program: command not found" in reply["stderr"]


def test_a_command_of_a_megabyte_with_quotes_and_newlines_runs_as_written(shell):
    text = ("'\"$x`y`\\ " * 1000 + "\n") * 120
    reply = shell(f"sha256sum <<'END'\n{text}END\n")
    assert reply["stdout"].split()[0] == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("shell", "#!/bin/bash\nif true; then\n  echo 'a\nb'\nfi\n"),
        ("node", "#!/usr/bin/env node\nconsole.log(`a\nb`)\n"),
    ],
)
def test_a_script_with_a_byte_order_mark_and_crlf_runs_like_a_clean_one(run, language, code):
    reply = run("\ufeff" + code.replace("\n", "\r\n"), language=language)
    assert outcome(reply) == (0, "a\nb\n", "")


def test_node_imports_from_the_workspace(run):
    code = "import { n } from './n.mjs'; console.log(await n); process.exitCode = 3"
    reply = run(code, language="node", files=encoded({"n.mjs": b"export const n = 42"}))
    assert outcome(reply) == (3, "42\n", "")
    assert reply["artifacts"] == []


def test_allocating_without_end_fails_the_offender_and_says_why(shell):
    # A lower limit is met in the same way, and much sooner.
    code = "echo 16M >/sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup)/memory.max; "
    reply = shell(code + "tail /dev/zero; echo $?")
    assert reply["stdout"] == "137\n"
    assert "\nmayfly: out of memory" in reply["stderr"]


def test_forking_without_end_is_stopped_and_says_why(shell):
    reply = shell("""
        cd /sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup); echo 20 >pids.max
        f() { f | f & }; f &
        until read -r _ refused <pids.events && ((refused)); do :; done
    """)
    assert "mayfly: too many processes" in reply["stderr"]


def test_code_starts_under_limits_that_leave_room_for_the_guests_own_process(shell):
    code = "cd /sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup); cat pids.max memory.max"
    tasks, memory = map(int, shell(code)["stdout"].split())
    assert tasks == 1024
    assert 512 << 20 < memory < 960 << 20


def test_filling_the_disk_fails_the_offender_and_says_why(shell):
    reply = shell("echo kept >a; fallocate -l 8G /big 2>&-; head -c 50M /dev/zero >/more")
    assert reply["exit_code"] == 1
    assert reply["stderr"].endswith("No space left on device\nmayfly: the sandbox's disk is full\n")
    assert artifacts(reply) == {"a": b"kept\n"}


def test_killing_every_process_spares_the_one_that_reports(shell):
    assert outcome(shell("kill -9 -1; kill -9 1; kill -SEGV 1; echo alive")) == (0, "alive\n", "")


def test_orphans_are_reaped(shell):
    code = "id=$(true & echo $!); while [ -e /proc/$id ]; do sleep 0.01; done; echo gone"
    assert shell(code)["stdout"] == "gone\n"


def test_artifacts_are_the_regular_files_that_were_made_or_changed(shell):
    files = {"same": b"1", "changed": b"1", "removed": b"1", "/etc/elsewhere/x": b"2"}
    code = """
        printf 2 >changed; rm removed; mkdir -p 'a b/__pycache__'; cp /etc/elsewhere/x 'a b/é'
        : >empty; : >'a b/__pycache__/m.pyc'; mkfifo fifo; ln -s /etc/passwd link; ln -s /etc etc
    """
    reply = shell(code, files=encoded(files))
    assert artifacts(reply) == {"changed": b"2", "a b/é": b"2", "empty": b""}


def test_a_large_file_goes_in_and_comes_out_unchanged(shell):
    content = random.Random(1).randbytes(3_000_001)
    reply = shell("mv in out", files=encoded({"in": content}))
    assert artifacts(reply) == {"out": content}


def test_a_workspace_replaced_by_a_link_has_no_artifacts(shell):
    reply = shell("cd /; rm -r workspace; ln -s /etc workspace")
    assert (reply["exit_code"], reply["artifacts"]) == (0, [])


def test_files_too_deep_to_open_are_reported(run):
    code = "import os\nfor _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)\nopen('f', 'w')"
    assert run(code)["stderr"].startswith("mayfly: some files in /workspace are left out")


def test_the_environment_is_a_small_fixed_one_and_the_requests(shell):
    lines = shell("env; ls -A", env={"GREETING": "a 'b' $c"})["stdout"].splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    fixed = {"HOME", "LANG", "PATH", "PYTHONUNBUFFERED", "USER"}
    assert variables.keys() == fixed | {"PWD", "SHLVL", "_", "GREETING"}
    assert (variables["PWD"], variables["GREETING"]) == ("/workspace", "a 'b' $c")


def test_each_call_has_the_time_and_a_name_and_randomness_of_its_own(shell):
    code = "date +%s; hostname; head -c 16 /dev/urandom | base64; hostname -i >/dev/null"
    before = time.time()
    replies = [shell(code), shell(code)]
    first, second = (reply["stdout"].split() for reply in replies)
    assert [reply["exit_code"] for reply in replies] == [0, 0]
    assert before - 5 <= int(first[0]) <= time.time() + 5
    assert first[1] != second[1]
    assert first[2] != second[2]


def test_the_base_template_has_its_tools(shell):
    code = (
        "set -e; node -v; npm -v; uv -V; git --version; curl -V; test -s /etc/ssl/certs/ca-c*.crt"
    )
    reply = shell(code, template="base")
    assert reply["exit_code"] == 0, reply["stderr"]
    assert int(reply["stdout"].split(".")[0].removeprefix("v")) >= 20


def test_an_image_holds_none_of_the_build_machines_settings(shell):
    code = """
        cat /etc/hostname /etc/resolv.conf /etc/machine-id; grep -v localhost /etc/hosts
        ls -A /tmp /usr/local/share/ca-certificates | grep -v -e : -e '^$'
        grep -ril -e proxy -e index-url /etc/apt /etc/pip.conf; ls -d /supplies 2>&-
    """
    assert shell(code)["stdout"] == "mayfly\nnameserver 192.0.0.1\n"


@pytest.mark.parametrize(
    ("command", "last_words"),
    [("reboot -f", "Restarting system"), ("echo c >/proc/sysrq-trigger", "Kernel panic")],
)
def test_a_reboot_or_a_panic_is_an_error_with_the_consoles_last_lines(agent, command, last_words):
    error = agent.post(command, language="shell", timeout_seconds=300).json()
    assert error["code"] == "guest_failed"
    assert last_words in error["error"]


def test_an_input_that_cannot_be_written_is_an_error_that_names_it(agent):
    response = agent.post("1", files=encoded({"/etc": b"x" * 1_000_000}))
    assert response.status_code == 400
    assert "cannot write /etc in the sandbox: is a directory" in response.json()["error"]
