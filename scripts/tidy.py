"""Runs clang-tidy on the units that hold the files given, unless they have passed as they are."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly/tidy-passed"
# Warnings are left to the compilers that build the code.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-w"]


@functools.cache
def files_in(file: Path) -> frozenset[Path]:
    """The file, and those of ours that it includes, directly or not."""
    named = (ROOT / name for name in re.findall(r'^#include "(.+)"', file.read_text(), re.M))
    return frozenset([file]).union(*(files_in(each) for each in named if each.exists()))


def check(build: Path, unit: Path, settings: str) -> bool:
    inputs = [ROOT / ".clang-tidy", ROOT / "cmake/precompiled.h", *sorted(files_in(unit))]
    text = settings + "".join(file.read_text() for file in inputs)
    record = PASSED / hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()
    if record.exists():
        return True
    run = subprocess.run([*TIDY, "-p", build, unit], capture_output=True, text=True)
    if run.returncode == 0:
        record.touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    sources = {file.resolve() for file in arguments.files}
    entries = json.loads((arguments.build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]): entry["command"] for entry in entries}
    units = [unit for unit in commands if unit.exists() and files_in(unit) & sources]
    if left_out := sources.difference(*map(files_in, units)):
        sys.exit(f"in no target, so not checked: {' '.join(map(str, left_out))}")

    PASSED.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([TIDY[0], "--version"], text=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(
            pool.map(lambda unit: check(arguments.build, unit, version + commands[unit]), units)
        )
    print(f"clang-tidy: {results.count(True)} of {len(results)} units are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
