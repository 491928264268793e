"""How much two boxes overlap, as scalar functions shared by the CPU and CUDA kernels.

Each back end wraps them with its own jit, and every constant is cast to the type of the
boxes. None indexes an array or loops on its data, so NaN and huge values can do no harm.
"""

from collections.abc import Callable
from typing import Any

Corners = tuple[float, float, float, float]
# cx, cy, half the width, half the height, and the cosine and sine of the clockwise angle.
Rotated = tuple[float, float, float, float, float, float]


def suppresses(a: Corners, b: Corners, offset: float, threshold: float) -> bool:
    """True if the IoU is above the threshold. There is no division, so 0/0 needs no test."""
    zero = type(offset)(0)
    # Conditionals become vector instructions, whereas `min` and `max` would test for NaN.
    width = (a[2] if a[2] < b[2] else b[2]) - (a[0] if a[0] > b[0] else b[0]) + offset
    height = (a[3] if a[3] < b[3] else b[3]) - (a[1] if a[1] > b[1] else b[1]) + offset
    shared = (width if width > zero else zero) * (height if height > zero else zero)
    area_a = (a[2] - a[0] + offset) * (a[3] - a[1] + offset)
    area_b = (b[2] - b[0] + offset) * (b[3] - b[1] + offset)
    return shared > threshold * (area_a + area_b - shared)


def rotated_iou(jit: Callable[[Any], Any]) -> Callable[[Rotated, Rotated], float]:
    """The IoU of two rotated boxes, compiled by `jit` together with its parts.

    The shared area is the integral of x dy round the outline of b, clamped into a. It needs no
    list of vertices and no tolerance, so edges that coincide are no harder than others.
    """

    @jit
    def clamp(value: float, low: float, high: float) -> float:
        value = value if value < high else high
        return value if value > low else low

    @jit
    def along_edge(x0: float, y0: float, x1: float, y1: float, right: float, top: float) -> float:
        """The integral along one edge, clamped to ±right and ±top."""
        real = type(x0)
        zero, start, end = real(0), clamp(y0, -top, top), clamp(y1, -top, top)
        if start == end:
            return zero
        # The x at both ends of the part of the edge that lies within ±top.
        u = x0 + (x1 - x0) * ((start - y0) / (y1 - y0))
        v = x0 + (x1 - x0) * ((end - y0) / (y1 - y0))
        low, high = (u, v) if u < v else (v, u)
        first, last = clamp(low, -right, right), clamp(high, -right, right)
        if first == last:
            return (end - start) * first
        below, inside, above = first - low, last - first, high - last
        integral = (above - below) * right + inside * (first + last) * real(0.5)
        return (end - start) * (integral / (below + inside + above))

    @jit
    def iou(a: Rotated, b: Rotated) -> float:
        real = type(a[0])
        zero, dx, dy, right, top = real(0), b[0] - a[0], b[1] - a[1], a[2], a[3]
        # The centre of b and its two half sides, in the frame of a.
        x, y = dx * a[4] + dy * a[5], dy * a[4] - dx * a[5]
        cos, sin = a[4] * b[4] + a[5] * b[5], a[4] * b[5] - a[5] * b[4]
        ux, uy, vx, vy = b[2] * cos, b[2] * sin, -b[3] * sin, b[3] * cos
        # Boxes that a side of either one separates get exactly 0.
        if (
            (abs(x) >= right + abs(ux) + abs(vx))
            | (abs(y) >= top + abs(uy) + abs(vy))
            | (abs(x * cos + y * sin) >= b[2] + right * abs(cos) + top * abs(sin))
            | (abs(y * cos - x * sin) >= b[3] + right * abs(sin) + top * abs(cos))
        ):
            return zero
        shared = (
            along_edge(x + ux - vx, y + uy - vy, x + ux + vx, y + uy + vy, right, top)
            + along_edge(x + ux + vx, y + uy + vy, x - ux + vx, y - uy + vy, right, top)
            + along_edge(x - ux + vx, y - uy + vy, x - ux - vx, y - uy - vy, right, top)
            + along_edge(x - ux - vx, y - uy - vy, x + ux - vx, y + uy - vy, right, top)
        )
        area_a, area_b = real(4) * right * top, real(4) * b[2] * b[3]
        shared = clamp(shared, zero, area_a if area_a < area_b else area_b)
        return shared / (area_a + area_b - shared) if shared > zero else zero

    return iou
