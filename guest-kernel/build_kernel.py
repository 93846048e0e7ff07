#!/usr/bin/python3 -BEs
"""Builds the guest's kernel as OUT/vmlinux, from Debian's source package and mayfly.config."""

import argparse
import contextlib
import os
import re
import shutil
from pathlib import Path

import recipe

SOURCE = Path("/usr/src/linux-source-6.12.tar.xz")
FRAGMENT = Path(__file__).resolve().with_name("mayfly.config")
PROGRAMS = {"xz": "xz-utils", "strip": "binutils"} | {
    name: name for name in ("bc", "bison", "flex", "gcc", "make")
}
# A third of the source's bytes, and nothing that this configuration reads.
UNUSED = ("drivers/gpu/drm/amd/include", "boot/dts", "tools/testing", "Documentation/*/*")
LINES_FROM_MAKE = 1760

# The same source gives the same bytes on any day and in any folder, so ccache can supply them.
ENVIRONMENT = {
    "KBUILD_BUILD_TIMESTAMP": "Thu Jan  1 00:00:00 UTC 1970",
    "KBUILD_BUILD_USER": "mayfly",
    "KBUILD_BUILD_HOST": "mayfly",
    "KBUILD_BUILD_VERSION": "1",
    "CCACHE_DEPEND": "1",
    "CCACHE_NOHASHDIR": "1",
    "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
}


def options_in(config: str) -> dict[str, str]:
    unset = re.findall(r"^# (CONFIG_\w+) is not set$", config, re.MULTILINE)
    return dict.fromkeys(unset, "n") | dict(re.findall(r"^(CONFIG_\w+)=(.*)$", config, re.M))


def check_options(fragment: str, config: str) -> None:
    """Kconfig silently drops an option that is misspelled, or whose dependencies are not met."""
    actual = options_in(config)
    lost = [
        f"{name}={value}"
        for name, value in options_in(fragment).items()
        if actual.get(name, "n") != value
    ]
    if lost:
        raise recipe.RecipeError(f"the kernel's configuration did not take {', '.join(lost)}")


def defer_network_watchdog() -> None:
    """Its timer would wake every idle guest each five seconds, and no option turns it off."""
    file = Path("net/sched/sch_generic.c")
    source, count = re.subn(r"(dev_watchdog, )0\)", r"\1TIMER_DEFERRABLE)", file.read_text())
    if count != 1:
        raise recipe.RecipeError(f"cannot find the watchdog's timer in {file}")
    file.write_text(source)


def build(out: Path) -> None:
    if not SOURCE.exists():
        raise recipe.RecipeError(f"cannot find {SOURCE}. Install: linux-source-6.12")
    recipe.require(PROGRAMS)
    for inherited in ("ARCH", "CROSS_COMPILE", "KBUILD_OUTPUT", "KCONFIG_CONFIG", "MAKEFLAGS"):
        os.environ.pop(inherited, None)
    os.environ.update(ENVIRONMENT)
    compiler = "ccache gcc" if shutil.which("ccache") else "gcc"
    make = ["make", f"-j{len(os.sched_getaffinity(0))}", f"CC={compiler}", f"HOSTCC={compiler}"]

    with recipe.scratch_in(out) as scratch, contextlib.chdir(scratch):
        unpack = ["tar", "-xf", str(SOURCE), "-Ixz -T0", "--strip-components=1", "--no-same-owner"]
        recipe.step("Unpacking Linux", unpack + [f"--exclude=*/{path}" for path in UNUSED])
        defer_network_watchdog()

        recipe.step("Configuring Linux", [*make, "tinyconfig"])
        config = Path(".config")
        config.write_text(config.read_text() + FRAGMENT.read_text())
        recipe.step("Adding mayfly's options", [*make, "olddefconfig"])
        check_options(FRAGMENT.read_text(), config.read_text())

        recipe.step("Compiling Linux", [*make, "vmlinux"], LINES_FROM_MAKE)
        recipe.step("Stripping Linux", ["strip", "-o", out / "vmlinux", "vmlinux"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", metavar="OUT", type=Path, help="an empty folder")
    recipe.follow(lambda: build(parser.parse_args().out.resolve()))
