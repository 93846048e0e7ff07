"""The command line over https, with an agent that it starts and stops itself."""

import json
import random
import re
import subprocess

from tests.e2e.agents import clean_environment, mayfly


def make_certificate(stem):
    """Self-signed, and for the name localhost only."""
    flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost"]
    files = ["-out", f"{stem}.pem", "-keyout", f"{stem}.key"]
    subprocess.run(["openssl", "req", *flags.split(), *names, *files], check=True)


def test_speaks_https_only_to_the_server_that_it_should_trust(tmp_path):
    ours, other, state = tmp_path / "ours", tmp_path / "other", tmp_path / "state"
    make_certificate(ours)
    make_certificate(other)
    config = tmp_path / "config/mayfly/config.toml"
    config.parent.mkdir(parents=True)
    config.write_text(f"tls-certificate = '{ours}.pem'\ntls-key = '{ours}.key'")
    local = clean_environment(state, XDG_CONFIG_HOME=tmp_path / "config")

    try:
        made = mayfly("create", "base", env=local)
        assert made.returncode == 0, made.stderr
        box = made.stdout.decode().strip()
        data = random.Random(1).randbytes(3_000_000)
        assert mayfly("exec", "-i", box, "cat", env=local, stdin=data).stdout == data
        assert mayfly("cp", "-", f"{box}:file", env=local, stdin=data).returncode == 0
        assert mayfly("cp", f"{box}:file", "-", env=local).stdout == data

        port = re.search(r"listening on https://.*:(\d+)", (state / "agent.log").read_text())[1]
        remote = local | {"MAYFLY_API_KEY": (state / "admin.key").read_text()}

        def ls(host, **variables):
            url = f"https://{host}:{port}"
            return mayfly("ls", "--json", env=remote | {"MAYFLY_API": url} | variables)

        assert json.loads(ls("localhost", MAYFLY_CA_FILE=f"{ours}.pem").stdout)[0]["id"] == box
        assert b"MAYFLY_CA_FILE" in ls("localhost").stderr
        assert b"cannot trust" in ls("localhost", MAYFLY_CA_FILE=f"{other}.pem").stderr
        assert b"address mismatch" in ls("127.0.0.1", MAYFLY_CA_FILE=f"{ours}.pem").stderr
        assert b"no certificate" in ls("localhost", MAYFLY_CA_FILE=f"{ours}.key").stderr

        config.write_text(f"tls-certificate = '{other}.pem'\ntls-key = '{other}.key'")
        assert b"not the one in" in mayfly("ls", env=local).stderr
    finally:
        assert mayfly("stop", env=local).returncode == 0
