"""Draws each row's ratio to its peer as a bar, on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape

from .results import Result

WIDTH, LEFT, RIGHT, TOP, LINE = 860, 400, 800, 56, 22
LEAST, MOST = 0.25, 32
BETTER, WORSE = "#2a7ab0", "#d9730d"
GROUPS = {
    "server": "Server, through libnfs on TCP",
    "mount": "Mount on softrdma, through fio",
    "library": "Library on softrdma",
    "lab": "Emulated Soft-RoCE",
}


def position(ratio: float) -> float:
    share = math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)
    return round(LEFT + share * (RIGHT - LEFT), 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def box(left: float, right: float, y: float, height: float, colour: str) -> str:
    return f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="{height}" fill="{colour}"/>'


def bar(result: Result, y: int) -> Iterator[str]:
    ratio = result.ratio(result.rival())
    left, right = sorted((position(1), position(ratio)))
    yield text(24, y + 12, f"{result.title}, against {result.against}")
    yield box(left, max(right, left + 1), y + 1, 14, BETTER if ratio >= 1 else WORSE)
    yield text(right + 6, y + 12, f"{ratio:.2f}×")


def draw(results: list[Result]) -> str:
    bars: list[str] = []
    y = TOP
    for group, heading in GROUPS.items():
        members = [result for result in results if result.name.startswith(f"{group}.")]
        if members:
            bars.append(text(12, y + 14, heading, 'font-weight="bold"'))
            y += LINE
        for result in members:
            bars.extend(bar(result, y))
            y += LINE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 10}" '
        'font-family="sans-serif" font-size="13">',
        box(0, WIDTH, 0, y + 10, "#fff"),
        text(12, 21, "How many times better than the peer", 'font-weight="bold" font-size="15"'),
    ]
    for ratio in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
        x = position(ratio)
        parts.append(box(x - 0.5, x + 0.5, TOP, y - TOP, "#555" if ratio == 1 else "#ddd"))
        parts.append(text(x, TOP - 6, f"{ratio}×", 'text-anchor="middle"'))
    return "\n".join([*parts, *bars, "</svg>\n"])
