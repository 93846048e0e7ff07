"""Linux under Firecracker's interface. Each test's steps are in scenarios.py."""

import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"


def play(scenario, *arguments, options=()):
    inside = ["python3", "-B", HERE / "scenarios.py", scenario, BUILD / "bin/mayfly-vmm"]
    command = [BUILD / "tests/bin/emulated-run", *options, "--", *inside, *arguments]
    return subprocess.run(command, cwd=HERE).returncode


def test_debians_kernel_mounts_its_root_uses_the_network_and_powers_off(debian_kernel):
    assert play("debian", debian_kernel) == 0


def test_the_go_sdk_configures_boots_pauses_saves_and_restores_a_vm(sdk_client):
    assert play("sdk", sdk_client, options=["--kernel"]) == 0


def test_a_jailed_vms_devices_can_be_changed_and_joined_anew_after_a_diff_and_its_clones_reseed():
    assert play("devices", options=["--kernel", "--image", "base"]) == 0
