"""Starts and watches agents for the end-to-end tests."""

import contextlib
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]
MAYFLY = ROOT / os.environ.get("MAYFLY_TEST_PROGRAM", "build/bin/mayfly")
DEADLINE_SECONDS = 600


def clean_environment(state, **variables):
    """Our own environment, less whatever would point a command at a real agent or proxy."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name == "MAYFLY_EMULATED_KERNEL"
        or not (name.startswith("MAYFLY") or name.lower().endswith("_proxy"))
    }
    private = {"MAYFLY_STATE_DIR": state, "XDG_CONFIG_HOME": Path(state) / "config"}
    return inherited | {name: str(value) for name, value in (private | variables).items()}


def mayfly(*arguments, env, stdin=b"", cwd=None, program=MAYFLY):
    command = [program, *map(str, arguments)]
    return subprocess.run(command, env=env, input=stdin, cwd=cwd, capture_output=True)


def wait_for(condition, what, every=0.05):
    give_up = time.monotonic() + DEADLINE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(every)
    return result


def children_of(pid):
    """Those of all its threads, of which some come and go."""
    children = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            children += map(int, (thread / "children").read_text().split())
    return children


def accepted(response):
    """The JSON of a reply that has to be a success."""
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json() if response.content else None


class Box:
    """A sandbox, which is deleted at the end of a `with`."""

    def __init__(self, agent, info):
        self.agent = agent
        self.info = info
        self.id = info["id"]

    def url(self, suffix=""):
        return f"{self.agent.url}/v1/sandboxes/{self.id}{suffix}"

    def request(self, method, suffix="", **options):
        return self.agent.http.request(method, self.url(suffix), **options)

    def call(self, method, suffix="", **options):
        return accepted(self.request(method, suffix, **options))

    def exec(self, cmd, **fields):
        return self.call("POST", "/exec", json={"cmd": cmd, "timeout_seconds": 300, **fields})

    def out(self, cmd, **fields):
        reply = self.exec(cmd, **fields)
        assert reply["exit_code"] == 0, reply
        return reply["stdout"]

    def fork(self, **fields):
        (child,) = self.call("POST", "/fork", json=fields)["children"]
        return Box(self.agent, child)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.request("DELETE").status_code in (204, 404)


class Agent:
    """`mayfly serve` on a free loopback port."""

    def __init__(self, state, *flags, verify=True, program=MAYFLY, **variables):
        self.state, self.program = state, program
        self.env = clean_environment(state, **variables)
        self.log = state.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command(flags), env=self.env, stderr=log)
        self.url = wait_for(self._address, "the agent to listen")
        self.port = httpx.URL(self.url).port
        self.key = (state / "admin.key").read_text().strip()
        self.http = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=DEADLINE_SECONDS,
            trust_env=False,
            verify=verify,
        )

    def _command(self, flags):
        return [self.program, "serve", "--listen", "127.0.0.1:0", *flags]

    def _address(self):
        assert self.process.poll() is None, self.log.read_text()
        found = re.search(r"listening on (\S+)\n", self.log.read_text())
        return found and found[1]

    def post(self, code, **fields):
        """The response of POST /v1/run, whatever its status."""
        return self.http.post("/v1/run", json={"code": code, **fields})

    def run(self, code, **fields):
        """The reply of a call that mayfly carried out. A slow host gets a generous time limit."""
        response = self.post(code, **{"timeout_seconds": 300, **fields})
        assert response.status_code == 200, response.text
        return response.json()

    def create(self, **fields):
        """A slow host gets a generous time to live."""
        body = {"template": "base", "ttl_seconds": 3600, **fields}
        return Box(self, accepted(self.http.post("/v1/sandboxes", json=body)))

    def cli(self, *arguments, variables=None, **options):
        env = self.env | (variables or {})
        return mayfly(*arguments, env=env, program=self.program, **options)

    def usage(self):
        return self.http.get("/v1/usage").json()

    def idle_usage(self):
        """What the agent holds once it has no VM but those of its running sandboxes."""

        def is_idle():
            now = self.usage()
            return now["vms"] == now["sandboxes"] and not now["making_networks"]

        wait_for(is_idle, "the last VM to end")
        return self.usage()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        assert self.process.wait() == 0, self.log.read_text()


class StandInAgent(Agent):
    """The real agent with a stand-in for every VMM. It needs no KVM, and runs no code.

    `with StandInAgent(tmp_path / "state") as agent: agent.fill(5000)`
    """

    def _command(self, flags):
        return [self.program.with_name("mayfly-bench"), "stand-in-agent", self.state, *flags]

    def fill(self, count, **fields):
        """Creates that many sandboxes. With no network, each takes three of its descriptors."""
        with ThreadPoolExecutor(8) as pool:
            return list(
                pool.map(lambda _: self.create(**{"network": False} | fields), range(count))
            )
