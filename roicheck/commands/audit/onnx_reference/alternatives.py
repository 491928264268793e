"""The other values that an ONNX node's attributes can have."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

EPSILONS = (1e-3, 1e-5, 1e-6, 1e-12)

_OWN_WORDS = {
    ("DepthToSpace", "mode"): "DCR CRD",
    ("GridSample", "mode"): "linear nearest cubic bilinear bicubic",
    ("Pad", "mode"): "constant reflect edge wrap",
    ("Resize", "mode"): "nearest linear cubic",
    ("RoiAlign", "coordinate_transformation_mode"): "half_pixel output_half_pixel",
    ("RoiAlign", "mode"): "avg max",
    ("Upsample", "mode"): "nearest linear",
}
_WORDS = {
    "approximate": "none tanh",
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "coordinate_transformation_mode": "half_pixel asymmetric align_corners pytorch_half_pixel",
    "direction": "forward reverse LEFT RIGHT",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul max min sum mean",
}
_FLAGS = (
    *("align_corners", "allowzero", "antialias", "ceil_mode", "center_point_box"),
    *("count_include_pad", "exclude_outside", "exclusive", "fmod", "largest"),
    *("linear_before_reset", "reverse", "select_last_index", "storage_order"),
    *("transA", "transB", "upper"),
)
_NUMBERS = {
    "epsilon": EPSILONS,
    "cubic_coeff_a": (-0.5, -0.75),
    "alpha": (0.01, 0.1, 1 / 6, 0.2, 1.0),
    "beta": (0.0, 0.5, 1.0),
    "sampling_ratio": (0, 1, 2),
}
_MOST_PERMUTED = 5


def alternatives(op_type: str, attributes: Mapping[str, Any], rank: int) -> dict[str, list[Any]]:
    """The likely other values of each attribute. `rank` is that of the first input."""
    return {
        name: [
            other for other in dict.fromkeys(_values(op_type, name, value, rank)) if other != value
        ]
        for name, value in attributes.items()
        if not (name == "auto_pad" and "pads" in attributes)
    }


def _values(op_type: str, name: str, value: Any, rank: int) -> Iterator[Any]:
    if isinstance(value, str):
        yield from (_OWN_WORDS.get((op_type, name)) or _WORDS.get(name, "")).split()
    elif name in _FLAGS:
        yield 1 - value
    elif name == "axis" and rank:
        yield from (axis for axis in range(rank) if axis != value % rank)
    elif name == "axes" and len(value) == 1 and rank:
        yield from ((axis,) for axis in range(rank) if axis != value[0] % rank)
    elif name == "perm" and len(value) <= _MOST_PERMUTED:
        yield from permutations(range(len(value)))
    elif name == "pads":
        half = len(value) // 2
        totals = [a + b for a, b in zip(value[:half], value[half:], strict=True)]
        low, high = [total // 2 for total in totals], [-(-total // 2) for total in totals]
        zeros = [0] * half
        for pads in (low + high, high + low, totals + zeros, zeros + totals):
            yield tuple(pads)
        yield from ((size,) * len(value) for size in range(4))
    elif name in ("strides", "dilations", "kernel_shape"):
        yield from (value[::-1], *((size,) * len(value) for size in (1, 2, 3)))
    elif name == "spatial_scale":
        yield from (value * 2, value / 2)
    else:
        yield from _NUMBERS.get(name, ())
