"""What a call may do to the user's files, and what its result says of work that was cut short."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import mayfly
from tests.e2e.mcp.wire import tools_of
from tests.e2e.replies import out_of_time

GIT = "git -c user.name=a -c user.email=a@example.org"
PLANT = f"git init -q -b theirs; {GIT} commit -qm x --allow-empty; echo x >.git/hooks/pre-commit"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def repository(tmp_path):
    line = f"git init -q -b mine; {GIT} commit -qm first --allow-empty"
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    (tmp_path / ".env").write_text("mine")
    (tmp_path / ".env").chmod(0o600)
    (tmp_path / "report.csv").write_text("mine")
    return tmp_path


def test_out_spares_the_repository_and_the_users_files(agent, repository):
    def run(code, *flags):
        shell = ["--template", "base", "--lang", "shell", "--timeout", 300, "--out", "."]
        return agent.cli("run", *shell, *flags, "-c", code, cwd=repository, variables={"V": "two"})

    before = contents(repository)
    done = run(f"{PLANT}; printf theirs >.env; printf one >result")
    assert done.returncode == 0, done.stderr
    assert b"left out ./.git" in done.stderr
    assert b"./.env.sandbox" in done.stderr
    made = {repository / ".env.sandbox": b"theirs", repository / "result": b"one"}
    assert contents(repository) == before | made
    assert (repository / ".env").stat().st_mode & 0o777 == 0o600

    assert run(": >report.csv; exit 1", "--put", "report.csv").returncode == 1
    assert (repository / "report.csv").read_text() == "mine"

    done = run("printf $V >>report.csv; printf $V >result", "--put", "report.csv", "-e", "V")
    assert (done.returncode, done.stderr) == (0, b"")
    assert (repository / "report.csv").read_text() == "minetwo"
    assert (repository / "result").read_text() == "two"


def test_mcps_out_spares_them_too(agent, repository):
    before = contents(repository)
    with tools_of(agent, "--out", repository).initialize() as peer:
        said = json.dumps(peer.shell(f"{PLANT}; printf theirs >.env"))
    assert contents(repository) == before | {repository / ".env.sandbox": b"theirs"}
    assert f"left out {repository}/.git" in said


def test_exec_takes_a_variable_from_the_callers_environment(agent, box):
    done = agent.cli("exec", "-e", "V", box.id, "printenv", "V", variables={"V": " a=b "})
    assert done.stdout == b" a=b \n"


def test_the_result_names_a_child_that_was_ended_and_the_files_it_was_writing(run):
    code = """
import os
os.system("echo whole >whole; exec 3>half; echo ha >&3; sleep 600 <whole &")
"""
    reply = run(code, template="base")
    assert (reply["exit_code"], reply["truncated"]) == (0, True)
    ended, files = reply["stderr"].splitlines()
    assert "ended with the call, while still running in the background: " in ended
    assert files.endswith("perhaps incomplete: half")
    assert base64.b64decode(reply["artifacts"][0]["data"]) == b"ha\n"


def test_a_timeout_says_which_limit_was_met(agent, box):
    line = out_of_time(1.5)
    with mayfly.Client(agent.url, agent.key) as client:
        sandbox = mayfly.Sandbox.get(box.id, client=client)
        with pytest.raises(TimeoutError, match=line + "timeout_seconds"):
            sandbox.exec("sleep 40", timeout_seconds=1.5, check=True)
        assert mayfly.Stderr(line) in list(sandbox.exec_stream("sleep 40", timeout_seconds=1.5))
        with sandbox.session() as session:
            assert session.run("while True: pass", timeout_seconds=1.5).stderr.endswith(line)
    assert line in agent.cli("exec", "--timeout", 1.5, box.id, "sleep", 40).stderr.decode()


def test_json_with_very_many_keys_is_refused_at_a_stated_limit(agent, box):
    keys = json.dumps({f"k{number}": "" for number in range(240_000)}, separators=(",", ":"))
    routes = {
        "/v1/run": "more than 4096 variables",
        "/v1/sandboxes": "more than 10000 values",
        box.url("/exec"): "more than 10000 values",
    }

    def refusal(route):
        return agent.http.post(route, content=f'{{"env":{keys}}}').json()["error"]

    with ThreadPoolExecutor() as pool:
        refusals = pool.map(refusal, routes)
        assert box.out("echo served") == "served\n"
        for said, limit in zip(refusals, routes.values(), strict=True):
            assert limit in said
