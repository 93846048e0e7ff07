"""How the recipes fail. The end-to-end tests run on what they make when they succeed."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SHARE = Path(__file__).parents[2] / "build/share/mayfly"
KERNEL = [SHARE / "guest-kernel/build"]
IMAGE = [SHARE / "templates/build", "base"]


def last_error(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode != 0
    return done.stderr.splitlines()[-1]


def test_an_unknown_template_is_named_with_the_known_ones(tmp_path):
    error = last_error([IMAGE[0], "nope", tmp_path])
    assert error == 'there is no template "nope". The templates are: base, code-interpreter'


def test_a_missing_program_is_named_with_its_package(tmp_path):
    assert "Install: bc binutils bison" in last_error([*KERNEL, tmp_path], env={"PATH": "/absent"})


def test_a_kernel_option_that_did_not_take_is_an_error():
    check = (
        "import runpy; runpy.run_path('build')['check_options']("
        r"'CONFIG_A=y\nCONFIG_B=y\n# CONFIG_C is not set\n# CONFIG_D is not set',"
        r"'CONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C=y')"
    )
    error = last_error([sys.executable, "-Bc", check], cwd=KERNEL[0].parent)
    assert error.endswith("did not take CONFIG_C=n, CONFIG_B=y")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(("recipe", "step"), [(KERNEL, "Unpacking"), (IMAGE, "Downloading")])
def test_an_interrupted_recipe_leaves_nothing(tmp_path, recipe, step, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # pip waits on this index for ever, so the recipe is still at that step when it is stopped.
    with socket.create_server(("127.0.0.1", 0)) as index:
        url = f"http://127.0.0.1:{index.getsockname()[1]}"
        env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": url}
        process = subprocess.Popen([*recipe, tmp_path], start_new_session=True, env=env, **pipes)
        assert any(line.startswith(step) for line in process.stdout)
        os.killpg(process.pid, stop)
        _, errors = process.communicate()
    assert process.returncode != 0
    assert errors.splitlines()[-1] == f"stopped by {stop.name}"
    assert list(tmp_path.iterdir()) == []
    assert str(tmp_path) not in Path("/proc/mounts").read_text()
