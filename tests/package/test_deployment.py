"""The Nomad job under a real Nomad, and the unit under a real systemd."""

import subprocess
import sys
from pathlib import Path

from tests.e2e.agents import ROOT, clean_environment

HERE = Path(__file__).parent


def test_the_nomad_job_starts_an_agent_with_its_secrets_and_stops_it(prefix, cache_home, tmp_path):
    nomad = subprocess.check_output([ROOT / "scripts/servers", "nomad"], text=True).strip()
    env = clean_environment(tmp_path / "unused", XDG_CACHE_HOME=cache_home, PYTHONPATH=ROOT)
    env = {name: value for name, value in env.items() if not name.startswith("NOMAD")}
    # Only loopback is in there, and every process ends with the script.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    script = [sys.executable, HERE / "under_nomad.py", f"{nomad}/nomad", prefix / "bin/mayfly"]
    subprocess.run([*apart, *script, tmp_path], env=env | {"CHECKPOINT_DISABLE": "1"}, check=True)


def test_under_systemd_a_sandbox_outlives_a_crash_and_a_restart(prefix, cache_home):
    cache = cache_home / "mayfly"
    # The service's user has to read a bake, and the real one's files are private.
    shared = (cache / "snapshots").rename(cache_home / "snapshots")
    (cache / "snapshots").mkdir()
    for bake in shared.glob("base-1024-*"):
        subprocess.run(["cp", "-r", "--sparse=always", bake, cache / "snapshots"], check=True)
    subprocess.run(["chmod", "-R", "a+rX", prefix, cache / "snapshots"], check=True)
    for folder in (cache_home, cache):
        folder.chmod(0o755)
    host = [ROOT / "build/tests/bin/emulated-run", "--readable", prefix, "--"]
    subprocess.run([*host, HERE / "under_systemd.sh", prefix, cache], cwd=ROOT, check=True)
