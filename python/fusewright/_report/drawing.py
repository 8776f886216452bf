"""The kernels and the values between them as SVG, from top to bottom."""

from collections import Counter
from html import escape

from fusewright._report.findings import Findings
from fusewright._report.parts import Boundary, Kernel
from fusewright._report.text import tally, timing

_WIDTH, _HEIGHT = 250, 40
_COLUMN, _ROW = _WIDTH + 20, _HEIGHT + 22
_MARGIN = 70  # on the left, for edges that skip rows
_LONGEST_LABEL = 38

Point = tuple[int, int]


def draw(report: Findings) -> str:
    points = _lay_out(report)
    width = max((x for x, _ in points), default=0) + _COLUMN
    height = max((y for _, y in points), default=0) + _ROW
    slowest = max((kernel.seconds or 0.0 for kernel in report.kernels), default=0.0)
    edges = (_edge(b, points[b.producer], points[b.consumer]) for b in report.boundaries)
    boxes = (_box(n, kernel, points[n], slowest) for n, kernel in enumerate(report.kernels))
    return f'<svg width="{width}" height="{height}">{"".join(edges)}{"".join(boxes)}</svg>'


def _lay_out(report: Findings) -> list[Point]:
    """Place each kernel one row below the lowest of its producers."""
    rows = [0] * len(report.kernels)
    for boundary in sorted(report.boundaries, key=lambda b: b.consumer):
        rows[boundary.consumer] = max(rows[boundary.consumer], rows[boundary.producer] + 1)
    filled: Counter[int] = Counter()
    points = []
    for row in rows:
        points.append((_MARGIN + filled[row] * _COLUMN, 10 + row * _ROW))
        filled[row] += 1
    return points


def _edge(boundary: Boundary, source: Point, target: Point) -> str:
    (x0, y0), (x1, y1) = source, target
    if y1 - y0 == _ROW:
        x0, y0, x1 = x0 + _WIDTH // 2, y0 + _HEIGHT, x1 + _WIDTH // 2
        path = f"M{x0} {y0} C{x0} {y1} {x1} {y0} {x1} {y1}"
    else:
        y0, y1 = y0 + _HEIGHT * 2 // 3, y1 + _HEIGHT // 3
        lane = min(x0, x1) - min(8 * (y1 - y0) // _ROW + 8, _MARGIN - 8)
        path = f"M{x0} {y0} Q{lane} {y0} {lane} {y0 + 30} V{y1 - 30} Q{lane} {y1} {x1} {y1}"
    ends = f'data-from="{boundary.producer}" data-to="{boundary.consumer}"'
    title = escape(f"{boundary.type}: {boundary.reason}")
    return f'<path d="{path}" {ends}><title>{title}</title></path>'


def _box(number: int, kernel: Kernel, point: Point, slowest: float) -> str:
    ops = tally(Counter(kernel.ops))
    label = ops if len(ops) <= _LONGEST_LABEL else ops[: _LONGEST_LABEL - 1] + "…"
    bar = _WIDTH * kernel.seconds / slowest if kernel.seconds else 0
    return (
        f'<a href="#kernel-{number}" data-kernel="{number}" class="{escape(kernel.kind)}">'
        f'<g transform="translate({point[0]} {point[1]})">'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>'
        f'<rect class="time" y="{_HEIGHT - 3}" width="{bar:.0f}" height="3"/>'
        f'<text class="name" x="8" y="16">{number} {escape(kernel.kind)}</text>'
        f'<text x="{_WIDTH - 6}" y="16" text-anchor="end">{escape(timing(kernel))}</text>'
        f'<text x="8" y="31">{escape(label)}</text></g></a>'
    )
