import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHART = Path(__file__).parents[2] / "scripts/chart.py"


def series(name, p50, p99):
    return {"name": name, "unit": "ms", "p50": p50, "p99": p99, "samples": [p50, p99]}


CALLS = {
    "name": "calls",
    "title": "a <title> & more",
    "host": "emulated",
    "series": [series("peer", 1200, 2000), series("mayfly", 30.04, 40)],
}


def draw(tmp_path, report):
    file = tmp_path / "report.json"
    file.write_text(json.dumps(report))
    return subprocess.run([sys.executable, CHART, file], capture_output=True, text=True)


def test_bars_are_to_scale_shortest_first_and_the_host_is_named(tmp_path):
    svg = ElementTree.fromstring(draw(tmp_path, {"peer": "Peer v1", "parts": [CALLS]}).stdout)
    ours, other = svg.findall("{*}rect[@class]")
    assert (ours.get("class"), other.get("class")) == ("ours", "other")
    assert float(other.get("width")) / float(ours.get("width")) == pytest.approx(40)
    title, note, *labels = (each.text for each in svg.findall("{*}text"))
    assert title == CALLS["title"]
    assert note.startswith("Host: emulated. Peer: Peer v1.")
    assert labels == ["mayfly", "30 ms", "peer", "1,200 ms"]


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        ({"parts": []}, 'no finished part "calls"'),
        ({"parts": [CALLS | {"error": "interrupted"}]}, 'no finished part "calls"'),
        ({"accel": "kvm"}, "not from mayfly bench --firecracker"),
    ],
)
def test_a_report_that_cannot_be_drawn_is_refused(tmp_path, report, cause):
    done = draw(tmp_path, report)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
