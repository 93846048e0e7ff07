"""The .deb, `cmake --install` and the wheel. Nothing is installed outside the tests' folders."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.e2e.agents import ROOT, clean_environment


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    quickly = os.environ | {"DPKG_DEB_COMPRESSOR_TYPE": "none"}
    return output_of(ROOT / "scripts/package", tmp_path_factory.mktemp("deb"), env=quickly).strip()


@pytest.fixture(scope="module")
def root(deb, tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    output_of("dpkg-deb", "--extract", deb, folder)
    return folder


def test_the_package_holds_every_program_and_its_data_for_all_to_read(deb):
    rows = [line.split() for line in output_of("dpkg-deb", "--contents", deb).splitlines()]
    modes = {row[5]: row[0] for row in rows}
    assert {row[1] for row in rows} == {"root/root"}
    assert modes.pop("./etc/mayfly/environment") == "-rw-------"
    assert set(modes.values()) == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"}

    build = ROOT / "build"
    for file in [*build.glob("bin/*"), *build.glob("share/mayfly/*/*")]:
        mode = modes[f"./usr/{file.relative_to(build)}"]
        assert "x" in mode or not (file.name == "build" or file.parent.name == "bin"), file
    assert modes.keys() >= {
        "./etc/mayfly/config.toml",
        "./usr/lib/mayfly/guest-kernel/vmlinux",
        "./usr/lib/systemd/system/mayfly.service",
        "./usr/share/bash-completion/completions/mayfly",
        "./usr/share/fish/vendor_completions.d/mayfly.fish",
        "./usr/share/zsh/vendor-completions/_mayfly",
    }


def test_nothing_in_the_package_names_the_checkout_or_where_it_was_staged(root):
    # A checkout such as /src has a path that other paths hold.
    checkout = re.compile(rb"(?<![\w/.-])" + re.escape(bytes(ROOT)) + rb"/(build|agent|api|base)\b")
    for file in filter(Path.is_file, root.rglob("*")):
        content = file.read_bytes()
        assert bytes(ROOT) not in content or not checkout.search(content), file
        assert b"/debian/mayfly/usr" not in content, file


def test_the_package_depends_on_what_images_and_the_emulated_host_need_but_on_no_compiler(deb):
    lists = ROOT / "scripts/packages"
    for_images = (lists / "build.txt").read_text().partition("# The guest's images")[2]
    listed = re.findall(r"^[a-z]\S*", for_images + (lists / "emulated.txt").read_text(), re.M)
    field = output_of("dpkg-deb", "--field", deb, "Depends")
    depends = {each.split()[0] for each in field.split(",")}
    assert depends >= {name for name in listed if not name.endswith("-dev")}
    assert depends >= {"mmdebstrap", "cpio", "libc6", "libnftables1"}
    assert not depends & {"gcc", "g++", "make", "linux-source-6.12"}


def test_the_package_runs_the_first_example_on_its_own_kernel(root, cache_home, tmp_path):
    example = re.search(r"^scripts/mayfly (run .*)", (ROOT / "README.md").read_text(), re.M)[1]
    env = clean_environment(tmp_path / "state", XDG_CACHE_HOME=cache_home)
    program = root / "usr/bin/mayfly"
    for kernel in cache_home.glob("mayfly/guest-kernel-*"):
        shutil.rmtree(kernel)
    try:
        assert output_of(program, *shlex.split(example, comments=True), env=env, cwd="/") == "42\n"
    finally:
        output_of(program, "stop", env=env)
    assert not list(cache_home.glob("mayfly/*.log")), "a recipe has run"


def test_an_installed_kernel_is_copied_and_a_newer_one_takes_its_place(root, tmp_path):
    installed = root / "usr/lib/mayfly/guest-kernel"
    env = clean_environment(tmp_path / "state", XDG_CACHE_HOME=tmp_path, PATH="/nowhere")
    first = (installed / "id").read_text()
    try:
        for name in (first, "newer"):
            (installed / "id").write_text(name)
            output_of(root / "usr/bin/mayfly", "export-kernel", tmp_path / "used", env=env)
            assert (tmp_path / "used/id").read_text() == name
    finally:
        (installed / "id").write_text(first)
    assert (tmp_path / "used/vmlinux").read_bytes() == (installed / "vmlinux").read_bytes()


def test_a_kernel_that_was_damaged_in_the_cache_is_replaced(root, tmp_path):
    env = clean_environment(tmp_path / "state", XDG_CACHE_HOME=tmp_path, PATH="/nowhere")
    output_of(root / "usr/bin/mayfly", "export-kernel", tmp_path / "before", env=env)
    (cached,) = tmp_path.glob("mayfly/guest-kernel-*/vmlinux")
    whole = cached.read_bytes()
    cached.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    output_of(root / "usr/bin/mayfly", "export-kernel", tmp_path / "after", env=env)
    assert (tmp_path / "after/vmlinux").read_bytes() == whole


def test_every_line_of_the_commented_config_is_a_valid_setting(root, tmp_path):
    text = (root / "etc/mayfly/config.toml").read_text().partition("### A fleet")[0]
    (tmp_path / "mayfly").mkdir()
    (tmp_path / "mayfly/config.toml").write_text(re.sub(r"^#(?=[a-z])", "", text, flags=re.M))
    env = clean_environment(tmp_path / "state", XDG_CONFIG_HOME=tmp_path, XDG_CACHE_HOME=tmp_path)
    output_of(root / "usr/bin/mayfly", "stop", env=env)


def test_systemd_finds_no_fault_in_the_unit(prefix):
    unit = prefix / "lib/systemd/system/mayfly.service"
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "mayfly" not in done.stderr
    assert f"ExecStart={prefix}/bin/mayfly serve\n" in unit.read_text()


def offered_by_bash(prefix, line, env):
    words = shlex.join(line.split(" "))
    script = f"""source {prefix}/share/bash-completion/completions/mayfly
        COMP_WORDS=({words}) COMP_CWORD={line.count(" ")}; _mayfly; echo "${{COMPREPLY[@]}}" """
    return output_of("bash", "-c", script, env=env).split()


def offered_by_zsh(prefix, line, env):
    """Zsh completes only on a terminal, so stand-ins take what the function would offer."""
    words = line.split(" ")
    script = f"""fpath=({prefix}/share/zsh/site-functions); autoload _mayfly
        _describe() {{ print -l -- ${{${{(P)2}}%%:*}} }}; _files() {{ }}
        words=({shlex.join(words)}) CURRENT={len(words)} PREFIX={shlex.quote(words[-1])}; _mayfly"""
    return output_of("zsh", "-fc", script, env=env).split()


def offered_by_fish(prefix, line, env):
    script = f"source {prefix}/share/fish/vendor_completions.d/mayfly.fish; complete -C '{line}'"
    lines = output_of("fish", "--no-config", "-c", script, env=env).splitlines()
    return [each.partition("\t")[0] for each in lines]


@pytest.mark.parametrize("offered_by", [offered_by_bash, offered_by_zsh, offered_by_fish])
def test_shells_complete_commands_and_flags(prefix, offered_by, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(tmp_path / ".home")}
    for line, expected in {
        "mayfly pru": ["prune"],
        "mayfly ex": ["exec"],
        "mayfly template ": ["build", "ls", "rm"],
        "mayfly serve --cache": ["--cache-mib"],
        "mayfly mcp --template wrap --no-s": [],
        "mayfly mcp --template base wrap --no-s": ["--no-snapshot"],
        "mayfly rm --js": ["--json"],
        "mayfly exec 3f9a --js": ["--json"],
        "mayfly exec 3f9a ls --js": [],
        "mayfly run -- --js": [],
    }.items():
        assert sorted(offered_by(prefix, line, env)) == expected, line


def test_the_sdk_builds_as_a_wheel_of_the_programs_version(prefix, tmp_path):
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    output_of(sys.executable, "-m", "pip", "wheel", *offline, "-w", tmp_path, ROOT / "api/python")
    version = output_of(prefix / "bin/mayfly", "--version").split()[1]
    wheel = tmp_path / f"mayfly-{version}-py3-none-any.whl"
    assert "mayfly/py.typed" in zipfile.ZipFile(wheel).namelist()
    script = "import mayfly; print(mayfly.__file__)"
    found = output_of(sys.executable, "-c", script, env={"PYTHONPATH": wheel}, cwd=tmp_path)
    assert found.startswith(str(wheel))
