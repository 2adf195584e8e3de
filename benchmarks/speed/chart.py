"""Draws the ratios of a run as an SVG file: python benchmarks/speed/chart.py RUN.json > RUN.svg"""

import json
import math
import sys
from html import escape
from pathlib import Path

LEFT, WIDTH, TOP, STEP = 330, 480, 44, 28
LOW, HIGH = 1 / 8, 8
OURS, PEER, BAR = "#0969da", "#6e7781", "#cf222e"


def x_of(ratio):
    """Return the horizontal position of `ratio` on the logarithmic axis, clamped to its ends."""
    share = math.log(min(max(ratio, LOW), HIGH) / LOW) / math.log(HIGH / LOW)
    return round(LEFT + WIDTH * share, 1)


def text(x, y, words, color="#24292f", anchor="start"):
    """Return an SVG text element."""
    return f'<text x="{x}" y="{y}" fill="{color}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x1, y1, x2, y2, color, width=1):
    """Return an SVG line element."""
    ends = f'x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}"'
    return f'<line {ends} stroke="{color}" stroke-width="{width}"/>'


def dot(ratio, y, color):
    """Return an SVG circle at the position of `ratio`."""
    return f'<circle cx="{x_of(ratio)}" cy="{y}" r="4" fill="{color}"/>'


def draw(rows):
    """Return the SVG document for the rows of a run. Rows that are differences are left out."""
    rows = [row for row in rows if not row["is_difference"]]
    bottom = TOP + STEP * len(rows)
    parts = [text(LEFT, 20, "● warmjit", OURS), text(LEFT + 90, 20, "| bar", BAR)]
    parts += [
        text(LEFT + 145, 20, "● best peer", PEER),
        text(12, 20, "Time, as a ratio: less is better"),
    ]
    for tick in (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8):
        parts.append(line(x_of(tick), TOP - 12, x_of(tick), bottom - 8, "#d0d7de"))
        parts.append(
            text(
                x_of(tick),
                bottom + 8,
                f"1/{1 / tick:g}" if tick < 1 else f"{tick}",
                anchor="middle",
            )
        )
    for index, row in enumerate(rows):
        y, (low, high) = TOP + STEP * index, row["quartiles"]
        parts.append(text(12, y + 4, f"{row['measure']} / {row['against']}"))
        parts.append(line(x_of(row["bar"]), y - 9, x_of(row["bar"]), y + 9, BAR, 2))
        parts += [line(x_of(low), y, x_of(high), y, OURS, 2), dot(row["value"], y, OURS)]
        if row["peers"]:
            name, ratio = min(row["peers"].items(), key=lambda peer: peer[1])
            name += f": {ratio:,.0f}" if ratio > HIGH else ""
            parts += [dot(ratio, y, PEER), text(x_of(ratio) + 8, y + 4, name, PEER)]
    size = f'width="{LEFT + WIDTH + 130}" height="{bottom + 20}"'
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([header, f'<rect {size} fill="white"/>', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw(json.loads(Path(sys.argv[1]).read_text())["rows"]))
