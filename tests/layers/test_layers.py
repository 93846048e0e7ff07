"""The layers of agent/ and api/ depend on each other in one direction only."""

import graphlib
import json
import re
import shlex
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LAYERED = ("agent", "api")
# From the bottom up. No layer may include one in a later row, or another in its own.
ROWS = [
    ["agent/async"],
    ["agent/net"],
    ["agent/store"],
    ["agent/gateway"],
    ["agent/config"],
    ["agent/runtime"],
    ["agent/guest"],
    ["agent/templates"],
    ["agent/sandbox"],
    ["agent/fleet", "agent/hosting"],
    ["agent/daemon"],
    ["agent/emulated"],
    ["api/wire"],
    ["api/server"],
    ["api/http", "api/mcp", "api/cli"],
    ["api/doors"],
]
ROW_OF = {layer: number for number, row in enumerate(ROWS) for layer in row}


def includes():
    """Yields each C++ file, and each of our headers that it names."""
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.cc", "*.h"]
    for file in subprocess.check_output(listing, cwd=ROOT, text=True).split():
        for header in re.findall(r'^#include "(.+\.h)"', (ROOT / file).read_text(), re.M):
            yield Path(file), Path(header)


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja"], check=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    return {Path(entry["file"]): shlex.split(entry["command"]) for entry in entries}


def test_every_folder_of_code_is_a_layer():
    found = {"/".join(file.parts[:2]) for file, _ in includes() if file.parts[0] in LAYERED}
    assert found == {*ROW_OF, "api/main"}


@pytest.mark.parametrize("layer", ROW_OF)
def test_an_include_that_points_upward_or_sideways_does_not_compile(commands, layer, tmp_path):
    command = next(each for file, each in commands.items() if file.is_relative_to(ROOT / layer))
    compiler_and_flags = command[: command.index("-o")]

    def include_from(other):
        header = min((ROOT / other).rglob("*.h")).relative_to(ROOT)
        probe = [*compiler_and_flags, "-E", "-x", "c++", "-o", "probe.ii", "-"]
        source = f'#include "{header}"\n'
        return subprocess.run(probe, input=source, cwd=tmp_path, capture_output=True, text=True)

    own = include_from(layer)
    assert own.returncode == 0, own.stderr
    for other in ROW_OF:
        if other != layer and ROW_OF[other] >= ROW_OF[layer]:
            refusal = include_from(other).stderr
            assert re.search(rf"{other}/\S+(: No such file|' file not found)", refusal), other


def test_every_include_is_spelled_from_the_root():
    """A relative path would get past the include paths that keep the layers apart."""
    for file, header in includes():
        assert (ROOT / header).is_file(), file
        assert ".." not in header.parts, file


def test_no_folders_include_each_other_in_a_cycle():
    def folder_of(file):
        """Subfolders count in the layers. Elsewhere they only sort the files of one component."""
        return str(file.parent) if file.parts[0] in LAYERED else file.parts[0]

    uses = defaultdict(set)
    for file, header in includes():
        uses[folder_of(file)] |= {folder_of(header)} - {folder_of(file)}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" includes ".join(reversed(error.args[1])))


def test_the_architecture_page_lists_the_layers_and_names_only_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = [
        re.findall(r"`((?:agent|api)/\w+)/`", row) for row in re.findall(r"^\|.*?\|", page, re.M)
    ]
    assert [row for row in rows if row] == [*ROWS, ["api/main"]]
    for path in re.findall(r"`((?:agent|api|rootfs|tests)/[\w/.]+)`", page):
        assert (ROOT / path).exists(), path
