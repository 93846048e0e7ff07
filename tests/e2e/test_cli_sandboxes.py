"""The commands for sandboxes, snapshots, keys and the audit log, as a person uses them."""

import json
import os
import random
import re
import shutil
import signal
import stat
import subprocess

import pytest

from tests.e2e.agents import MAYFLY, clean_environment, mayfly, wait_for


@pytest.fixture
def cli(agent, tmp_path):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*arguments, **options):
        done = agent.cli(*arguments, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    return run


def tree(root):
    return {
        os.fsencode(path.relative_to(root)): (
            stat.S_IMODE(path.stat().st_mode),
            path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
        if not path.is_symlink()
    }


def test_a_sandbox_is_made_listed_paused_resumed_and_killed(agent, cli):
    label = "note=a&b=c \x1b[2J\né"
    flags = ["--ttl", "1h", "--max-lifetime", "2d", "--label", label, "--env", "A=[b,c]"]
    made = cli("create", "base", *flags, "--writable", "/srv")
    assert re.fullmatch(r"sb-[0-9a-f]{32}\n", made)
    name = made.strip()
    (listed,) = json.loads(cli("ls", "--json", "--label", label))
    assert (listed["id"], listed["writable"]) == (name, ["/srv"])
    assert (listed["ttl_seconds"], listed["max_lifetime_seconds"]) == (3600, 172800)
    assert cli("exec", name[3:12].upper(), "printenv", "A") == "[b,c]\n"

    assert cli("pause", name[:12]) == made
    assert cli("ls", "-q", "--status", "running", "--label", label) == ""
    titles, row = cli("ps", "-a", "-f", "status=Paused", "-f", f"label={label}").splitlines()
    assert titles.split() == ["ID", "TEMPLATE", "STATUS", "CREATED", "TTL", "LABELS"]
    assert row.split()[:3] == [name[:15], "base", "paused"]
    assert row.endswith(r"note=a&b=c \x1b[2J é")
    assert [each["status"] for each in json.loads(cli("resume", "--json", name))] == ["running"]

    done = agent.cli("rm", "absent", name)
    assert (done.returncode, done.stdout.decode()) == (125, made)
    assert b'no sandbox "absent"' in done.stderr
    assert name not in cli("ls", "-q")


def test_snapshots_and_forks_start_where_the_sandbox_was(cli, box):
    box.exec("echo before > state")
    snapshot = cli("snapshot", box.id).strip()
    box.exec("echo after > state")
    assert cli("snapshot", "ls", "-q", "--sandbox", box.id[:12]).split() == [snapshot]
    assert snapshot[:17] in cli("snapshot", "ls")

    children = [
        *cli("fork", snapshot[5:14], "--count", 2).split(),
        cli("create", "--from-snapshot", snapshot[:14]).strip(),
        *cli("fork", box.id, "--ttl", "10m").split(),
    ]
    states = [cli("exec", child, "cat", "state") for child in children]
    assert states == ["before\n"] * 3 + ["after\n"]
    assert cli("kill", *children).split() == children
    code = "print(open('state').read().strip())"
    assert cli("run", "--from-snapshot", snapshot[:14], "-c", code) == "before\n"

    cli("snapshot", "rm", snapshot)
    assert snapshot not in cli("snapshot", "ls", "-q")


def test_exec_keeps_arguments_as_text_and_leaves_flags_to_the_command(cli, box):
    words = ["", "it's $HOME `id` *", "a\nb", "[c,d]", "--", "-t", "--help", "ls", "++"]
    printed = cli("exec", box.id, "printf", "<%s>", *words)
    assert printed == "".join(f"<{word}>" for word in words)
    assert cli("exec", box.id, "--", "ls", "-d", "/tmp") == "/tmp\n"
    assert cli("exec", "-w", "/tmp", "-e", "A=b& c", box.id, "-c", "echo $PWD $A") == "/tmp b& c\n"
    long = "é'" * 20_000
    assert cli("exec", "-i", box.id, "sh", "-c", 'cat; echo "$0"', long, stdin=b">") == f">{long}\n"


def test_exec_passes_on_exact_bytes_and_the_exit_status(agent, cli, box):
    data = random.Random(1).randbytes(8_000_000)
    done = agent.cli("exec", "-i", box.id, "-c", r"cat; printf '\xff' >&2; exit 7", stdin=data)
    assert (done.returncode, done.stderr) == (7, b"\xff")
    assert done.stdout == data
    assert cli("exec", box.id, "cat", stdin=b"only with -i") == ""
    assert cli("exec", "-i", box.id, "head", "-c", 1, stdin=b"x" * len(data)) == "x"
    assert agent.cli("exec", box.id, "no-such-program").returncode == 127

    done = agent.cli("exec", "--json", "--timeout", 5, box.id, "-c", "echo so far; sleep 600")
    reply = json.loads(done.stdout)
    assert reply.keys() == box.exec("true").keys()
    assert (done.returncode, reply["timed_out"], reply["stdout"]) == (124, True, "so far\n")


@pytest.mark.parametrize("stdin", ["/dev/null", "/dev/zero"])
def test_an_interrupt_kills_the_command_even_with_stdin_backed_up(agent, box, stdin):
    command = [MAYFLY, "exec", "-i", box.id, "-c", "sleep 2; echo $$; exec sleep 3000"]
    with (
        open(stdin) as source,
        subprocess.Popen(
            command,
            env=agent.env,
            stdin=source,
            stdout=subprocess.PIPE,
            # A shell starts its background jobs, and so perhaps these tests, with it ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as client,
    ):
        pid = int(client.stdout.readline())
        client.send_signal(signal.SIGINT)
    assert client.returncode == -signal.SIGINT
    wait_for(lambda: box.exec(f"kill -0 {pid}")["exit_code"] != 0, "the command to be killed")


def test_cp_carries_a_folder_there_and_back_with_its_modes(agent, cli, box, tmp_path):
    source = tmp_path / "my app"
    (source / "it's/empty").mkdir(parents=True)
    (source / "it's").chmod(0o750)
    for name, mode in [("run.sh", 0o755), ("it's/a&b #é?.txt", 0o600), ("-\n", 0o444)]:
        (source / name).write_text(name)
        (source / name).chmod(mode)
    (source / "nothing").touch()
    (source / "link").symlink_to("/etc/passwd")

    cli("cp", "my app", f"{box.id}:")
    assert box.out("readlink 'my app/link'").strip() == "/etc/passwd"
    done = agent.cli("cp", f"{box.id[:12]}:my app", "back", cwd=tmp_path)
    assert done.returncode == 0
    assert b"my app/link, which is a link" in done.stderr
    assert tree(tmp_path / "back") == tree(source)
    assert not (tmp_path / "back/link").is_symlink()

    cli("cp", "my app/it's/.", f"{box.id}:/tmp")
    assert box.out("stat -c %a /tmp; ls -d /tmp/empty").split() == ["1777", "/tmp/empty"]

    box.exec("mkdir odd; mkfifo odd/fifo; echo kept > odd/z; chmod 4755 odd/z")
    done = agent.cli("cp", f"{box.id}:odd/", "back", cwd=tmp_path)
    assert done.returncode == 125
    assert b"odd/fifo" in done.stderr
    assert tree(tmp_path / "back/odd") == {b"z": (0o755, b"kept\n")}


def test_cp_streams_files_and_standard_streams(agent, cli, box, tmp_path):
    data = random.Random(2).randbytes(5 << 20)
    (tmp_path / "12:30").write_bytes(data)
    cli("cp", "./12:30", f"{box.id}:/tmp/new/")
    assert agent.cli("cp", f"{box.id}:/tmp/new/12:30", "-").stdout == data

    cli("cp", "-", f"{box.id}:piped", stdin=b"from stdin")
    cli("cp", f"{box.id}:piped", ".")
    cli("cp", f"{box.id}:/workspace/piped", "./12:30")
    assert (tmp_path / "piped").read_text() == (tmp_path / "12:30").read_text() == "from stdin"
    assert cli("cp", f"{box.id}:piped", "/dev/stdout") == "from stdin"


def test_logs_shows_the_console_and_follows_it_until_the_vm_ends(agent, cli):
    with agent.create() as sandbox:
        sandbox.exec("echo first > /dev/console")
        wait_for(lambda: "first" in cli("logs", sandbox.id), "the console's line")
        command = [MAYFLY, "logs", "-f", sandbox.id]
        with subprocess.Popen(command, env=agent.env, stdout=subprocess.PIPE) as follower:
            assert b"first\n" in follower.stdout
            sandbox.exec("echo second > /dev/console")
            assert b"second\n" in follower.stdout
            cli("pause", sandbox.id)
            follower.stdout.read()
        assert follower.returncode == 0


def test_a_key_works_until_it_is_revoked_and_the_audit_log_tells(agent, cli, box, tmp_path):
    key = cli("key", "create", "--tenant", "cli", "--scope", "Sandboxes, run").strip()
    (listed,) = (each for each in json.loads(cli("key", "ls", "--json")) if each["tenant"] == "cli")
    assert listed["scopes"] == ["run", "sandboxes"]
    assert listed["id"][:16] in cli("key", "ls")
    remote = clean_environment(tmp_path, MAYFLY_API=agent.url, MAYFLY_API_KEY=key)
    assert mayfly("ls", "--json", env=remote).stdout == b"[]\n"
    assert mayfly("run", "--template", "base", "-c", "1", env=remote).returncode == 0
    cli("key", "revoke", listed["id"][:16])
    assert mayfly("ls", env=remote).returncode == 125

    records = json.loads(cli("audit", "--tenant", "cli", "--json"))
    assert {record["key_id"] for record in records} == {listed["id"]}
    box.exec("echo audited")
    table = cli("audit", "--sandbox", box.id)
    assert [row.split(maxsplit=6)[4:] for row in table.splitlines()[-2:]] == [
        ["exec.start", box.id[:15], 'code="echo audited"'],
        ["exec.end", box.id[:15], "exit_code=0"],
    ]
    assert cli("audit", "--sandbox", box.id[:12]) == table
    asked = mayfly("audit", "verify", "--json", env=remote | {"MAYFLY_API_KEY": agent.key})
    assert json.loads(asked.stdout)["ok"]


def test_audit_verify_needs_no_agent_and_finds_a_changed_record(agent, box, tmp_path):
    box.exec("echo original")
    agent.http.get("/v1/audit/verify").raise_for_status()
    shutil.copytree(agent.state / "audit", tmp_path / "audit")
    done = mayfly("audit", "verify", env=clean_environment(tmp_path))
    assert (done.returncode, done.stdout[:3]) == (0, b"ok:")

    for file in (tmp_path / "audit").glob("*.jsonl"):
        file.write_bytes(file.read_bytes().replace(b"echo original", b"echo tampered"))
    done = mayfly("audit", "verify", env=clean_environment(tmp_path))
    assert done.returncode == 1
    assert b".jsonl" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["audit"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("create --ttl soon", "--ttl takes a time"),
        ("create --label x", "NAME=VALUE"),
        ("create nope", 'no template "nope"'),
        ("create --from-snapshot BOX", "no snapshot"),
        ("ls --filter name=x", "status=STATUS"),
        ("exec BOX", "either a command"),
        ("exec --frobnicate BOX ls", "--frobnicate"),
        ("exec -w /absent BOX ls", "/absent"),
        ("exec sb- ls", 'no sandbox "sb-"'),
        (f"exec sb-{'0' * 32} ls", "no sandbox"),
        ("cp a b", "ID:PATH"),
        ("cp absent BOX:", "absent: no such file"),
        ("cp BOX:absent .", "absent"),
        ("cp BOX:/tmp -", "tar c"),
        ("cp . BOX:/etc/passwd", "onto the file"),
        ("fork BOX --count 0", "--count"),
        ("snapshot", "ls or rm"),
        ("key create --scope root", "root"),
        (
            "bench --only all",
            "calls, python, sandboxes, network, gateway, mcp, density, fleet or scale",
        ),
    ],
)
def test_bad_arguments_are_125_and_name_the_cause(agent, box, tmp_path, line, cause):
    done = agent.cli(*line.replace("BOX", box.id).split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, b"")
    assert cause in done.stderr.decode()
    assert not list(tmp_path.iterdir())
