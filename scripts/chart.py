"""Draws the time from call to result as an SVG, from `mayfly bench --firecracker PATH --json`."""

import argparse
import json
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

WIDTH = 760
MARGIN = 16
BARS_LEFT = 250
BARS_WIDTH = 400
HEADING_HEIGHT = 56
ROW_HEIGHT = 28
BAR_HEIGHT = 18

# With a background of its own, it reads the same on a light page and a dark one.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328; }
.title { font-size: 15px; font-weight: 600; }
.note { font-size: 12px; fill: #59636e; }
.ours { fill: #1a7f64; }
.other { fill: #afb8c1; }
.tail { stroke: #1f2328; fill: none; }
"""


@dataclass(frozen=True)
class Bar:
    name: str
    p50: float
    p99: float


@dataclass(frozen=True)
class Panel:
    title: str
    note: str
    unit: str
    bars: list[Bar]


def panel_of(report: dict[str, Any], name: str) -> Panel:
    part = next((each for each in report["parts"] if each["name"] == name), None)
    if part is None or "error" in part or not part["series"]:
        raise ValueError(f'the report has no finished part "{name}"')
    # One axis can show only one unit.
    first = part["series"][0]
    series = [each for each in part["series"] if each["unit"] == first["unit"]]
    note = (
        f"Host: {part['host']}. Peer: {report['peer']}. "
        f"Bars are p50 and lines reach p99, of {len(first['samples'])} runs."
    )
    bars = [Bar(each["name"], each["p50"], each["p99"]) for each in series]
    return Panel(part["title"], note, first["unit"], sorted(bars, key=lambda bar: bar.p50))


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(words)}</text>'


def draw_panel(panel: Panel, top: int) -> list[str]:
    shapes = [
        text(MARGIN, top + 16, panel.title, 'class="title"'),
        text(MARGIN, top + 36, panel.note, 'class="note"'),
    ]
    scale = BARS_WIDTH / (max(bar.p99 for bar in panel.bars) or 1)
    for row, bar in enumerate(panel.bars):
        y = top + HEADING_HEIGHT + row * ROW_HEIGHT
        middle = y + BAR_HEIGHT // 2
        length, reach = max(bar.p50, 0) * scale, max(bar.p99, 0) * scale
        kind = "ours" if "mayfly" in bar.name else "other"
        shapes += [
            text(BARS_LEFT - 10, middle + 4, bar.name, 'text-anchor="end"'),
            f'<rect class="{kind}" x="{BARS_LEFT}" y="{y}" width="{length:.1f}" '
            f'height="{BAR_HEIGHT}"/>',
            f'<path class="tail" d="M{BARS_LEFT + length:.1f} {middle}H{BARS_LEFT + reach:.1f}'
            'm0 -4v8"/>',
            text(BARS_LEFT + reach + 8, middle + 4, f"{figure(bar.p50)} {panel.unit}"),
        ]
    return shapes


def draw(panels: list[Panel]) -> str:
    shapes: list[str] = []
    top = MARGIN
    for panel in panels:
        shapes += draw_panel(panel, top)
        top += HEADING_HEIGHT + len(panel.bars) * ROW_HEIGHT + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" height="{top}" '
            f'viewBox="0 0 {WIDTH} {top}">',
            f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
            f"<style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--parts", default="calls", help="a panel for each, such as calls,tiny")
    arguments = parser.parse_args()
    try:
        report = json.loads(arguments.report.read_bytes())
        print(draw([panel_of(report, name) for name in arguments.parts.split(",")]))
    except (KeyError, TypeError):
        sys.exit(f"{arguments.report} is not from mayfly bench --firecracker PATH --json")
    except (OSError, ValueError) as error:
        sys.exit(f"cannot draw {arguments.report}: {error}")


if __name__ == "__main__":
    main()
