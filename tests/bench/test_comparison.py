"""mayfly bench --firecracker, with mayfly-vmm as the peer, since that speaks the same API."""

import json
import os
import subprocess
from pathlib import Path

import pytest

BIN = Path(__file__).resolve().parents[2] / "build/bin"


def bench(state, *flags, peer=BIN / "mayfly-vmm"):
    command = [BIN / "mayfly", "bench", "--firecracker", peer, "--runs", "1", "--json", *flags]
    env = os.environ | {"MAYFLY_STATE_DIR": str(state)}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert not (state / "bench").exists()
    return done


def parts_of(done):
    assert done.returncode == 0, done.stderr
    parts = json.loads(done.stdout)["parts"]
    for part in parts:
        assert part["host"] in {"hardware KVM", "software KVM", "emulated"}
        for series in part["series"]:
            if series["phases"]:
                assert sum(phase["share"] for phase in series["phases"]) == pytest.approx(1)
    return {part["name"]: part for part in parts}


def targets_in(part):
    return [ratio["name"] for ratio in part["ratios"] if "target" in ratio]


def test_a_tiny_guest_is_restored_by_ours_the_peer_and_a_bare_program(tmp_path):
    tiny = parts_of(bench(tmp_path, "--only", "tiny"))["tiny"]
    assert targets_in(tiny) == [
        "mayfly / Firecracker",
        "mayfly / bare",
        "mayfly, 10x RAM / mayfly",
    ]
    p50 = {series["name"]: series["p50"] for series in tiny["series"]}
    assert tiny["ratios"][0]["value"] == pytest.approx(p50["mayfly"] / p50["Firecracker"])
    assert all(series["counts"]["page_faults"] > 0 for series in tiny["series"])


def test_linux_parts_reach_every_ratio_that_has_a_target(tmp_path):
    counts = {"calls": 4, "rate": 4, "memory": 3, "fork": 2, "boot": 1, "io": 6, "gateway": 1}
    only = os.environ.get("MAYFLY_TEST_BENCH", "calls,rate,boot")
    parts = parts_of(bench(tmp_path, "--only", only, "--seconds", "1", "--sandboxes", "2"))
    for name in only.split(","):
        assert len(targets_in(parts[name])) == counts[name]


def test_a_peer_that_cannot_serve_fails_its_part(tmp_path):
    done = bench(tmp_path, "--only", "tiny", peer="/usr/bin/true")
    assert done.returncode == 125
    assert "error" in json.loads(done.stdout)["parts"][0]


@pytest.mark.parametrize(
    ("flags", "peer", "cause"),
    [
        ([], "absent", "absent: no such file"),
        (["--only", "tiny,mcp"], BIN / "mayfly-vmm", 'not "mcp"'),
        (["--template", "nope"], BIN / "mayfly-vmm", 'no template "nope"'),
    ],
)
def test_bad_arguments_name_the_cause(tmp_path, flags, peer, cause):
    done = bench(tmp_path, *flags, peer=peer)
    assert (done.returncode, done.stdout) == (125, "")
    assert cause in done.stderr
