import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """What a guest has in /run/mayfly."""
    folder = tmp_path_factory.mktemp("run")
    shutil.copytree(ROOT / "rootfs/interpreter", folder / "_mayfly")
    shutil.copytree(ROOT / "rootfs/reseeders", folder / "reseeders")
    shutil.copy(ROOT / "build/rootfs/reseeders/addon.node", folder / "reseeders")
    return folder
