"""The charts, as SVG: the README's bars, and error against speed."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

# Each engine's label and colour. Eager is the unit.
SERIES = {
    "inductor": ("Inductor", "#c9ccd1"),
    "inductor-frozen": ("Inductor, frozen", "#9aa0a8"),
    "onnxruntime": ("ONNX Runtime", "#e3b341"),
    "openvino": ("OpenVINO", "#b5835a"),
    "fusewright": ("fusewright", "#6cb6ff"),
    "frozen": ("fusewright, frozen", "#0757ba"),
}
WIDTH, LEFT, RIGHT, TOP = 760, 200, 50, 62
BAR, GAP = 11, 14

# Likewise for lower precision, where OpenVINO's default is the unit.
NARROW_SERIES = {
    "openvino-default": ("OpenVINO", "#b5835a"),
    "openvino-int8": ("OpenVINO, int8", "#d1242f"),
    "onnxruntime-int8": ("ONNX Runtime, int8", "#e3b341"),
    "inductor-bfloat16": ("Inductor, bfloat16", "#9aa0a8"),
    "zentorch": ("zentorch", "#57606a"),
    "frozen": ("fusewright", "#a5d6ff"),
    "high": ("fusewright, high", "#54aeff"),
    "medium": ("fusewright, medium", "#8250df"),
    "int8": ("fusewright, int8", "#0a3069"),
}
PANELS_IN_ROW, PANEL_HEIGHT = 4, 200
DECADES = 8  # of error, down from 1


class Point(NamedTuple):
    speed: float
    error: float


def draw(speeds: Mapping[str, Mapping[str, float]]) -> str:
    """`speeds` has each engine's speed as a multiple of eager's, by the model's title."""
    unit = (WIDTH - LEFT - RIGHT) / max(max(each.values()) for each in speeds.values())
    group = BAR * len(SERIES) + GAP
    height = TOP + group * len(speeds)
    parts = [_text(12, 20, "Times as fast as eager PyTorch", 14)]

    x = 12.0
    for label, colour in SERIES.values():
        parts += [_box(x, 34, 10, 10, colour), _text(x + 14, 43, label, 12)]
        x += 34 + 6.2 * len(label)

    for row, (title, each) in enumerate(speeds.items()):
        top = TOP + row * group
        parts.append(_text(12, top + BAR * len(SERIES) / 2 + 4, title, 12))
        for place, (engine, (_, colour)) in enumerate(SERIES.items()):
            y, length = top + place * BAR, each[engine] * unit
            parts.append(_box(LEFT, y, length, BAR - 1, colour))
            parts.append(_text(LEFT + length + 4, y + BAR - 2, f"{each[engine]:.2f}", 10))

    return _svg(height, parts)


def draw_errors(points: Mapping[str, Mapping[str, Point]]) -> str:
    """A panel for each model's title, with a point for each engine. The legend is the last one."""
    title = "Distance from float32 (down is better) against speed, as a multiple of OpenVINO's"
    width = WIDTH / PANELS_IN_ROW
    places = (divmod(number, PANELS_IN_ROW) for number in range(len(points) + 1))
    *corners, (x, y) = [(column * width, 34 + row * PANEL_HEIGHT) for row, column in places]
    parts = [_text(12, 20, title, 14)]
    for corner, (name, each) in zip(corners, points.items(), strict=True):
        parts += _panel(*corner, width, name, each)
    for line, engine in enumerate(next(iter(points.values())), 2):
        label, colour = NARROW_SERIES[engine]
        parts += [_dot(x + 24, y + 16 * line, colour), _text(x + 34, y + 16 * line + 4, label, 12)]
    return _svg(int(y) + PANEL_HEIGHT, parts)


def _panel(x: float, y: float, room: float, title: str, points: Mapping[str, Point]) -> list[str]:
    left, top, width, height = x + 38, y + 24, room - 50, PANEL_HEIGHT - 56
    fastest = math.floor(max(point.speed for point in points.values())) + 1
    parts = [_text(x + 12, y + 14, title, 11), _box(left, top, width, height, "#f6f8fa")]
    for decade in range(0, DECADES + 1, 2):
        line = top + height * decade / DECADES
        label = f"1e-{decade}" if decade else "1"
        parts += [_box(left, line, width, 1, "#d8dee4"), _text(x + 12, line + 3, label, 10)]
    for speed in range(0, fastest + 1, math.ceil(fastest / 6)):
        line = left + width * speed / fastest
        parts += [_box(line, top, 1, height, "#d8dee4")]
        parts += [_text(line - 5, top + height + 14, f"{speed}x", 10)]
    for engine, (speed, error) in points.items():
        depth = -math.log10(min(max(error, 10**-DECADES), 1)) / DECADES
        colour = NARROW_SERIES[engine][1]
        parts.append(_dot(left + width * speed / fastest, top + height * depth, colour))
    return parts


def _svg(height: int, parts: Iterable[str]) -> str:
    size = f'width="{WIDTH}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    return "\n".join([head, _box(0, 0, WIDTH, height, "#fff"), *parts, "</svg>\n"])


def _dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4.5" fill="{colour}" fill-opacity="0.85"/>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, size: int) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}">{text}</text>'
