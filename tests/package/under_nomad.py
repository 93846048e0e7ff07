"""under_nomad.py NOMAD PROGRAM FOLDER: runs the job, in namespaces that test_deployment.py made."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx

from tests.e2e.agents import ROOT, wait_for

KEY = 'a-key-from-a-variable-with-"#$='

# Nothing here may look for a cloud, for Consul or for a newer release.
CONFIG = """
bind_addr = "127.0.0.1"
disable_update_check = true
consul {
  auto_advertise = false
  server_auto_join = false
  client_auto_join = false
}
client {
  network_interface = "lo"
  cpu_total_compute = 2000
  memory_total_mb = 8192
  max_kill_timeout = "11m"
  options = {
    "fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
    "driver.allowlist" = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"""

# Nomad's own record of the exit is not to be relied on. Its driver waits for a task twice, and ends
# the executor as soon as one wait is answered. If the other is late, the exit code is given as -1.
WITNESS = """#!{python}
import pathlib, signal, subprocess, sys
agent = subprocess.Popen([{program!r}, *sys.argv[1:]])
signal.signal(signal.SIGTERM, lambda number, _: agent.send_signal(number))
pathlib.Path({status!r}).write_text(str(agent.wait()))
sys.exit(agent.returncode)
"""

nomad, program, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
assert [name for _, name in socket.if_nameindex()] == ["lo"]
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
http = httpx.Client(trust_env=False, timeout=600)


def get(url, **options):
    try:
        response = http.get(url, **options)
    except httpx.TransportError:
        return None
    return response.json() if response.is_success else None


def ask_nomad(path):
    assert server.poll() is None, "Nomad has ended"
    return get(f"http://127.0.0.1:4646/v1/{path}")


def command(*arguments):
    return subprocess.run([nomad, *arguments], check=True, stdout=subprocess.PIPE).stdout


def job(*flags, **variables):
    settings = [f"-var={name}={value}" for name, value in variables.items()]
    return command("job", "run", *flags, *settings, ROOT / "deploy/mayfly.nomad.hcl")


def exits():
    tasks = [each["TaskStates"] or {} for each in ask_nomad("job/mayfly/allocations")]
    events = [event for task in tasks for event in task.get("agent", {}).get("Events") or []]
    return [event["DisplayMessage"] for event in events if event["Type"] == "Terminated"]


def health():
    assert not exits(), [file.read_text() for file in folder.rglob("agent.stderr.*")]
    return get("http://127.0.0.1:7171/healthz")


(folder / "nomad.hcl").write_text(CONFIG)
# As root, Nomad would make cgroups of its own on the real machine.
as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
flags = ["-dev", "-log-level=warn", f"-config={folder}/nomad.hcl", f"-data-dir={folder}/nomad"]
server = subprocess.Popen([*as_user, nomad, "agent", *flags])
wait_for(lambda: [n for n in ask_nomad("nodes") or [] if n["Status"] == "ready"], "a client", 0.2)

fleet = json.loads(job("-output", etcd='["http://127.0.0.1:1"]', host_name="${node.unique.name}"))
arguments = fleet["Job"]["TaskGroups"][0]["Tasks"][0]["Config"]["args"]
assert arguments[3:] == ["--etcd=http://127.0.0.1:1", "--host-name=${node.unique.name}"], arguments

witness, status = folder / "witness", folder / "status"
witness.write_text(WITNESS.format(python=sys.executable, program=program, status=str(status)))
witness.chmod(0o755)
command("var", "put", "nomad/jobs/mayfly", f"MAYFLY_API_KEY={KEY}")
job(
    "-detach",
    program=witness,
    port=7171,
    state_dir=folder / "state",
    config_home=folder,
    cache_home=os.environ["XDG_CACHE_HOME"],
)
print(wait_for(health, "the agent to listen", 0.2))
client = os.environ | {"MAYFLY_API": "http://127.0.0.1:7171", "MAYFLY_API_KEY": KEY}
call = [program, "run", "--template=base", "--timeout=300", "--lang=shell", "-c", "echo $((6 * 7))"]
assert subprocess.check_output(call, env=client) == b"42\n"

command("job", "stop", "-detach", "mayfly")
stops = wait_for(exits, "the agent to stop", 0.2)
assert (len(stops), status.read_text()) == (1, "0"), stops
