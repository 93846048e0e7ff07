"""What the tests take from other projects. Each is made once, and kept in mayfly's cache."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cache import cached

HERE = Path(__file__).resolve().parent


def with_apt_proxy():
    """mmdebstrap ignores this machine's apt settings."""
    query = ["apt-config", "dump", "--no-empty", "--format=%v", "Acquire::http::Proxy"]
    proxy = subprocess.run(query, capture_output=True, text=True).stdout
    return ({"http_proxy": proxy} if proxy.startswith("http") else {}) | dict(os.environ)


@pytest.fixture(scope="session")
def debian_kernel():
    """vmlinuz and initrd, just as installing the kernel's package in a fresh Debian leaves them."""
    command = [
        "mmdebstrap",
        "--variant=essential",
        # apt would add the last two, which initramfs-tools recommends and puts to use.
        "--include=linux-image-cloud-amd64,initramfs-tools,busybox,zstd",
        "--customize-hook=download /vmlinuz vmlinuz",
        "--customize-hook=download /initrd.img initrd",
        "trixie",
        "/dev/null",
    ]

    def make(folder):
        subprocess.run(command, cwd=folder, env=with_apt_proxy(), check=True)

    return cached("debian-kernel", command, make)


@pytest.fixture(scope="session")
def sdk_client():
    source = HERE / "sdk_client"
    # Debian's own comes first, so that every machine builds the same program.
    go = shutil.which("go", path="/usr/bin") or "go"

    def make(folder):
        command = [go, "build", "-mod=readonly", "-buildvcs=false", "-o", folder / "sdk_client"]
        subprocess.run(command, cwd=source, env=os.environ | {"CGO_ENABLED": "0"}, check=True)

    inputs = [path.read_bytes() for path in sorted(source.iterdir())]
    return cached("sdk-client", inputs, make) / "sdk_client"
