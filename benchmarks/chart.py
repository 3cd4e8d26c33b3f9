"""A bar chart of speed ratios, as SVG."""

import math
from html import escape
from pathlib import Path

ROW, LABELS, DOUBLING, LEAST, TICKS = 18, 200, 90, 0.5, (0.5, 1, 2, 4, 8, 16)


def draw_ratios(ratios, title, path):
    """Bars start at 1 on a logarithmic axis, so twice as fast and half as fast are equally long."""

    def x(ratio):
        return round(LABELS + DOUBLING * math.log2(min(max(ratio, LEAST), TICKS[-1]) / LEAST))

    bottom = 36 + ROW * len(ratios)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x(tick)} 32V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 14}" text-anchor="middle">{tick}x</text>')
    for row, (name, ratio) in enumerate(ratios.items()):
        y, (left, right) = 36 + ROW * row, sorted([x(1), x(ratio)])
        colour = "#2a6fb0" if ratio >= 1 else "#c8682c"
        parts.append(f'<text x="{LABELS - 10}" y="{y + 11}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{max(right - left, 1)}" height="{ROW - 5}" fill="{colour}"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 11}">{ratio:.2f}</text>')
    size = f'width="{x(TICKS[-1]) + 50}" height="{bottom + 24}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    Path(path).write_text("\n".join([svg, *parts, "</svg>\n"]), encoding="utf-8")
