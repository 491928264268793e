"""The operators that interpolate at arbitrary points, in the tensors' own precision."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from .style import Division, Position


def _multiply_add(style, a, b, c):
    if style.fused and a.dtype == np.float32:
        return (a.astype(np.float64) * b + c).astype(a.dtype)
    return a * b + c


def _sum(style, terms, axis):
    """One term after another, or else pairwise."""
    if style.backwards and terms.size:
        return np.flip(terms, axis).cumsum(axis).take(-1, axis)
    return terms.sum(axis)


def _split(v, size):
    """The pixel at or before each coordinate, and the fraction past it."""
    v = v.clip(-9, size + 9)
    low = np.floor(v)
    return low.astype(int), v - low


class Taps:
    """Each axis is a list of (pixel, weight, slope). `maps` is (map, row, column, channel)."""

    def __init__(self, style, maps, which, rows, columns):
        self.style, self.maps, self.which = style, maps, which
        self.rows, self.columns = (
            [(p, *(np.asarray(f, maps.dtype)[..., None] for f in fs)) for p, *fs in axis]
            for axis in (rows, columns)
        )

    def _at(self, row, column):
        height, width = self.maps.shape[1:3]
        on_map = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        return (self.which, row % height, column % width), on_map[..., None]

    def _pixel(self, row, column):
        at, on_map = self._at(row, column)
        return np.where(on_map, self.maps[at], 0)

    def _blend(self, axis, part, values):
        if self.style.lerp and len(axis) == 2 and part == 1:
            return _multiply_add(self.style, values[1] - values[0], axis[1][1], values[0])
        total = 0
        for tap, value in zip(axis, values, strict=True):
            total = _multiply_add(self.style, value, tap[part], total)
        return total

    def sample(self, row_part=1, column_part=1):
        """A part of 2 takes the slope along that axis."""
        lines = [[self._pixel(r[0], c[0]) for c in self.columns] for r in self.rows]
        blended = [self._blend(self.columns, column_part, line) for line in lines]
        return self._blend(self.rows, row_part, blended)

    def slopes(self, g):
        """With respect to the row, the column, and a factor of the sample."""
        return [_sum(self.style, g * self.sample(*p), -1) for p in ((2, 1), (1, 2), (1, 1))]

    def scatter(self, g):
        total, order = (
            np.zeros_like(self.maps),
            slice(None, None, -1 if self.style.backwards else 1),
        )
        for row, row_weight, _ in self.rows:
            for column, column_weight, _ in self.columns:
                at, on_map = self._at(row, column)
                at = tuple(index[order] for index in np.broadcast_arrays(*at))
                np.add.at(total, at, np.where(on_map, row_weight * column_weight * g, 0)[order])
        return total


def _linear(v, size, slope=1):
    low, fraction = _split(v, size)
    return [(low, 1 - fraction, -slope), (low + 1, fraction, slope)]


def _channels_last(x):
    return np.moveaxis(x, 1, -1)


def _channels_first(x):
    return np.moveaxis(x, -1, 1)


def _pad(v, size, padding_mode, corners):
    sign = np.ones_like(v)
    if padding_mode == "zeros":
        return v, sign
    if padding_mode == "reflection" and size > corners:
        low, span = (0, size - 1) if corners else (-0.5, size)
        extra = np.fmod(np.abs(v - low), 2 * span)
        sign = np.where((v < low) ^ (extra > span), -sign, sign)
        v = np.minimum(extra, 2 * span - extra) + low
    return v.clip(0, size - 1), sign * (v > 0) * (v < size - 1)


def _cubic(style, d, near):
    """A weight and its slope, at a distance."""
    if near:
        return (1.25 * d - 2.25) * d * d + 1, (3.75 * d - 4.5) * d
    slope = (-2.25 * d + 7.5) * d - 6
    if style.lerp:
        return -0.75 * d**3 + 3.75 * d**2 - 6 * d + 3, slope
    return ((-0.75 * d + 3.75) * d - 6) * d + 3, slope


def _grid_axis(style, g, size, mode, padding_mode, corners):
    g, scale = g.astype(style.geometry_type(g)), (size - corners) / 2
    if style.position == Position.SPACING:
        v = (g + 1) / 2 * (size - 1) if corners else ((g + 1) * size - 1) / 2
    else:
        v = _multiply_add(style, g, scale, (size - 1) / 2)
    v = v.clip(-9, size + 9) if padding_mode == "zeros" else v  # it may have overflowed
    pad = partial(_pad, size=size, padding_mode=padding_mode, corners=corners)
    padded, sign = pad(v)
    if mode == "bilinear":
        return _linear(padded, size, sign * scale)
    if mode == "nearest":
        return [(_split(np.rint(padded), size)[0], 1, 0)]
    taps, low = [], np.floor(v)
    for step in range(-1, 3):
        weight, slope = _cubic(style, np.abs(v - low - step), near=step in (0, 1))
        pixel = _split(pad(low + step)[0], size)[0]
        taps.append((pixel, weight, slope * scale * (1 if step < 1 else -1)))
    return taps


def grid_sample(style, x, grid, mode, padding_mode, align_corners, grad_out=None):
    rows, columns = (
        _grid_axis(style, grid[..., 1 - axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    )
    taps = Taps(style, _channels_last(x), np.arange(len(x))[:, None, None], rows, columns)
    if grad_out is None:
        return _channels_first(taps.sample())
    g = _channels_last(grad_out)
    return _channels_first(taps.scatter(g)), np.stack(taps.slopes(g)[1::-1], -1)


def _along_side(style, length, bins, count):
    """As (box, bin, sample)."""
    length, real = length[:, None, None], length.dtype
    p, i = np.arange(bins, dtype=real)[:, None], np.arange(count, dtype=real) + 0.5
    if style.position == Position.SPACING:
        return -length / 2 + p * (length / bins) + i * (length / bins) / count
    return ((p * count + i) / (bins * count) - 0.5) * length


def _box_taps(style, x, boxes, images, bins, counts):
    """Of boxes on the map that have the same number of samples."""
    u = _along_side(style, boxes[:, 2], bins[1], counts[1])[:, None, :, None, :]
    v = _along_side(style, boxes[:, 3], bins[0], counts[0])[:, :, None, :, None]
    cx, cy, _, _, angle = boxes.T.reshape(5, -1, 1, 1, 1, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    column = _multiply_add(style, u, cos, cx - v * sin)
    row = _multiply_add(style, u, sin, v * cos) + cy
    axes = []
    for at, size in zip((row, column), x.shape[2:], strict=True):
        at = np.where((at < -1) | (at > size), -5, at.clip(0, size - 1))
        axes.append(_linear(at.reshape(len(boxes), *bins, counts[0] * counts[1]), size))
    return Taps(style, _channels_last(x), images[:, None, None, None], *axes)


def _on_the_map(style, rois, spatial_scale, aligned, clockwise):
    real = style.geometry_type(rois)
    boxes = rois.astype(real) * np.array([*[spatial_scale] * 4, 1 if clockwise else -1], real)
    boxes[:, :2] -= 0.5 * aligned
    boxes[:, 2:4] = boxes[:, 2:4].clip(0 if aligned else 1)
    return boxes


def roi_align_rotated(
    style, x, rois, batch_index, pooled_height, pooled_width, sampling_ratio, grad_out=None, **attrs
):
    boxes, bins = _on_the_map(style, rois, **attrs), (pooled_height, pooled_width)
    counts = np.ceil(boxes[:, [3, 2]] / np.array(bins, boxes.dtype)).astype(int)
    counts = np.full_like(counts, sampling_ratio) if sampling_ratio > 0 else counts
    out, grad_x = np.zeros((len(rois), x.shape[1], *bins), x.dtype), np.zeros_like(x)
    for pair in np.unique(counts, axis=0).tolist():
        alike, count = (counts == pair).all(1), max(pair[0] * pair[1], 1)
        taps = _box_taps(style, x, boxes[alike], batch_index[alike], bins, pair)
        if grad_out is not None:
            shares = _channels_last(grad_out[alike])[..., None, :] / count
            grad_x += _channels_first(taps.scatter(shares))
        elif style.division == Division.PER_TERM:
            out[alike] = _channels_first(_sum(style, taps.sample() / count, 3))
        else:
            out[alike] = _channels_first(_sum(style, taps.sample(), 3) * (1 / count))
    return out if grad_out is None else grad_x


def deform_conv2d(
    style, x, offset, weight, mask, strides, paddings, dilations, bias=None, grad_out=None
):
    (images, channels, *size), (filters, depth, *kernel) = x.shape, weight.shape
    sets, groups = mask.shape[1] // (kernel[0] * kernel[1]), channels // depth
    points, axes = (images, sets, *kernel, *mask.shape[2:]), []
    place = np.indices(points, style.geometry_type(offset), sparse=True)
    for axis in (0, 1):
        moved = offset[:, axis::2].reshape(points)
        corner, tap = (
            place[4 + axis] * strides[axis] - paddings[axis],
            place[2 + axis] * dilations[axis],
        )
        v = corner + tap + moved if style.position == Position.SPACING else moved + tap + corner
        axes.append(_linear(v, size[axis]))
    maps = _channels_last(x.reshape(images * sets, channels // sets, *size))
    taps = Taps(style, maps, np.arange(images * sets).reshape(images, sets, 1, 1, 1, 1), *axes)
    factor, plane = mask.reshape(*points, 1), points[4] * points[5]
    columns = np.moveaxis(taps.sample() * factor, -1, 2)
    matrix = columns.reshape(images, groups, weight[0].size, plane)
    grouped = weight.reshape(groups, filters // groups, -1)
    if grad_out is None:
        terms = grouped[..., None] * matrix[:, :, None]
        if bias is not None:
            first = np.broadcast_to(bias.reshape(groups, -1, 1, 1), (*terms.shape[:3], 1, plane))
            terms = np.concatenate([first, terms], 3)
        return _sum(style, terms, 3).reshape(images, filters, *points[4:])
    g = grad_out.reshape(images, groups, filters // groups, plane)
    upstream = np.moveaxis((grouped.mT @ g).reshape(columns.shape), 2, -1)
    *slopes, grad_mask = taps.slopes(upstream)
    return (
        _channels_first(taps.scatter(upstream * factor)).reshape(x.shape),
        np.stack([slope * factor[..., 0] for slope in slopes], 4).reshape(offset.shape),
        _sum(style, g @ matrix.mT, 0).reshape(weight.shape),
        grad_mask.reshape(mask.shape),
        *([] if bias is None else [_sum(style, np.moveaxis(g, 3, 1).reshape(-1, filters), 0)]),
    )


def _level_axis(style, location, size):
    location = location.astype(style.geometry_type(location))
    if style.position == Position.SPACING:
        return _linear(((2 * location - 1 + 1) * size - 1) / 2, size, size)
    return _linear(_multiply_add(style, location, size, -0.5), size, size)


def ms_deform_attn(style, value, spatial_shapes, locations, weights, grad_out=None):
    (images, _, heads, depth), queries = value.shape, weights.shape[1]
    which = np.arange(images * heads).reshape(images, 1, heads, 1)
    levels = np.split(value, spatial_shapes.prod(1).cumsum()[:-1], 1)
    out, grad_value, grad_locations, grad_weights = 0, [], [], []
    for level, size in enumerate(spatial_shapes.tolist()):
        maps = levels[level].swapaxes(1, 2).reshape(images * heads, *size, depth)
        axes = (_level_axis(style, locations[:, :, :, level, :, 1 - a], size[a]) for a in (0, 1))
        taps, factor = Taps(style, maps, which, *axes), weights[:, :, :, level, :, None]
        if grad_out is None:
            out = out + _sum(style, taps.sample() * factor, 3)
            continue
        g = grad_out.reshape(images, queries, heads, 1, depth)
        grad_value.append(taps.scatter(g * factor).reshape(images, heads, size[0] * size[1], depth))
        row, column, sample = taps.slopes(g)
        grad_locations.append(np.stack([column, row], -1) * factor)
        grad_weights.append(sample)
    if grad_out is None:
        return out.reshape(images, queries, heads * depth)
    grad_value = np.concatenate(grad_value, 2).swapaxes(1, 2)
    return grad_value, np.stack(grad_locations, 3), np.stack(grad_weights, 3)


KERNELS = (grid_sample, roi_align_rotated, deform_conv2d, ms_deform_attn)


def plugin(forward, gradient):
    """With one style for the forward kernels and one for the gradients."""
    return SimpleNamespace(
        ACCEPTS="nonfinite, float16, bfloat16, many, no-all",
        **{kernel.__name__: partial(_run, kernel, forward) for kernel in KERNELS},
        **{f"{kernel.__name__}_grad": partial(_run, kernel, gradient) for kernel in KERNELS},
    )


def _run(kernel, style, /, bias=None, **arguments):
    """Tensors of 16 bits are sampled in float32, and each result is rounded once."""
    arguments |= {} if bias is None else {"bias": bias}
    dtype = arguments.get("x", arguments.get("value")).dtype
    narrow = {n for n, a in arguments.items() if isinstance(a, np.ndarray) and a.itemsize == 2}
    with np.errstate(all="ignore"):
        found = kernel(style, **arguments | {n: arguments[n].astype(np.float32) for n in narrow})
        found = found if isinstance(found, tuple) else (found,)
        # The second gradient is that of the coordinates, which stay wide.
        return tuple(array if at == 1 else array.astype(dtype) for at, array in enumerate(found))
