"""What the recipes for the kernel and the images have in common.

The agent runs a recipe to fill an empty folder. A recipe's stdout is progress for a person, its
stderr is a log, and the log's last line is the cause of a failure.
"""

import collections
import contextlib
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType

SECONDS_BETWEEN_REPORTS = 4
COMPLAINT = re.compile(r"^E: |\berror\b[: ]|No space left|not found", re.IGNORECASE)


class RecipeError(Exception):
    """Its message is one line."""


def require(programs: Mapping[str, str]) -> None:
    """Checks for each program, and names the Debian packages of those that are missing."""
    missing = {name: package for name, package in programs.items() if not shutil.which(name)}
    if missing:
        packages = " ".join(sorted(set(missing.values())))
        raise RecipeError(f"cannot find {', '.join(missing)}. Install: {packages}")


@contextlib.contextmanager
def started(process: subprocess.Popen[str]) -> Iterator[subprocess.Popen[str]]:
    """Sees that the process has ended before anyone removes the files that it works on."""
    try:
        yield process
    except BaseException:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=2)
        process.kill()
        raise
    finally:
        process.wait()


def step(title: str, command: Sequence[str | Path], expected_lines: int = 0) -> None:
    """Runs a command. Its progress is how much it has printed of what it usually does."""
    print(title, flush=True)
    reported = time.monotonic()
    recent: collections.deque[str] = collections.deque(["no output"], maxlen=40)
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    with started(process):
        for count, line in enumerate(process.stdout or ()):
            sys.stderr.write(line)
            if line.strip():
                recent.append(line.strip())
            if expected_lines and time.monotonic() - reported >= SECONDS_BETWEEN_REPORTS:
                print(f"{title}: {min(99, 100 * count // expected_lines)}%", flush=True)
                reported = time.monotonic()
    if process.returncode != 0:
        # The first complaint is the cause, and the later ones are its consequences.
        cause = next(filter(COMPLAINT.search, recent), recent[-1])
        raise RecipeError(f"{title} failed: {cause}")


@contextlib.contextmanager
def scratch_in(out: Path) -> Iterator[Path]:
    scratch = out / "scratch"
    try:
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _stop(number: int, _: FrameType | None) -> None:
    # A second signal must not cut the cleaning up short.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    raise RecipeError(f"stopped by {signal.Signals(number).name}")


def follow(recipe: Callable[[], None]) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, _stop)
    try:
        recipe()
    except (RecipeError, OSError) as error:
        sys.exit(str(error))
