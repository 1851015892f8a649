"""A run's mean speed-ups as an SVG bar chart."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks import report

BARS = {"gems": ("gems", "#0b6e99"), "compile": ("torch.compile", "#b8bfc6")}  # label and colour
# In pixels.
LEFT, TOP, PANEL, GUTTER, ROW, BAR = 100, 74, 330, 40, 34, 12
LONGEST_BAR = PANEL - 34  # leaves room for its figure


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{words}</text>'


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'


def _panel(run: report.Run, backward: bool, scale: float) -> Iterator[str]:
    left, bottom = LEFT + backward * (PANEL + GUTTER), TOP + ROW * len(run.operators)
    yield _text(left, TOP - 12, "With backward" if backward else "Forward", 'font-weight="bold"')
    yield f'<path d="M{left + scale:.0f} {TOP - 4}V{bottom}" stroke="#ccc"/>'
    yield _text(left + scale, bottom + 14, "eager", 'text-anchor="middle" fill="#666"')
    for op, group in report.by_operator(run.counted, backward).items():
        for place, (name, (_, colour)) in enumerate(BARS.items()):
            y = TOP + ROW * run.operators.index(op) + place * (BAR + 1)
            speed_up = report.mean_speed_up(group, name)
            yield _bar(left, y, speed_up * scale, colour)
            x = left + max(speed_up, 1) * scale + 4
            yield _text(x, y + BAR - 2, f"{speed_up:.2f}", 'font-size="11"')


def draw(run: report.Run) -> str:
    groups = [x for back in (False, True) for x in report.by_operator(run.counted, back).values()]
    scale = LONGEST_BAR / max(report.mean_speed_up(x, name) for x in groups for name in BARS)
    width, height = LEFT + 2 * PANEL + GUTTER, TOP + ROW * len(run.operators) + 24
    title = f"Speed-up in device time over torch eager ({run.gpu}, geometric mean)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(12, 26, title, 'font-size="14" font-weight="bold"'),
    ]
    for place, (label, colour) in enumerate(BARS.values()):
        x = width - 185 + 70 * place
        parts += _bar(x, 15, BAR, colour), _text(x + BAR + 4, 26, label)
    for place, op in enumerate(run.operators):
        parts.append(_text(LEFT - 8, TOP + ROW * place + BAR + 4, op, 'text-anchor="end"'))
    parts += *_panel(run, False, scale), *_panel(run, True, scale), "</svg>\n"
    return "\n".join(parts)
