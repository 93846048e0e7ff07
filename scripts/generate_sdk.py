"""Writes the Python SDK's blocking modules from its asyncio ones, which are the source."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent / "api/python/mayfly"

# Regular expressions and their replacements, applied in order.
REWRITES = {
    r"await asyncio\.to_thread\(([\w.]+)(?:, )?": r"\1(",
    r"\bimport asyncio\b": "import time",
    r"\basyncio\.sleep\b": "time.sleep",
    r"\bAsyncGenerator\[(.*), None\]": r"Generator[\1, None, None]",
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\b(_?)async_": r"\1",
    r"\brun_async\b": "run",
    r"\basynccontextmanager\b": "contextmanager",
    r"\b__a(enter|exit)__\b": r"__\1__",
    r"\ba(close|closing|read|iter_bytes)\b": r"\1",
}


def ruff(text: str, file: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", f"--stdin-filename={file}"]
    return subprocess.check_output(command, input=text, text=True)


def blocking_form(source: Path, target: Path) -> str:
    text = source.read_text()
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    text = f"# Generated from {source.name} by scripts/generate_sdk.py. Do not edit.\n{text}"
    # This tidies the imports, joins nested `with` statements and uses `yield from`.
    return ruff(ruff(text, target, "check", "--fix-only", "--unsafe-fixes"), target, "format")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    check = parser.parse_args().check
    for source in PACKAGE.glob("_async_*.py"):
        target = source.with_name(source.name.removeprefix("_async"))
        text = blocking_form(source, target)
        if not check:
            target.write_text(text)
        elif text != target.read_text():
            sys.exit(f"{target} is stale. Edit {source.name}, and run scripts/generate_sdk.py")


if __name__ == "__main__":
    main()
