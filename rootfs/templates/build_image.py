#!/usr/bin/python3 -BEs
"""Builds the root disk of a built-in template as OUT/image, from Debian 13 and pinned wheels."""

import argparse
import json
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import recipe

HERE = Path(__file__).resolve().parent
PROGRAMS = {"mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs", "unshare": "util-linux"}
SUITE = "trixie"
WHEEL_TAGS = ("--python-version=3.13", "--platform=manylinux_2_28_x86_64")
OLDER_WHEEL_TAG = "--platform=manylinux2014_x86_64"
DISK_SIZE = "4G"
LINES_FROM_MMDEBSTRAP = 1400

PACKAGES = (
    "busybox",  # For reboot and poweroff.
    "ca-certificates",
    "curl",
    "git",
    "libnss-myhostname",  # Each sandbox has a host name of its own, which has to resolve.
    "node-corepack",
    "nodejs",
    "procps",
    "python-is-python3",
    "python3",
    "python3-venv",
    "tzdata",
    "tzdata-legacy",  # Names such as US/Pacific.
    "unzip",
    "xz-utils",
)

LEFT_OUT = (
    "/usr/lib/python3*/EXTERNALLY-MANAGED",
    "/usr/share/doc/*",
    "/usr/share/info/*",
    "/usr/share/locale/*",
    "/usr/share/man/*",
)

# mmdebstrap copies these from the build machine, or lets a package derive them from it.
NEUTRAL_FILES = {
    "etc/hostname": "mayfly\n",
    "etc/hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n",
    "etc/machine-id": "",
    "etc/resolv.conf": "",
}


def requirements_of(name: str) -> list[Path]:
    descriptions = {path.stem: path for path in HERE.glob("*.json")}
    if name not in descriptions:
        known = ", ".join(sorted(descriptions))
        raise recipe.RecipeError(f'there is no template "{name}". The templates are: {known}')
    return [HERE / file for file in json.loads(descriptions[name].read_text())["requirements"]]


def gather_supplies(name: str, supplies: Path) -> None:
    """Collects what furnish.sh needs. This machine's pip knows this machine's index and proxy."""
    supplies.mkdir()
    download = [sys.executable, "-m", "pip", "download", "--no-cache-dir", f"--dest={supplies}"]
    pinned = ["--require-hashes", "--no-deps", "--only-binary=:all:", *WHEEL_TAGS, OLDER_WHEEL_TAG]
    lists = [f"--requirement={path}" for path in requirements_of(name)]
    recipe.step("Downloading Python packages", download + pinned + lists)

    shutil.copy(HERE / "furnish.sh", supplies)
    trusted = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    shutil.copy(trusted, supplies / "trusted.pem")


def adopt_apt_proxy() -> None:
    """mmdebstrap ignores this machine's apt settings, and would keep any that it was given."""
    query = ["apt-config", "dump", "--no-empty", "--format=%v", "Acquire::http::Proxy"]
    proxy = subprocess.run(query, capture_output=True, text=True).stdout
    if proxy.startswith("http") and proxy.count("://") == 1:
        os.environ.setdefault("http_proxy", proxy)


def install_debian() -> None:
    """Makes ./root, with the help of ./supplies."""
    adopt_apt_proxy()
    command = [
        "mmdebstrap",
        "--verbose",
        "--mode=root",
        "--variant=apt",
        f"--include={','.join(PACKAGES)}",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in LEFT_OUT),
        "--dpkgopt=path-include=/usr/share/doc/*/copyright",
        '--customize-hook=cp /etc/hosts "$1/etc/hosts" && mv supplies "$1/supplies"',
        '--customize-hook=chroot "$1" sh /supplies/furnish.sh && rm -r "$1/supplies"',
        SUITE,
        "root",
    ]
    recipe.step("Installing Debian, Python and Node", command, LINES_FROM_MMDEBSTRAP)
    for path, content in NEUTRAL_FILES.items():
        Path("root", path).unlink(missing_ok=True)
        Path("root", path).write_text(content)


def make_image(name: str, scratch: Path, image: Path) -> None:
    os.umask(0o022)
    os.chdir(scratch)
    os.environ["TMPDIR"] = str(scratch)
    gather_supplies(name, scratch / "supplies")
    del os.environ["TMPDIR"]
    install_debian()
    # A sandbox's disk is never recovered after a crash, so a journal and checksums only cost time.
    # With neither kind of checksum, no group is left for the guest's kernel to initialise.
    features = "^has_journal,^metadata_csum,^metadata_csum_seed,^uninit_bg,^orphan_file"
    layout = ["-t", "ext4", "-b", "4096", "-m", "0", "-O", features, "-E", "root_owner=0:0"]
    recipe.step("Writing the disk image", ["mke2fs", *layout, "-d", "root", image, DISK_SIZE])


def namespace_command() -> list[str]:
    """A prefix under which a command is root, and leaves behind no mount and no process.

    The caller becomes root, unlike in mmdebstrap's own unshare mode, which could not reach a folder
    in a private home. Root in a container may be refused all this, and can do without it.
    """
    command = ["unshare", "--mount", "--pid", "--kill-child"]
    if os.geteuid() != 0:
        recipe.require({"newuidmap": "uidmap"})
        command += ["--map-auto", "--map-root-user"]
    trial = subprocess.run([*command, "true"], capture_output=True, text=True)
    if trial.returncode == 0:
        return command
    if os.geteuid() == 0:
        return []
    raise recipe.RecipeError(
        f"cannot make a user namespace ({' '.join(trial.stderr.split())}). Without root, building "
        "an image needs those enabled, and a range for you in /etc/subuid and /etc/subgid"
    )


def build(name: str, out: Path) -> None:
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"
    recipe.require(PROGRAMS)
    requirements_of(name)
    with recipe.scratch_in(out) as scratch:
        prefix = namespace_command()
        if not prefix:
            make_image(name, scratch, out / "image")
            return
        again = [sys.executable, "-BEs", __file__, name, str(out), f"--in-namespace={scratch}"]
        with recipe.started(subprocess.Popen(prefix + again, text=True)) as process:
            sys.exit(process.wait())


def build_in_namespace(name: str, out: Path, scratch: Path) -> None:
    # Some of Debian's files belong to users whose files the caller could not remove. On a tmpfs
    # they go with the namespace, however it ends.
    recipe.step("Making room", ["mount", "-t", "tmpfs", "-o", "mode=755,size=4g", "none", scratch])
    make_image(name, scratch, out / "image")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("out", metavar="OUT", type=Path, help="an empty folder")
    parser.add_argument("--in-namespace", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.in_namespace:
        build_in_namespace(arguments.name, arguments.out, arguments.in_namespace)
    else:
        build(arguments.name, arguments.out.resolve())


if __name__ == "__main__":
    recipe.follow(main)
