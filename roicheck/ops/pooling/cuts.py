"""Smaller and simpler cases of a pooling operator, for diagnosis and for shrinking."""

from collections.abc import Iterator

import numpy as np

from roicheck.core.dtypes import Array, Index
from roicheck.core.model import Case
from roicheck.ops.pooling.rules import Rules

_FEW_BOXES = 64


def bins(case: Case) -> tuple[int, int]:
    return case.attrs["pooled_height"], case.attrs["pooled_width"]


def grid(case: Case) -> tuple[int, int]:
    """The grid of bins that read channels of their own; (1, 1) unless position-sensitive."""
    return bins(case) if "output_channels" in case.attrs else (1, 1)


def sizes(case: Case) -> dict[str, int]:
    images, _, rows, columns = case.inputs["x"].shape
    boxes, channels, bin_rows, bin_columns = case.signature.outputs(case)["out"].shape
    return {
        "box": boxes,
        "channel": channels,
        "image": images,
        "bin row": bin_rows,
        "bin column": bin_columns,
        "row": rows,
        "column": columns,
    }


def keep(case: Case, dimension: str, part: range) -> Case:
    kept, x = slice(part.start, part.stop), case.inputs["x"]
    if dimension == "box":
        return _boxes(case, np.array(part, int))
    if dimension == "image":
        case = _boxes(case, np.flatnonzero(np.isin(case.inputs["batch_index"], part)))
        return case.with_inputs(x=x[kept], batch_index=case.inputs["batch_index"] - part.start)
    if dimension in ("row", "column"):
        is_row = dimension == "row"
        rois = case.inputs["rois"].copy()
        rois[:, int(is_row) :: 2] -= part.start / case.attrs["spatial_scale"]
        return case.with_inputs(x=x[:, :, kept] if is_row else x[..., kept], rois=rois)
    axis = ("channel", "bin row", "bin column").index(dimension)
    name, at = ("output_channels", "pooled_height", "pooled_width")[axis], (slice(None),) * axis
    if "output_channels" in case.attrs or dimension == "channel":
        by_bin = x.reshape(len(x), sizes(case)["channel"], *grid(case), *x.shape[2:])[:, *at, kept]
        case = case.with_inputs(x=by_bin.reshape(len(x), -1, *x.shape[2:]))
    if "grad_out" in case.inputs:
        case = case.with_inputs(grad_out=case.inputs["grad_out"][:, *at, kept])
    return case.with_attrs(**{name: len(part)}) if name in case.attrs else case


def _boxes(case: Case, chosen: Array) -> Case:
    per_box = case.inputs.keys() - {"x"}
    return case.with_inputs(**{name: case.inputs[name][chosen] for name in per_box})


def _near(case: Case, index: Index) -> Array:
    """The boxes that come within a few pixels of an element of x."""
    image, _, row, column = index
    corners = case.inputs["rois"].reshape(-1, 2, 2) * case.attrs["spatial_scale"]
    margin = 3 + case.attrs["spatial_scale"]
    pixel = np.clip((column, row), corners.min(1) - margin, corners.max(1) + margin)
    return np.flatnonzero((pixel == (column, row)).all(1) & (case.inputs["batch_index"] == image))


def narrow(case: Case, output: str, index: Index) -> tuple[Case, Index]:
    first, channel, *rest = index
    if output == "out":
        case = _boxes(case, np.array([first]))
        return keep(case, "channel", range(channel, channel + 1)), (0, 0, *rest)
    if len(case.inputs["rois"]) > _FEW_BOXES:
        case = _boxes(case, _near(case, index))
    channel, own_bin = divmod(channel, grid(case)[0] * grid(case)[1])
    return keep(case, "channel", range(channel, channel + 1)), (first, own_bin, *rest)


def sources(case: Case, rules: Rules, index: Index) -> Iterator[tuple[int, int, int]]:
    """The box and bin of each output that reads an element of x."""
    _, channel, row, column = index
    gh, gw = grid(case)
    near = _near(case, index)
    for box, (reading,) in zip(near, rules.read(_boxes(case, near), full=False), strict=True):
        reads = [
            means.weight[:, pixel - means.span.start] > 0
            for means, pixel in ((reading.rows.means, row), (reading.columns.means, column))
            if means.span.start <= pixel < means.span.stop
        ]
        for i, j in np.argwhere(np.outer(*reads)) if len(reads) == 2 else ():
            if (i % gh) * gw + j % gw == channel % (gh * gw):
                yield int(box), int(i), int(j)


def simplifications(case: Case) -> Iterator[Case]:
    rois, scale = case.inputs["rois"], case.attrs["spatial_scale"]
    if scale != 1:
        yield case.with_inputs(rois=rois * scale).with_attrs(spatial_scale=1.0)
    if len(rois) > 2:
        return
    for box, corner in np.ndindex(rois.shape):
        value = float(rois[box, corner])
        for simpler in _simpler_numbers(value):
            changed = rois.copy()
            changed[box, corner] = simpler
            yield case.with_inputs(rois=changed)


def _simpler_numbers(value: float) -> list[float]:
    """Numbers near `value` with a smaller denominator, or integers nearer to zero."""
    if value.is_integer():
        return list(dict.fromkeys([0, int(value / 2), value - np.sign(value)])) if value else []
    denominators = [d for d in (1, 2, 4, 8) if d < value.as_integer_ratio()[1]]
    return [f(value * d) / d + 0.0 for d in denominators for f in (np.floor, np.ceil)]
