"""unpool and unpool3d: scatter each element of x to the offset that its index gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Fault, Hints
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Dependence
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec, Tensor
from roicheck.core.validation import require_all, require_shape
from roicheck.errors import InputError
from roicheck.ops.feature_maps import require_tensor
from roicheck.ops.unpool import cases, faults, reference
from roicheck.references.formula import Formula

_POOLING = ("ksize", "strides", "paddings")


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        x, indices = inputs["x"], inputs["indices"]
        require_tensor(x, attrs["data_format"])
        require_shape("indices", indices, x.shape)
        size = _output_size(attrs, x.shape[2:])
        plane = math.prod(size)
        if min(size) < 1 or plane >= 2**31:
            raise InputError(f"output_size is {size}; a plane must hold 1 to 2^31 − 1 elements")
        valid = (indices >= 0) & (indices < plane)
        require_all(valid, "indices", indices, f"it must be at least 0 and below {plane}")
        return attrs | {"output_size": size}

    def outputs(self, case: Case) -> dict[str, Spec]:
        return {"out": Spec((*case.inputs["x"].shape[:2], *case.attrs["output_size"]), case.dtype)}


class _Reference(Formula):
    def forward(self, case: Case, rules: reference.Rules, full: bool) -> Answer:
        return {"out": reference.forward(case, rules, full)}

    def gradient(self, case: Case, rules: reference.Rules, full: bool) -> Answer:
        return {"grad_x": reference.gradient(case, rules)}

    def allows_write_races(self, case: Case) -> bool:
        return _repeats_an_index(case)

    def dependence(self, case: Case, input: str) -> Dependence:
        return "linear"

    def planes(self, case: Case, input: str, array: Array) -> Array:
        return array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Samples(Samples):
    space: tuple[str, ...]  # the axes of a plane

    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return (Padding("image"),)

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        if len(shape) != 2 + len(self.space):
            raise InputError(f"--shape must be {','.join(attrs['data_format'])}, not {shape}")
        return cases.scattered(shape, _output_size(attrs, shape[2:]), duplicates=True)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose, len(self.space))

    def varied(self, case: Case, turn: int) -> Case:
        # Roll whole planes of indices, so that each index stays in its window and none repeats.
        indices = case.inputs["indices"]
        moved = np.roll(indices, turn * math.prod(indices.shape[2:]))
        return super().varied(case, turn).with_inputs(indices=moved)

    def sizes(self, case: Case) -> dict[str, int]:
        names = (*case.signature.axes(case, "x"), *(f"output {name}" for name in self.space))
        return dict(zip(names, (*case.inputs["x"].shape, *case.attrs["output_size"]), strict=True))

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """Cut an axis of x, or an axis of the output with the indices clipped into it."""
        axis = case.signature.axes(case, "x").index(dimension.removeprefix("output "))

        def cut(*names: str) -> dict[str, Array]:
            return {name: case.inputs[name].take(part, axis) for name in case.inputs.keys() & names}

        if not dimension.startswith("output"):
            return case.with_inputs(**cut("x", "indices", "grad_out" if axis < 2 else "x"))
        size = list(case.attrs["output_size"])
        places = list(np.unravel_index(case.inputs["indices"], size))
        places[axis - 2], size[axis - 2] = places[axis - 2] - part.start, len(part)
        indices = np.ravel_multi_index(tuple(places), size, mode="clip")
        smaller = case.with_inputs(indices=indices, **cut("grad_out"))
        return smaller.with_attrs(output_size=tuple(size), **dict.fromkeys(_POOLING))


class _Hints(Hints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        indices = case.inputs["indices"]
        if output == "grad_x":
            return f"its index is {indices[index]}"
        offset = np.ravel_multi_index(index[2:], case.attrs["output_size"])
        places = np.argwhere(indices[index[:2]] == offset).tolist()
        sources = [f"x{[*index[:2], *at]}" for at in places]
        return f"offset {offset} is the index of {' and '.join(sources[:3]) or 'no element'}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        indices, size = case.inputs["indices"], case.attrs["output_size"]
        twice = tuple(2 * extent for extent in indices.shape[2:])
        strides = (case.attrs["strides"] or case.attrs["ksize"] or (2,)) * len(size)
        places = np.unravel_index(indices, size)
        axes = zip(places, np.indices(indices.shape[2:]), strides, strict=False)
        leaves_stride = any((place // stride != own).any() for place, own, stride in axes)
        return {
            "an index lies outside its element's own stride": leaves_stride,
            "output_size is not the size that the window gives": size != _by_window(case),
            "an index is repeated within a plane": _repeats_an_index(case),
            "an index is the last of its plane": bool((indices == math.prod(size) - 1).any()),
            "the output is twice the size of the input": size == twice,
        }

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        for dimension, at in zip(("image", "channel"), index, strict=False):
            case = case.op.samples.keep(case, dimension, range(at, at + 1))
        return case, (0, 0, *index[2:])


def _output_size(attrs: Attrs, space: Shape) -> Shape:
    def per_axis(name: str, default: Shape = ()) -> Shape:
        sizes = attrs[name] or default
        if len(sizes) not in (1, len(space)):
            raise InputError(f"{name} is {sizes}; it must have {len(space)} values")
        return sizes * (len(space) // len(sizes))

    if len(attrs["output_size"] or ()) == len(space) + 2:  # with N and C, as torch allows
        return attrs["output_size"][2:]
    if attrs["output_size"]:
        return per_axis("output_size")
    if not attrs["ksize"]:
        raise InputError("the attribute output_size is missing, and there is no ksize")
    ksize = per_axis("ksize")
    axes = zip(space, per_axis("strides", ksize), ksize, per_axis("paddings", (0,)), strict=True)
    return tuple((size - 1) * stride + k - 2 * padding for size, stride, k, padding in axes)


def _by_window(case: Case) -> Shape:
    """The output size that the pooling window gives, or output_size if there is no window."""
    attrs = case.attrs | {"output_size": None} if case.attrs["ksize"] else case.attrs
    return _output_size(attrs, case.inputs["x"].shape[2:])


def _repeats_an_index(case: Case) -> bool:
    indices = case.inputs["indices"]
    by_plane = np.sort(indices.reshape(math.prod(indices.shape[:2]), -1 if indices.size else 0))
    return bool((np.diff(by_plane) == 0).any())


_DECODED_BY_WINDOW = Fault(
    "",
    "",
    "indices are decoded for the size that the window gives, not for output_size",
    before=faults.decoded_for(_by_window),
)


def _unpool(name: str, data_format: str, space: tuple[str, ...]) -> Operator:
    axes = ("image", "channel", *space)
    return Operator(
        name,
        _Signature(
            inputs={
                "x": Tensor(axes, layout=True),
                "indices": Tensor(axes, "int", layout=True, meaning="offsets into an output plane"),
            },
            returns={"out": Tensor(axes, layout=True)},
            attributes=(
                Attribute("output_size", tuple, derived=True, least=1),
                Attribute("ksize", tuple, derived=True, informative=True, least=1),
                Attribute("strides", tuple, derived=True, informative=True, least=1),
                Attribute("paddings", tuple, derived=True, informative=True, least=0),
                Attribute(
                    "data_format", str, data_format, informative=True, choices=(data_format,)
                ),
            ),
        ),
        _Reference(
            conventions={
                "paddle": Convention(reference.Rules()),
                "jax": Convention(
                    reference.Rules(one_winner=True),
                    "of elements with the same index, only the one that is stored has a gradient",
                ),
            }
        ),
        _Samples(
            cases.standard(len(space)),
            cases.large(len(space)),
            cases.huge(len(space)),
            cases.ROLES,
            cases.factors(space),
            space=space,
        ),
        _Hints(faults=faults.FAULTS, variations=(_DECODED_BY_WINDOW, *faults.VARIATIONS)),
    )


UNPOOL = _unpool("unpool", "NCHW", ("row", "column"))
UNPOOL3D = _unpool("unpool3d", "NCDHW", ("slice", "row", "column"))
