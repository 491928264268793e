"""Known faults of unpool and unpool3d."""

import math
from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter
from roicheck.ops.feature_maps import NCHW_KERNEL


def _indices(change: Callable[[Array, tuple[int, ...]], Array]) -> Callable[[Case], Case]:
    def before(case: Case) -> Case:
        size = case.attrs["output_size"]
        indices = change(case.inputs["indices"], size).astype(np.int64)
        return case.with_inputs(indices=indices % math.prod(size))

    return before


def _column_major(indices: Array, size: tuple[int, ...]) -> Array:
    return np.ravel_multi_index(np.unravel_index(indices, size, order="F"), size)


def _within_own_window(indices: Array, size: tuple[int, ...]) -> Array:
    places = np.unravel_index(indices, size)
    windows: tuple[Array, ...] = np.indices(indices.shape[2:], sparse=True)
    moved = tuple(2 * window + place % 2 for window, place in zip(windows, places, strict=True))
    return np.ravel_multi_index(moved, size, mode="clip")


def _strided_by_input(indices: Array, size: int) -> Array:
    return np.arange(len(indices))[:, None] * min(indices.shape[1], size) + indices


def _shared_by_duplicates(grad_out: Array, offsets: Array) -> Array:
    return grad_out[offsets] / np.bincount(offsets)[offsets]


def _mean_of_duplicates(out: Array, offsets: Array, x: Array) -> None:
    sums = np.bincount(offsets, x.astype(np.float64))
    out[offsets] = sums[offsets] / np.bincount(offsets)[offsets]


def decoded_for(assumed: Callable[[Case], Shape]) -> Callable[[Case], Case]:
    """Decode the indices into places as if the output had the `assumed` size."""

    def before(case: Case) -> Case:
        places = np.unravel_index(case.inputs["indices"], (2**31, *assumed(case)[1:]))
        indices = np.ravel_multi_index(places, case.attrs["output_size"], "clip")
        return case.with_inputs(indices=indices)

    return before


def _skip_index_zero(out: Array, offsets: Array, x: Array) -> None:
    out[offsets[offsets > 0]] = x[offsets > 0]


# fmt: off
FAULTS = (
    Fault("indices_per_tensor", "index scope", "indices are taken to address the whole tensor",
          rules={"offsets": lambda indices, size: indices}, spans_planes=True),
    Fault("indices_per_window", "index scope", "each element is kept inside its own 2×2 window",
          before=_indices(_within_own_window)),
    Fault("first_channels_indices", "index scope", "every channel uses channel 0's indices",
          before=alter("indices", lambda i: np.broadcast_to(i[:, :1], i.shape))),
    Fault("plane_stride_of_input", "layout", "output planes are spaced by the input's size",
          rules={"offsets": _strided_by_input}, spans_planes=True),
    Fault("indices_column_major", "height and width", "indices are read as column-major",
          before=_indices(_column_major)),
    Fault("index_in_16_bits", "narrow index", "indices are cut to 16 bits",
          before=_indices(lambda indices, size: indices & 0xFFFF)),
    Fault("index_in_half", "narrow index", "indices pass through float16",
          before=_indices(lambda indices, size: np.minimum(indices, 65504).astype(np.float16))),
    Fault("index_in_float", "narrow index", "indices pass through float32",
          before=_indices(lambda indices, size: indices.astype(np.float32))),
    Fault("index_zero_skipped", "border", "offset 0 is taken for a missing index", "forward",
          {"scatter": _skip_index_zero}),
    Fault("duplicates_summed", "overwrite", "elements with the same index are added", "forward",
          {"scatter": np.add.at}),
    Fault("maximum_with_zero", "maximum", "an element is stored only if it is above zero",
          "forward", {"scatter": np.maximum.at}),
    Fault("duplicates_share", "overwrite", "elements with the same index share one gradient",
          "gradient", {"gather": _shared_by_duplicates}),
    *NCHW_KERNEL,
)

VARIATIONS = (
    Fault("", "", "indices are decoded for an output of twice the input's size",
          before=decoded_for(lambda case: tuple(2 * n for n in case.inputs["x"].shape[2:]))),
    Fault("", "", "indices are counted from 1", before=_indices(lambda indices, size: indices - 1)),
    Fault("", "", "1 is added to each index", before=_indices(lambda indices, size: indices + 1)),
    Fault("", "", "indices are cut to 8 bits", before=_indices(lambda i, size: i & 0xFF)),
    Fault("", "", "each element goes to the first place in its window",
          before=_indices(lambda indices, size: _within_own_window(0 * indices, size))),
    Fault("", "", "elements with the same index are averaged", "forward",
          {"scatter": _mean_of_duplicates}),
)
# fmt: on
