"""How far rounding alone can move the tensors of a run, to compare them with another run's.

Each node also runs on three shadows of its inputs, and its results there get noise several times
as large as a kernel's rounding errors. The first two have opposite noise, so that one of them
crosses any threshold that rounding could cross. A shadow does not follow a decision, such as the
order of a TopK: it keeps the run's own, and the step is marked as unstable.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any

import numpy as np

from roicheck.commands.recording.onnx_steps import SHAPE_READERS, Step, Value
from roicheck.core import dtypes, trees
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.core.implementation import Crash
from roicheck.errors import Skip

# The operators that only rearrange values, and among them those that keep their order.
RESHAPES = {"Cast", "CastLike", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
MOVES = RESHAPES | {"DepthToSpace", "SpaceToDepth", "Transpose"}
EXACT = MOVES - {"Cast", "CastLike"} | {
    *("Concat", "Expand", "Gather", "GatherElements", "GatherND", "MaxPool", "Pad", "Relu"),
    *("Slice", "Split", "Tile", "TopK", "Where"),
}
_STEPS = ("Ceil", "Floor", "Hardmax", "Round", "Sign")
_INTEGER_SUMS = ("ConvInteger", "MatMulInteger")  # whose int32 outputs stand for real numbers
_SUMS = ("Conv", "Gemm", "MatMul", "Einsum", "Reduce", "Global", "Cum", "Attention")
_RESAMPLINGS = ("GridSample", "Resize", "RoiAlign", "Upsample")

_SHADOWS = 3
_UNITS = {"float64": 2.0**-49, "float32": 2.0**-20, "float16": 2.0**-11, "bfloat16": 2.0**-8}
_FACTOR = 6  # the width of a bound, in departures of the shadows
_TABLE, _SAMPLE = 2**16 + 1, 2**14


@dataclass
class Drift:
    # True if quantisation counts as rounding. If not, a quantised tensor ends all drift.
    dithers: bool = True
    has_dithered: bool = False  # True once some drift has come from quantisation
    _random: Random = field(default_factory=lambda: Random(0))

    def given(self, array: Array) -> Value:
        """An input of the model."""
        is_real = dtypes.is_real(array.dtype)
        return Value(array, shadows=self._noisy([array] * _SHADOWS, 1) if is_real else ())

    def follow(self, step: Step) -> bool:
        """Give shadows to a step's outputs. Return True if they took another decision."""
        kind, runs = step.node.op_type, self._runs(step)
        is_unstable = False
        for at, value in enumerate(step.outputs.values() if runs else ()):
            found = [run[at] if run else None for run in runs]
            is_carried = kind in _INTEGER_SUMS or (kind not in _STEPS and _is_smooth(value.data))
            same = _alike if is_carried else _equal
            is_unstable |= not all(same(each, value.data) for each in found)
            if is_carried:
                kept = [each if _alike(each, value.data) else value.data for each in found]
                value.shadows = self._rounded(step, kept, kind in EXACT or kind in _INTEGER_SUMS)
        return is_unstable

    def anchor(self, step: Step, value: Value, array: Array) -> None:
        """Replace an output by its counterpart in another run, and forget its drift so far."""
        own, value.data = value.data, _within(array, value.data.dtype)
        if value.shadows:
            again = [value.data] * _SHADOWS
            is_rounded = step.node.op_type == "DequantizeLinear" or own.itemsize == 1
            # The noise on a 16-bit tensor must be large enough to outlast its rounding.
            least = 2 if own.itemsize == 2 else 1
            noisy = self._rounded(step, again) if is_rounded else self._noisy(again, least)
            # The counterpart may be a near neighbour of the true one, so one shadow stays behind.
            value.shadows = noisy and (*noisy[:-1], own)

    def dequantised(self, value: Value, scale: float, zero: float) -> Value:
        """The real numbers that a quantised tensor stands for."""
        real = Value.of(lambda x: np.asarray((x.astype(np.float32) - zero) * scale), value)
        real.shadows = self._dithered([*real.shadows] or [real.data] * _SHADOWS, scale / 3)
        return real

    def _runs(self, step: Step) -> list[Any]:
        """The step's outputs in each shadow, or None in one where it fails."""
        own = [value.data for value in step.outputs.values()]
        if not step.compiled or step.node.op_type in SHAPE_READERS:
            return []
        if not any(value.shadows for value in step.inputs.values()):
            is_live = any(value.is_live for value in step.outputs.values())
            # A bias of zeros loses nothing, whatever scale the quantiser has given it.
            is_weight = self.dithers and step.node.op_type == "DequantizeLinear" and own[0].any()
            return [own] * _SHADOWS if is_weight or (is_live and any(map(_is_smooth, own))) else []
        given = {name: v.shadows or (v.data,) * _SHADOWS for name, v in step.inputs.items()}
        if self.dithers and step.node.op_type in _INTEGER_SUMS:
            weight = step.node.input[1]
            given[weight] = self._dithered([*given[weight]], 1)
        runs: list[Any] = [None] * _SHADOWS
        for at in range(_SHADOWS):
            with suppress(Skip, Crash):
                runs[at] = step.compiled({name: arrays[at] for name, arrays in given.items()})
        return runs

    def _rounded(self, step: Step, arrays: list[Any], is_exact: bool = False) -> tuple[Any, ...]:
        kind, first = step.node.op_type, arrays[0]
        if is_exact or not isinstance(first, np.ndarray):
            return tuple(arrays)
        if first.itemsize == 1:
            if kind == "DynamicQuantizeLinear" and not first.ndim:
                return tuple(arrays)  # the zero point, which each shadow's integers depend on
            return self._dithered(arrays, 1) if self.dithers else ()
        inputs = [value.data for value in step.inputs.values() if hasattr(value.data, "shape")]
        if kind == "DequantizeLinear" and self.dithers:
            return self._dithered(arrays, float(np.abs(inputs[1].astype(float)).mean()) / 3)
        longest = max((size for array in inputs for size in array.shape), default=1)
        # A position near pixel n is about n roundings off, and a sum of n terms √n.
        roundings = longest / 4 if kind in _RESAMPLINGS else 1
        roundings = longest**0.5 / 2 if any(word in kind for word in _SUMS) else roundings
        return self._noisy(arrays, max(roundings, 1) if first.itemsize > 2 else 1)

    def _noisy(self, arrays: list[Array], roundings: float) -> tuple[Array, ...]:
        unit = _UNITS[arrays[0].dtype.name] * roundings
        with np.errstate(all="ignore"):
            pairs = zip(arrays, self._steps(arrays[0]), strict=True)
            moved = [dtypes.cast(x + x * steps * unit, x.dtype) for x, steps in pairs]
        for old, new in zip(arrays, moved, strict=True):
            # The largest number often stands for a mask, and must not become infinite.
            np.copyto(new, old, where=~np.isfinite(new))
        return tuple(moved)

    def _dithered(self, arrays: list[Array], size: float) -> tuple[Array, ...]:
        """Move floats by about `size`, and a third of quantised integers by one."""
        self.has_dithered = True
        pairs = zip(arrays, self._steps(arrays[0]), strict=True)
        if arrays[0].dtype.kind in "iu":
            return tuple(_within(x + np.trunc(steps / 1.17), x.dtype) for x, steps in pairs)
        return tuple(_within(x + steps * size, x.dtype) for x, steps in pairs)

    def _steps(self, like: Array) -> list[Array]:
        first, third = (
            np.resize(_table()[start : start + min(like.size, _TABLE)], like.shape)
            for start in (self._random.randrange(_TABLE) for _ in range(2))
        )
        return [first, -first, third]


def expected(value: Value) -> Expected:
    """A tensor, with the bound within which another run's should lie."""
    data = value.data
    if not _is_smooth(data):
        return Expected(data)
    wide = np.asarray(data, np.float64 if data.itemsize == 8 else np.float32)
    with np.errstate(all="ignore"):
        own = np.zeros_like(wide)
        for shadow in value.shadows:
            np.fmax(own, np.abs(np.asarray(shadow, wide.dtype) - wide), out=own)
        own[~np.isfinite(own)] = 0
        few = own.ravel()[:: 1 + 2 * (own.size // _SAMPLE // 2)].astype(float)
        # Scores that a mask has put at −1e9 must not lend their rounding to the others.
        low = np.quantile(few[few > 0], 0.1) if few.any() else 0.0
        floor = min(np.sqrt(np.square(few).sum() / max(few.size, 1)), 64 * low)
        if data.itemsize == 1:
            return Expected(wide.astype(float), np.asarray(1.0 + _FACTOR * (own + floor)))
        # A library function may be off by a few steps of 1, however small its result.
        unit, sizes = _UNITS[data.dtype.name], np.nan_to_num(np.abs(wide), posinf=0)
        floor += min(sizes.max(initial=0), 1) * min(unit, _UNITS["float32"]) / 8
        bound = _FACTOR * (np.fmax(own, sizes * unit) + wide.dtype.type(floor))
    return Expected(wide.astype(float), np.asarray(bound))


def _is_smooth(data: Any) -> bool:
    """True for floating and quantised values, as opposed to indices and decisions."""
    types = [getattr(array, "dtype", np.dtype(bool)) for _, array in trees.leaves(data)]
    return all(dtypes.is_real(dtype) or dtype.name in ("int8", "uint8") for dtype in types)


def _alike(a: Any, b: Any) -> bool:
    ours, theirs = ([np.shape(array) for _, array in trees.leaves(data)] for data in (a, b))
    return a is not None and ours == theirs


def _equal(a: Any, b: Any) -> bool:
    pairs = zip(trees.leaves(a), trees.leaves(b), strict=False)
    return _alike(a, b) and all(np.array_equal(x, y) for (_, x), (_, y) in pairs)


def _within(array: Array, dtype: np.dtype) -> Array:
    """Cast an array to a dtype, with rounding and saturation for integers."""
    if dtype.kind in "iu" and array.dtype.kind == "f":
        array = np.rint(array).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtypes.cast(array, dtype)


@cache
def _table() -> Array:
    """Random steps of either sign and a size from 0.5 to 1.5, twice over."""
    steps = np.random.default_rng(0).uniform(-1, 1, _TABLE)
    return np.tile(steps + np.copysign(0.5, steps), 2).astype(np.float32)
