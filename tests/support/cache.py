"""Keeps what the tests take from other projects, so that each is made once."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mayfly" / "tests"


def cached(name, inputs, make):
    """The folder that make(folder) fills. It appears only once it is whole."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Path(scratch, "draft")
            draft.mkdir()
            make(draft)
            # Another worker may have been quicker.
            with contextlib.suppress(OSError):
                draft.rename(folder)
    return folder


def node_modules_of(project):
    manifests = [project / "package.json", project / "package-lock.json"]

    def make(folder):
        for manifest in manifests:
            shutil.copy(manifest, folder)
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        subprocess.run(["npm", "ci", *quietly], cwd=folder, check=True)

    return cached("node", [each.read_bytes() for each in manifests], make) / "node_modules"
