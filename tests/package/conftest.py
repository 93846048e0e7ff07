import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.agents import ROOT
from tests.support.cache import CACHE


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """What `cmake --install` makes."""
    folder = tmp_path_factory.mktemp("prefix")
    install = ["cmake", "--install", ROOT / "build", "--prefix", folder]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
    return folder


@pytest.fixture
def cache_home():
    """Holds a cache with hard links to the entries of the real one."""
    real = CACHE.parent
    with tempfile.TemporaryDirectory(dir=real) as home:
        for pattern in ("*/id", "snapshots/*/state"):
            for entry in (file.parent for file in real.glob(pattern) if not file.parent.suffix):
                copy = Path(home, "mayfly", entry.relative_to(real))
                shutil.copytree(entry, copy, copy_function=os.link)
        Path(home, "mayfly/snapshots").mkdir(exist_ok=True)
        yield Path(home)
