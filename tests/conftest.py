"""Gives the mark `full` to the tests that full.txt lists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FULL = re.findall(r"^[^#\s]+", (ROOT / "tests/full.txt").read_text(), re.M)


def pytest_configure():
    for entry in FULL:
        path, _, name = entry.partition("::")
        file = ROOT / path
        if not file.is_file() or (name and f"def {name}(" not in file.read_text()):
            raise pytest.UsageError(f"tests/full.txt lists {entry}, which does not exist")


def pytest_itemcollected(item):
    test = item.nodeid.partition("[")[0]
    if test in FULL or test.partition("::")[0] in FULL:
        item.add_marker("full")
