"""Runs clang-tidy on the files given, except those that have passed with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly/tidy-passed"
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


@dataclass(frozen=True)
class Unit:
    build: Path
    source: Path
    command: str
    inputs: tuple[Path, ...]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def units_in(build: Path) -> dict[Path, Unit]:
    """The unit that each source file was compiled in, with the files that Ninja saw it read."""
    inputs: dict[str, tuple[Path, ...]] = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        title, *paths = record.split("\n")
        inputs[title.split(": #deps")[0]] = tuple(build / path.strip() for path in paths)
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source, command = Path(entry["file"]), entry["command"]
        if compiled := inputs.get(command.split(" -o ")[1].split()[0]):
            unit = Unit(build, source, command, compiled)
            units |= {file.resolve(): unit for file in compiled if file.suffix == ".cc"}
    return units


@functools.cache
def digest_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes().replace(bytes(ROOT), b"")).digest()


def check(unit: Unit, version: str) -> bool:
    key = hashlib.sha256((version + unit.command.replace(str(ROOT), "")).encode())
    for file in (ROOT / ".clang-tidy", *unit.inputs):
        key.update(digest_of(file))
    record = PASSED / key.hexdigest()
    if record.exists():
        return True
    run = subprocess.run([*TIDY, "-p", unit.build, unit.source], capture_output=True, text=True)
    if run.returncode == 0:
        record.touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", action="append", type=Path, required=True)
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()

    known: dict[Path, Unit] = {}
    for build in arguments.build:
        known = units_in(build.resolve()) | known
    sources = [file.resolve() for file in arguments.files]
    if unbuilt := [str(source) for source in sources if source not in known]:
        sys.exit(f"not compiled yet, so not checked: {' '.join(unbuilt)}")

    PASSED.mkdir(parents=True, exist_ok=True)
    version = output_of(TIDY[0], "--version")
    units = list(dict.fromkeys(known[source] for source in sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, version), units))
    print(f"clang-tidy: {results.count(True)} of {len(results)} units are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
