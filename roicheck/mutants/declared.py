"""Known faults that need no knowledge of an operator beyond its declaration."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Literal

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case, Operator, Target
from roicheck.core.signature import Signature
from roicheck.core.tensors import axes_of
from roicheck.mutants.alterations import alter, rounded_to, zero_from
from roicheck.mutants.kernels import TENSOR_KERNEL

# Each loop that stops early has words for what it misses, and its end given the axis's size.
_SHORT_LOOPS: dict[str, tuple[str, Callable[[int], int]]] = {
    **{
        f"tail_{n}": (
            f"what follows the last full block of {n}",
            partial(lambda n, s: s // n * n or s, n),
        )
        for n in (4, 8, 16, 32, 64, 128)
    },
    **{f"block_{n}": (f"all but the first {n:,}", partial(min, n)) for n in (32, 64, 128, 1024)},
    "last": ("the last one", lambda size: max(size - 1, 0)),
}
_SIGNIFICANDS = {"TF32 or float16": 11, "bfloat16": 8}


def general_faults(op: Operator) -> tuple[Fault, ...]:
    """The faults of a declared operator. Some may be harmless, as a bias is to a gradient."""
    signature = op.signature
    own = [*of_updates(signature)]
    own += [fault for target in op.targets for fault in _of_outputs(target)]
    own += [*_of_inputs(signature), *_of_sums(signature), *_of_attributes(signature)]
    own += of_precision()
    shared = [fault for fault in TENSOR_KERNEL if fault.kind != "precision"]
    return tuple(replace(fault, may_be_harmless=True) for fault in (*own, *shared))


def of_updates(signature: Signature) -> Iterator[Fault]:
    for output, name in signature.updates.items():
        kept = partial(lambda name, case, value: case.inputs[name], name)
        summary = f"{name} is not updated in place"
        yield Fault(f"{name}_not_updated", "ignored", summary, "forward", after=kept, output=output)


def _of_outputs(target: Target) -> Iterator[Fault]:
    only: Literal["forward", "gradient"] = "gradient" if target.gradient else "forward"
    for name in target.output_names:
        fault = partial(Fault, only=only, output=name)
        tensor = target.signature.tensors[name]
        axes = tensor.dimensions
        for at, axis in enumerate(axes):
            for key, (part, stop) in _SHORT_LOOPS.items():
                summary = f"{name} is not computed for {part} along {axis}"
                cut = _if_rank(len(axes), zero_from(at, stop))
                yield fault(f"{name}_{axis}_{key}", "short loop", summary, after=cut)
        for a, b in combinations(range(len(axes)), 2):
            summary = f"{name} is written with {axes[a]} and {axes[b]} swapped"
            swap = _if_rank(len(axes), partial(lambda a, b, case, v: _swapped(a, b, v), a, b))
            yield fault(f"{name}_axes_{a}_{b}_swapped", "axes swapped", summary, after=swap)
        for key, word, factor in (("doubled", "twice", 2), ("negated", "minus", -1)):
            if tensor.is_real:
                scale = partial(lambda factor, case, value: factor * value, factor)
                summary = f"{name} is {word} the right value"
                yield fault(f"{name}_{key}", "constant factor", summary, after=scale)


def _of_inputs(signature: Signature) -> Iterator[Fault]:
    for name, tensor in signature.inputs.items():
        for word, constant in (("ones", np.ones_like), ("zeros", np.zeros_like)):
            if len(signature.inputs) > 1 and (tensor.is_data or tensor.dtype == "bool"):
                summary = f"{name} is ignored, as if it were all {word}"
                yield Fault(f"{name}_as_{word}", "ignored", summary, before=alter(name, constant))
        axes = tensor.dimensions
        for a, b in combinations(range(len(axes)), 2):
            summary = f"{name} is read with {axes[a]} and {axes[b]} swapped"
            read = alter(name, partial(_read_swapped, a, b))
            yield Fault(f"{name}_axes_{a}_{b}_swapped", "axes swapped", summary, before=read)


def _of_sums(signature: Signature) -> Iterator[Fault]:
    """Faults that leave terms out of a sum, by zeroing inputs along an axis the outputs lack."""
    kept = axes_of(signature.returns)
    for axis in (axis for axis in axes_of(signature.inputs) if axis not in kept):
        for key, (part, stop) in _SHORT_LOOPS.items():
            summary = f"the sum over {axis} leaves out {part}"
            before = partial(_zeroed, axis, stop)
            yield Fault(f"sum_{axis}_{key}", "short loop", summary, "forward", before=before)


def _of_attributes(signature: Signature) -> Iterator[Fault]:
    for attribute in signature.attributes:
        name = attribute.name
        for value in dict.fromkeys([attribute.default, *[0.0] * (attribute.kind is float)]):
            if name not in axes_of(signature.inputs):
                fixed = partial(lambda attrs, case: case.with_attrs(**attrs), {name: value})
                summary = f"{name} is ignored, as if it were {value}"
                yield Fault(f"{name}_as_{value}", "ignored", summary, before=fixed)


def of_precision() -> Iterator[Fault]:
    for types, bits in _SIGNIFICANDS.items():
        key = types.split()[-1]
        summary = f"the inputs are rounded to {types}"
        yield Fault(f"inputs_in_{key}", "precision", summary, before=partial(_all_rounded, bits))
        rounded = partial(lambda bits, case, value: rounded_to(bits, value), bits)
        summary = f"the result is rounded to {types}"
        yield Fault(f"result_in_{key}", "precision", summary, after=rounded)


def _if_rank(rank: int, after: Callable[[Case, Array], Array]) -> Callable[[Case, Array], Array]:
    return lambda case, value: after(case, value) if value.ndim == rank else value


def _swapped(a: int, b: int, array: Array) -> Array:
    return array.swapaxes(a, b).reshape(array.shape)


def _read_swapped(a: int, b: int, array: Array) -> Array:
    return array.reshape(array.swapaxes(a, b).shape).swapaxes(a, b)


def _zeroed(axis: str, stop: Callable[[int], int], case: Case) -> Case:
    zeroed = {
        name: zero_from(tensor.dimensions.index(axis), stop)(case, case.inputs[name])
        for name, tensor in case.signature.inputs.items()
        if axis in tensor.dimensions and tensor.is_real
    }
    return case.with_inputs(**zeroed)


def _all_rounded(bits: int, case: Case) -> Case:
    return case.with_inputs(**{name: rounded_to(bits, a) for name, a in case.inputs.items()})
