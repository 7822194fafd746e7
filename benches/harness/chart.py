"""Draws CPU per call, relative to nginx, as an SVG."""

from collections.abc import Mapping
from math import ceil, floor, log10

from harness.processes import render

WIDTH = 720
# The edges of the plot. The room on its right is for the last dot's figure.
LEFT, RIGHT, TOP = 285, 660, 44
ROW_HEIGHT = 28


def svg(ratios: Mapping[str, float]) -> str:
    """Dots, since a log scale has no zero for a bar to start from."""
    least, most = log10(min(ratios.values()) / 1.5), log10(max(ratios.values()) * 1.5)
    bottom = TOP + ROW_HEIGHT * len(ratios)

    def x(ratio: float) -> int:
        return round(LEFT + (RIGHT - LEFT) * (log10(ratio) - least) / (most - least))

    marks = []
    for tick in (10**power for power in range(ceil(least), floor(most) + 1)):
        marks += [
            f'<path class="grid" d="M{x(tick)} {TOP}V{bottom}"/>',
            f'<text class="axis" x="{x(tick)}" y="{bottom + 18}">{tick:,}&#215;</text>',
        ]
    for index, (label, ratio) in enumerate(ratios.items()):
        y = TOP + ROW_HEIGHT * index + ROW_HEIGHT // 2
        marks += [
            f'<g class="{"ours" if label.startswith("legation") else "other"}">',
            f'<text x="16" y="{y + 5}">{label}</text>',
            f'<path class="leader" d="M{LEFT} {y}H{x(ratio)}"/>',
            f'<circle cx="{x(ratio)}" cy="{y}" r="6"/>',
            f'<text x="{x(ratio) + 12}" y="{y + 5}">{_figure(ratio)}&#215;</text>',
            "</g>",
        ]
    return render(
        "chart.svg",
        width=WIDTH,
        height=bottom + 50,
        summary="; ".join(f"{label}: {_figure(ratio)}" for label, ratio in ratios.items()),
        marks="\n".join(marks),
        axis_x=(LEFT + RIGHT) // 2,
        axis_y=bottom + 38,
    )


def _figure(ratio: float) -> str:
    """To two digits, which is all that the rounds agree on."""
    digits = 1 - floor(log10(ratio))
    return f"{round(ratio, digits):,.{max(digits, 0)}f}"
