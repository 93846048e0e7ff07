"""The warm interpreter imports what a new python3 would. The tests play mayfly-guest's part."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

READY, JOB, RESULT, EXIT, CELL = range(5)
CHANNEL = 63

LIBRARY = {
    "table/__init__.py": """
        import calendar
        from . import core
        try:
            import arrow
        except ImportError:
            arrow = None
    """,
    "table/core.py": "version = 1",
    "table/plot.py": "import chart",
    "chart.py": "import importlib.util\nhas_fonts = bool(importlib.util.find_spec('fonts'))",
    "old.py": "version = 1",
}
PRELOAD = ["asyncio", "json", "random", "table", "table.plot", "old"]

# Each script is run by the warm interpreter and by python3. Both have to print the second item.
SCRIPTS = {
    "a folder put first": (
        "sys.path.insert(0, 'src'); import calendar; print(calendar.mine)",
        "1",
    ),
    "a folder put last": (
        "sys.path.append('src'); import calendar; print(calendar.MONDAY + 0)",
        "0",
    ),
    "an archive put first": (
        """
        write('calendar.txt', 'mine = 2')
        os.system(f'{sys.executable} -c "import zipfile; '
            'zipfile.ZipFile(\\'a.zip\\', \\'w\\').write(\\'calendar.txt\\', \\'calendar.py\\')"')
        sys.path.insert(0, 'a.zip'); import calendar; print(calendar.mine)
        """,
        "2",
    ),
    "a name that the script has imported": (
        "import calendar as a; sys.path.insert(0, 'src'); import calendar as b; print(a is b)",
        "True",
    ),
    "a name that a library has imported": (
        "import table; sys.path.insert(0, 'src'); import calendar; print(calendar.MONDAY + 0)",
        "0",
    ),
    "a library's own import": (
        "sys.path.insert(0, 'src'); from table import calendar; print(calendar.mine)",
        "1",
    ),
    "importlib": (
        """
        import importlib
        sys.path.insert(0, 'src'); print(importlib.import_module('calendar').mine)
        """,
        "1",
    ),
    "a file that the script writes": (
        "write('json.py', 'mine = 3'); import json; print(json.mine)",
        "3",
    ),
    "a module beneath asyncio": (
        """
        write('src/heapq.py', 'from _heapq import *; mine = 4')
        sys.path.insert(0, 'src'); import asyncio, heapq
        async def main():
            try:
                await asyncio.wait_for(asyncio.sleep(60), 0.001)
            except asyncio.TimeoutError:
                print(heapq.mine)
        asyncio.run(main())
        """,
        "4",
    ),
    "a package patched in place": (
        "write('../lib/table/core.py', 'version = 22'); import table; print(table.core.version)",
        "22",
    ),
    "a submodule patched after its package was imported": (
        """
        import table
        write('../lib/table/plot.py', 'patched = 5'); from table import plot; print(plot.patched)
        """,
        "5",
    ),
    "an optional package installed": (
        """
        write('../lib/arrow.py', 'found = 6'); write('../lib/fonts.py', '')
        import table, chart; print(table.arrow.found, chart.has_fonts)
        """,
        "6 True",
    ),
    "a package removed": (
        """
        os.remove('../lib/old.py')
        try:
            import old
        except ImportError as error:
            print(error, error.__traceback__.tb_next)
        """,
        "No module named 'old' None",
    ),
    "a module's warning": (
        """
        import warnings
        write('noisy.py', 'import warnings; warnings.warn("old", stacklevel=2)')
        with warnings.catch_warnings(record=True) as seen:
            import noisy
        print(os.path.basename(seen[0].filename))
        """,
        "main.py",
    ),
}
PROLOGUE = """
import os, sys
def write(path, text):
    with open(path, "w") as file:
        file.write(text)
"""


def frame(payload, kind=0):
    return len(payload).to_bytes(4, "little") + bytes([kind]) + payload


def listed(strings):
    return frame(b"".join(frame(each.encode()) for each in strings))


class Machine:
    """A library and a workspace."""

    def __init__(self, folder, run_folder):
        self.lib, self.workspace = folder / "lib", folder / "workspace"
        self.start = run_folder / "_mayfly/start.py"
        self.env = {"PYTHONPATH": str(self.lib), "HOME": str(folder), "LANG": "C.UTF-8"}
        files = {self.lib / name: text for name, text in LIBRARY.items()}
        for path, text in (files | {self.workspace / "src/calendar.py": "mine = 1"}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))

    def popen(self, *arguments, **options):
        command = [sys.executable, *arguments]
        return subprocess.Popen(
            command, cwd=self.workspace, env=self.env, stdout=subprocess.PIPE, text=True, **options
        )

    def interpreter(self, *arguments):
        self.channel, theirs = socket.socketpair()
        with theirs:
            move = {"preexec_fn": lambda: os.dup2(theirs.fileno(), CHANNEL), "close_fds": False}
            self.process = self.popen(self.start, *arguments, **move)
        self.wait_for(READY)

    def wait_for(self, kind):
        while header := self.channel.recv(5, socket.MSG_WAITALL):
            size = int.from_bytes(header[:4], "little")
            payload = size and self.channel.recv(size, socket.MSG_WAITALL)
            if header[4] == kind:
                return payload
        return None

    def job(self, *arguments, disk_may_have_changed=b""):
        variables = [f"{name}={value}" for name, value in self.env.items()]
        lists = listed(arguments) + listed(variables) + frame(disk_may_have_changed)
        self.channel.sendall(frame(lists, JOB))

    def cell(self, code):
        self.channel.sendall(frame(code.encode(), CELL))
        assert self.wait_for(EXIT) == b"\0"

    def finish(self):
        self.channel.shutdown(socket.SHUT_WR)
        with self.channel:
            return self.process.communicate()[0].strip()


@pytest.fixture
def machine(tmp_path, run_folder):
    return Machine(tmp_path / "warm", run_folder)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_first_import_finds_what_python3_would(machine, tmp_path, run_folder, name):
    code, expected = SCRIPTS[name]
    plain = Machine(tmp_path / "plain", run_folder)
    machine.interpreter("warm", *PRELOAD)
    for each in (machine, plain):
        (each.workspace / "main.py").write_text(PROLOGUE + textwrap.dedent(code))
    machine.job("main.py")
    assert (machine.finish(), plain.popen("main.py").communicate()[0].strip()) == (expected,) * 2


def test_modules_stay_warm_when_what_changes_does_not_concern_them(machine):
    machine.interpreter("warm", *PRELOAD)
    (machine.lib / "unrelated.py").write_text("")
    machine.job(disk_may_have_changed=b"1")
    machine.cell("import sys; before = sys.modules['table'], sys.modules['json']")
    machine.cell("sys.path.insert(0, 'src'); import json; print(json is before[1])")
    machine.cell("sys.path.pop(0); import table; print(table is before[0])")
    assert machine.finish().split() == ["True", "True"]


@pytest.mark.parametrize("path", ["arrow.py", "table/core.py"])
def test_a_new_interpreter_takes_over_after_a_change_that_concerns_a_module(machine, path):
    machine.interpreter("warm", *PRELOAD)
    (machine.lib / path).write_text("changed = True")
    machine.job(disk_may_have_changed=b"1")
    machine.cell("import sys; print('table' in sys.modules)")
    machine.cell("import table; print((table.arrow or table.core).changed)")
    assert machine.finish().split() == ["False", "True"]


def test_a_new_interpreter_keeps_its_own_imports_to_itself(machine):
    (machine.workspace / "token.py").write_text("mine = 7")
    machine.interpreter("new")
    machine.cell("import token; print(token.mine)")
    assert machine.finish() == "7"
