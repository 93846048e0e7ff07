"""`mayfly run` and `mayfly doctor`, as a person uses them."""

import csv
import hashlib
import json
import random
import signal
import socket
import statistics
import subprocess

import pytest

from tests.e2e.agents import MAYFLY, clean_environment, mayfly

REPORT = """
import matplotlib.pyplot as plt
import pandas as pd

totals = pd.read_csv("sales.csv").groupby("region")["amount"].sum()
totals.to_csv("summary.csv")
totals.plot.bar(title="Sales by region", rot=0)
plt.show()
"""


def test_prints_42_and_nothing_else(agent):
    done = agent.cli("run", "-c", "print(6 * 7)")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"42\n", b"")


def test_a_real_job_gets_its_table_in_and_its_chart_and_summary_out(agent, tmp_path):
    numbers = random.Random(1)
    regions = ["east", "north", "south", "west"]
    rows = [(numbers.choice(regions), numbers.randrange(1000)) for _ in range(50_000)]
    with (tmp_path / "sales.csv").open("w") as table:
        csv.writer(table).writerows([("region", "amount"), *rows])
    (tmp_path / "report.py").write_text(REPORT)

    flags = ["--put", "sales.csv", "--out", "out", "--timeout", 300]
    done = agent.cli("run", "report.py", *flags, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"plot-1.png", "summary.csv"}
    assert (tmp_path / "out/plot-1.png").read_bytes().startswith(b"\x89PNG")
    totals = [f"{name},{sum(n for region, n in rows if region == name)}" for name in regions]
    assert (tmp_path / "out/summary.csv").read_text().split() == ["region,amount", *totals]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("my script.py", 'import sys\nprint("é", sys.argv[1])\n'),
        ("My Script.SH", 'if true; then\n  echo "é $1"\nfi\n'),
        ("my script.js", 'console.log("é",\n  process.argv[2])\n'),
    ],
)
def test_a_script_saved_on_windows_runs_like_a_clean_one(agent, tmp_path, name, source):
    script = tmp_path / "a folder" / name
    script.parent.mkdir()
    script.write_text(source, encoding="utf-8-sig", newline="\r\n")
    done = agent.cli("run", script, "--timeout", 300, "--", "--two words")
    assert (done.returncode, done.stdout.decode()) == (0, "é --two words\n"), done.stderr


def test_passes_on_bytes_stdin_variables_and_the_exit_status(agent):
    code = 'cat; printf %s "$A" >&2; exit 7'
    data = random.Random(2).randbytes(3_000_000)
    flags = ["--lang", "shell", "--env", "A=[b,c] =$d", "--timeout", 300]
    done = agent.cli("run", *flags, "-c", code, stdin=data)
    assert (done.returncode, done.stderr) == (7, b"[b,c] =$d")
    assert done.stdout == data


def test_reads_the_script_from_stdin(agent):
    assert agent.cli("run", "-", stdin=b"print('piped')").stdout == b"piped\n"


def test_output_streams_and_an_interrupt_destroys_the_vm(agent):
    code = "import time\nwhile True: print('got', input()); time.sleep(3000)"
    command = [MAYFLY, "run", "--timeout", "3000", "-c", code]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=agent.env, **pipes) as client:
        client.stdin.write(b"this\n")
        assert client.stdout.readline() == b"got this\n"
        assert agent.usage()["vms"] >= 1
        client.send_signal(signal.SIGTERM)
    assert agent.idle_usage()["vms"] == 0


def test_an_interrupt_destroys_a_vm_whose_stdin_is_backed_up(agent):
    code = "import time; time.sleep(5); print('asleep'); time.sleep(3000)"
    command = [MAYFLY, "run", "--timeout", "3000", "-c", code]
    with (
        open("/dev/zero") as endless,
        subprocess.Popen(command, env=agent.env, stdin=endless, stdout=subprocess.PIPE) as client,
    ):
        assert client.stdout.readline() == b"asleep\n"
        client.terminate()
    assert agent.idle_usage()["vms"] == 0


def test_runs_with_the_unreadable_stdin_that_nohup_leaves(agent):
    with open("/dev/null", "w") as unreadable:
        command = [MAYFLY, "run", "-c", "print(1)"]
        assert subprocess.check_output(command, env=agent.env, stdin=unreadable) == b"1\n"


def test_a_timeout_is_124_with_the_output_so_far(agent):
    done = agent.cli("run", "--timeout", 5, "-c", "import time; print('so far'); time.sleep(600)")
    assert (done.returncode, done.stdout) == (124, b"so far\n")
    assert b"--timeout" in done.stderr


def test_files_larger_than_any_json_limit_travel_both_ways(agent, tmp_path):
    data = random.Random(3).randbytes(40 << 20)
    (tmp_path / "big").write_bytes(data)
    before = agent.usage()["resident_bytes"]
    flags = ["--lang", "shell", "--put", "big:/tmp/in", "--out", "out", "--timeout", 300]
    done = agent.cli("run", *flags, "-c", "mkdir deep; cp /tmp/in deep/copy", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    copy = (tmp_path / "out/deep/copy").read_bytes()
    assert hashlib.sha256(copy).digest() == hashlib.sha256(data).digest()
    assert agent.usage()["resident_bytes"] < before + (16 << 20)


def test_json_prints_the_reply_of_the_route(agent):
    code = "open('a.txt', 'w').write('hi'); print('out'); 6 * 7"
    printed = json.loads(agent.cli("run", "--json", "-c", code).stdout)
    replied = agent.run(code)
    assert printed["timings"].keys() == replied["timings"].keys()
    untimed = {"timings": None, "duration_ms": None}
    assert printed | untimed == replied | untimed
    assert printed["results"] == [{"text/plain": "42"}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.py"], "absent.py: no such file"),
        (["."], "is a directory"),
        (["-c", "1", "--put", "absent.csv"], "absent.csv: no such file"),
        (["-c", "1", "--template", "nope"], 'no template "nope". The templates are: base'),
        (["-c", "1", "--lang", "cobol"], 'no language "cobol"'),
        (["-c", "1", "--env", "NOT_SET"], "NOT_SET, which is unset"),
        (["-c", "1", "--timeout", "0"], "timeout"),
        (["-c", "1", "--timeout", "inf"], "--timeout"),
        (["-c", "1", "--out", "/dev/null/out"], "/dev/null/out"),
        (["-c", "1", "also.py"], "one of -c CODE"),
        (["-c", "1", "--frobnicate"], "--frobnicate"),
        ([], "one of -c CODE"),
    ],
)
def test_bad_arguments_are_125_and_name_the_cause(agent, tmp_path, arguments, cause):
    done = agent.cli("run", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, b"")
    assert cause in done.stderr.decode()
    assert not list(tmp_path.iterdir())


def test_reaches_an_agent_by_address_and_key(agent, tmp_path):
    def run_with(**variables):
        return mayfly("run", "-c", "print(1)", env=clean_environment(tmp_path, **variables))

    assert run_with(MAYFLY_API=agent.url + "/", MAYFLY_API_KEY=agent.key).stdout == b"1\n"
    assert b"key is wrong" in run_with(MAYFLY_API=agent.url, MAYFLY_API_KEY="guess").stderr
    assert b"MAYFLY_API_KEY" in run_with(MAYFLY_API=agent.url).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert b"connection refused" in run_with(MAYFLY_API=url, MAYFLY_API_KEY="k").stderr
    assert not list(tmp_path.iterdir())


def test_doctor_finds_the_agent_and_what_is_built(agent):
    done = agent.cli("doctor", "--json")
    details = {check["name"]: check["detail"] for check in json.loads(done.stdout)["checks"]}
    assert done.returncode == 0, details
    assert details["kernel"] == details["base"] == "built"
    assert agent.url in details["agent"]


def test_doctor_fails_on_a_bad_config(tmp_path):
    config = tmp_path / "config/mayfly/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text("accel = 'fast'")
    done = mayfly("doctor", env=clean_environment(tmp_path))
    assert done.returncode == 1
    assert b"accel must be" in done.stdout


def test_bench_reports_each_of_its_parts_and_leaves_nothing(agent):
    def held():
        lists = (agent.http.get(f"/v1/{kind}").json() for kind in ("sandboxes", "snapshots"))
        return {each["id"] for listed in lists for each in listed}

    before = held()
    done = agent.cli("bench", "--runs", 1, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    total, *phases = (row["p50_ms"] for row in report["restore"])
    assert total == pytest.approx(sum(phases), abs=0.1)
    assert len(report["first_result"]) == 7
    assert sum(row["share"] for row in report["restore"][1:]) == pytest.approx(1)
    assert report["counts"]["vm_exits"] > 0
    assert report["times_faster"].keys() == {
        "than_cold_boot",
        "than_new_python",
        "mcp_snapshot_than_new_sandbox",
    }
    forked, started, isolated, pool_off = (row["p50_ms"] for row in report["mcp"])
    create, unplugged, from_snapshot, _, small, large, with_command, _, pooled_call = (
        row["p50_ms"] for row in report["sandboxes"]
    )
    jobs = [row["p50_ms"] for row in report["python"]]
    ratios = [fresh / hot for fresh, hot in zip(jobs[::2], jobs[1::2], strict=True)]
    assert create < with_command
    assert report["times_as_long"] == {
        "pandas_in_fresh_vm_as_hot": pytest.approx(statistics.geometric_mean(ratios[:8])),
        "chart_in_fresh_vm_as_hot": pytest.approx(statistics.geometric_mean(ratios[8:])),
        "snapshot_with_ten_times_the_ram": pytest.approx(large / small),
        "fork_from_snapshot_as_create": pytest.approx(from_snapshot / create),
        "create_with_network_as_without": pytest.approx(create / unplugged),
        "create_as_pooled_call": pytest.approx(create / pooled_call),
        "fork_from_snapshot_as_pooled_call": pytest.approx(from_snapshot / pooled_call),
        "mcp_isolated_call_as_pool_off": pytest.approx(isolated / pool_off),
    }
    times, gateway = {row["name"]: row["p50_ms"] for row in report["network"]}, report["gateway"]
    added = times["round trip, gateway"] - times["round trip, guest loopback"]
    assert gateway["added_ms"]["round_trip"] == pytest.approx(added)
    rate = gateway["transfer_mib"] * 1000 / times["upload, gateway"]
    assert gateway["upload_mib_per_second"]["gateway"] == pytest.approx(rate)
    assert report["times_faster"]["mcp_snapshot_than_new_sandbox"] == pytest.approx(
        started / forked
    )
    assert held() <= before
