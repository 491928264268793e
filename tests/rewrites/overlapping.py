"""nms and box_iou_rotated, in the working type throughout."""

import numpy as np
from numba import njit

from .style import Division, Position, multiply_add


def nms(style, boxes, scores, groups, iou_threshold, pixel_offset):
    """Returns just the kept indices."""
    real = style.geometry_type(boxes)
    order = np.argsort(-scores.astype(np.float64), kind="stable")
    threshold = real(np.float32(iou_threshold) if style.backwards else iou_threshold)
    given = boxes[order].astype(real), groups[order], real(pixel_offset), threshold
    return order[_survivors(*given, style)]


@njit(error_model="numpy")
def _survivors(boxes, groups, offset, threshold, style):
    kept = np.ones(len(boxes), np.bool_)
    for i in range(len(boxes)):
        for j in range(i + 1, len(boxes) if kept[i] else 0):
            if kept[j] and groups[i] == groups[j]:
                kept[j] = not _exceeds(boxes[i], boxes[j], offset, threshold, style)
    return kept


@njit(error_model="numpy")
def _exceeds(a, b, offset, threshold, style):
    real = type(offset)

    def side(low, high):
        return max((high + offset) - low if style.lerp else (high - low) + offset, real(0))

    width, height = side(max(a[0], b[0]), min(a[2], b[2])), side(max(a[1], b[1]), min(a[3], b[3]))
    area = side(a[0], a[2]) * side(a[1], a[3])
    total = multiply_add(side(b[0], b[2]), side(b[1], b[3]), area, style)
    shared, union = width * height, multiply_add(-width, height, total, style)
    if style.division == Division.RECIPROCAL:
        return shared * (real(1) / union) > threshold
    return shared > threshold * union if style.multiplied_edges else shared / union > threshold


def box_iou_rotated(style, boxes_a, boxes_b, clockwise):
    """Sutherland and Hodgman's clipping, then the shoelace formula about the first vertex."""
    real = style.geometry_type(boxes_a)
    a, b = (boxes.astype(real) for boxes in (boxes_a, boxes_b))
    for angles in a[:, 4], b[:, 4]:
        angles *= 1 if clockwise else -1
        if style.lerp:  # as behind an interface that takes degrees
            angles[:] = np.deg2rad(np.rad2deg(angles, dtype=np.float64).astype(real), dtype=float)
    out = _pairwise(b, a, style).T if style.backwards else _pairwise(a, b, style)
    return out.astype(boxes_a.dtype)


@njit(error_model="numpy")
def _pairwise(boxes_a, boxes_b, style):
    out = np.zeros((len(boxes_a), len(boxes_b)), boxes_a.dtype)
    window, polygon, spare = np.empty((3, 32, 2), boxes_a.dtype)
    real = out.dtype.type
    for i, a in enumerate(boxes_a):
        for j, b in enumerate(boxes_b):
            # Either between the two boxes, or where the image has it.
            origin = real(0.0 if style.position == Position.DIVIDED_LAST else 0.5)
            x, y = (a[0] + b[0]) * origin, (a[1] + b[1]) * origin
            _write_corners(a, x, y, window, style)
            _write_corners(b, x, y, polygon, style)
            count = 4
            for edge in range(4):
                count = _clip(polygon, count, window[edge], window[(edge + 1) % 4], spare, style)
                polygon, spare = spare, polygon
            twice = real(0)
            for k in range(2, count):
                twice += _cross(polygon[0], polygon[k - 1], polygon[k], style)
            shared, area_a, area_b = abs(twice) * real(0.5), a[2] * a[3], b[2] * b[3]
            if area_a > 0 and area_b > 0:
                out[i, j] = shared / (area_a + area_b - shared)
    return out


@njit
def _write_corners(box, x, y, corners, style):
    real, cos, sin = type(x), np.cos(box[4]), np.sin(box[4])
    for k, (right, up) in enumerate(((0.5, -0.5), (0.5, 0.5), (-0.5, 0.5), (-0.5, -0.5))):
        u, v = real(right) * box[2], real(up) * box[3]
        corners[k, 0] = multiply_add(u, cos, box[0] - x, style) - v * sin
        corners[k, 1] = multiply_add(u, sin, box[1] - y, style) + v * cos


@njit
def _cross(origin, p, q, style):
    second = (p[1] - origin[1]) * (q[0] - origin[0])
    return multiply_add(p[0] - origin[0], q[1] - origin[1], -second, style)


@njit(error_model="numpy")
def _clip(polygon, count, start, end, into, style):
    """Keep the part to the left of a line, and return how many vertices it has."""
    written = 0
    for k in range(count):
        p, q = polygon[k], polygon[(k + 1) % count]
        here, there = _cross(start, end, p, style), _cross(start, end, q, style)
        if here >= 0:
            into[written, 0], into[written, 1] = p[0], p[1]
            written += 1
        if (here >= 0) != (there >= 0):
            for axis in range(2):
                along = here / (here - there)
                into[written, axis] = multiply_add(q[axis] - p[axis], along, p[axis], style)
            written += 1
    return written
