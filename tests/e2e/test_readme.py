"""The README's commands and snippets run as they stand, but for hosts, which are on loopback.

Its MCP configuration is in test_readme_mcp.py.
"""

import re
import socket
import subprocess
import sys
import tomllib

import httpx
import pytest

from tests.e2e.agents import ROOT, clean_environment, mayfly, wait_for
from tests.e2e.images import busybox, layer, registry, write_layout
from tests.e2e.outside import API
from tests.support.cache import cached

BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```$", (ROOT / "README.md").read_text(), re.M | re.S)
SALES = "region,amount\nnorth,3\nsouth,4\nnorth,5\n"
REPORT = """
import pandas as pd, matplotlib.pyplot as plt
totals = pd.read_csv("sales.csv").groupby("region").amount.sum()
totals.to_csv("totals.csv")
totals.plot.bar(figsize=(2, 2))
plt.show()
"""
FETCH = """
import os, urllib.request as web
print(os.environ["TOKEN"])
headers = {"Authorization": "Bearer " + os.environ["TOKEN"]}
print(web.urlopen(web.Request("https://HOST/private", headers=headers)).read().decode())
"""


def blocks_in(language):
    return [text for each, text in BLOCKS if each == language]


def test_there_is_no_block_that_the_tests_do_not_know():
    assert [language for language, _ in BLOCKS] == ["sh", "json", "sh", "python"]


class Terminal:
    """A newcomer's shell, in a folder that stands for the checkout."""

    def __init__(self, folder, replacements):
        self.folder, self.replacements = folder / "checkout", replacements
        self.folder.mkdir()
        for name in ("scripts", "api", "build"):
            (self.folder / name).symlink_to(ROOT / name)
        self.env = clean_environment(folder / "state", TOKEN="the real value")
        self.left = "".join(blocks_in("sh")).splitlines()

    def line(self, start):
        """The README's next line, which has to start like that."""
        line = self.left.pop(0)
        assert line.startswith(start), line
        for original, local in self.replacements.items():
            line = line.replace(original, local)
        return line

    def run(self, line, stdin=""):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", line], input=stdin, **options)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def enter(self, start, stdin=""):
        return self.run(self.line(start), stdin)


def is_free(port):
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


@pytest.fixture
def terminal(tmp_path, outside, tls_site):
    with registry(tmp_path / "registry") as images:
        go = {"usr/local/go/bin/go": b"#!/bin/sh\necho go version go1.25\n"}
        layers, env = [layer(busybox() | go)], ["PATH=/usr/local/go/bin:/bin"]
        image, _ = images.push(write_layout(tmp_path / "layout", layers, Env=env), "golang:1.25")
        host = f"{API}:{tls_site.port}"
        terminal = Terminal(tmp_path, {"api.example.com": host, "golang:1.25": image})
        files = {"sales.csv": SALES, "report.py": REPORT, "fetch.py": FETCH.replace("HOST", host)}
        for name, text in files.items():
            (terminal.folder / name).write_text(text)

        config = tmp_path / "state/config/mayfly/config.toml"
        config.parent.mkdir(parents=True)
        config.write_text(
            f'dns = "127.0.0.1:{outside.resolver.port}"\n'
            f'add-host = ["{API}=127.0.0.1"]\n'
            f'egress-ca-file = "{outside.ca_file}"\n'
            # Whoever runs the tests may have an agent of their own at the usual port.
            + ("" if is_free(7070) else 'listen = "127.0.0.1:0"\n')
        )
        try:
            yield terminal
        finally:
            mayfly("stop", env=terminal.env)


def check_serving(terminal, line):
    log = terminal.folder / "serve.log"
    options = {"cwd": terminal.folder, "env": terminal.env}
    with (
        log.open("w") as output,
        subprocess.Popen(["bash", "-c", f"exec {line}"], stderr=output, **options) as agent,
    ):

        def address():
            assert agent.poll() is None, log.read_text()
            return re.search(r"listening on (\S+)\n", log.read_text())

        try:
            url = wait_for(address, "the agent to listen")[1]
            assert httpx.get(f"{url}/healthz", trust_env=False).json()["version"]
            assert "go" in terminal.run("scripts/mayfly template ls").split()
        finally:
            agent.terminate()
    assert agent.returncode == 0, log.read_text()


def wheels_for_the_sdk():
    project = tomllib.loads((ROOT / "api/python/pyproject.toml").read_text())
    needed = project["build-system"]["requires"] + project["project"]["dependencies"]
    download = [sys.executable, "-m", "pip", "download", "--quiet", *needed, "--dest"]
    return cached("wheels", needed, lambda folder: subprocess.run([*download, folder], check=True))


def check_the_python_snippet(terminal):
    (install,) = re.findall(r"`(pip install .*?)`", (ROOT / "README.md").read_text())
    (snippet,) = blocks_in("python")
    terminal.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels_for_the_sdk())}
    terminal.env.pop("PYTHONPATH", None)
    terminal.run(f"/usr/bin/python3 -m venv venv && . venv/bin/activate && {install}")
    assert terminal.run(". venv/bin/activate && python", snippet) == "4 sales.csv\n\n"


def test_every_command_and_snippet_does_what_it_says(terminal, tls_site):
    assert terminal.enter("scripts/mayfly run -c") == "42\n"
    # That is the command which has started this test.
    command = terminal.line("scripts/test").partition("#")[0].strip()
    assert re.search(rf"^{command}( |$)", (ROOT / ".ci/run").read_text(), re.M)

    terminal.enter("scripts/mayfly run report.py")
    results = terminal.folder / "results"
    assert (results / "totals.csv").read_text() == "region,amount\nnorth,8\nsouth,4\n"
    assert (results / "plot-1.png").read_bytes().startswith(b"\x89PNG")

    placeholder, answer = terminal.enter("scripts/mayfly run fetch.py").splitlines()
    assert (answer, "real" in placeholder) == ("hello", False)
    assert tls_site.authorizations() == {"/private": "Bearer the real value"}

    assert terminal.enter("scripts/mayfly shell", stdin="pwd\n") == "/workspace\n"
    terminal.enter("scripts/mayfly template build")
    use = "scripts/mayfly run --template go --lang shell -c 'go version'"
    assert terminal.run(use) == "go version go1.25\n"

    terminal.enter("scripts/mayfly stop")
    check_serving(terminal, terminal.line("scripts/mayfly serve"))
    assert "emulated" in (report := terminal.enter("scripts/mayfly doctor")) or "KVM" in report
    assert terminal.left == []
    check_the_python_snippet(terminal)
