"""The built-in kernels as plain functions of NumPy arrays. This module is public.

There is one for each operator and gradient, with the arguments of a plug-in and `device`:

    out = kernels.roi_align(x, rois, batch_index, pooled_height=7, pooled_width=7, aligned=True)

`deterministic=True` makes a gradient on a GPU repeat bit for bit, as it always does on the CPU.
Invalid input raises roicheck.InputError, a ValueError, before any kernel runs. So does a call whose
outputs pass `max_bytes`, or whose estimated operations pass `max_work`.
"""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from roicheck.core.model import Case, Target
from roicheck.core.validation import make_case
from roicheck.errors import InputError, unknown
from roicheck.fixtures.dumped import without_narrowing
from roicheck.ops import REGISTRY
from roicheck.runtime.bundled import launch_arguments, launcher
from roicheck.runtime.memory import memory_for

_TARGETS = {target.name: target for op in REGISTRY.builtin for target in op.targets}
__all__ = list(_TARGETS)

_DEVICES = ("cpu", "cuda")
# These limits are higher than the command line's, which are for the reference.
_LIMITS = {"max_bytes": 2e10, "max_work": 1e12}


def _signature(target: Target) -> Signature:
    inputs = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in target.inputs]
    inputs = [
        p.replace(default=None) if p.name in target.signature.on_request else p for p in inputs
    ]
    defaults = {
        a.name: Parameter.empty if a.default is None and not a.derived else a.default
        for a in target.signature.attributes
    }
    defaults |= {"device": "cpu", "deterministic": False} | _LIMITS
    keywords = [Parameter(n, Parameter.KEYWORD_ONLY, default=d) for n, d in defaults.items()]
    return Signature(inputs + keywords)


def _admit(target: Target, case: Case, limits: dict[str, float]) -> None:
    for name, unit, need in (
        ("max_bytes", "bytes", sum(spec.nbytes for spec in target.outputs(case).values())),
        ("max_work", "operations", case.op.reference.cost(case).work),
    ):
        if need > limits[name]:
            raise InputError(
                f"the call needs about {need:.3g} {unit}, past the limit of {limits[name]:.3g}; "
                f"raise it with {name}="
            )


@cache
def _function(target: Target) -> Callable[..., Any]:
    signature = _signature(target)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        attrs = signature.bind(*arguments, **keywords).arguments
        if (device := attrs.pop("device", "cpu")) not in _DEVICES:
            raise unknown("device", str(device), _DEVICES)
        deterministic = bool(attrs.pop("deterministic", False))
        passed = {name: attrs.pop(name, None) for name in target.inputs}
        inputs = {name: np.asarray(array) for name, array in passed.items() if array is not None}
        limits = {name: attrs.pop(name, default) for name, default in _LIMITS.items()}
        case = make_case(target.name, target.op, attrs, without_narrowing(target.op, inputs))
        _admit(target, case, limits)
        if case.dtype.name == "bfloat16":
            raise InputError("the built-in kernels take float16, float32 and float64, not bfloat16")
        memory = memory_for("numpy", device)
        arrays = {name: memory.upload(array) for name, array in case.inputs.items()}
        into = tuple(memory.upload(np.empty(*spec)) for spec in target.outputs(case).values())
        given = launch_arguments(target, arrays | case.attrs)
        launcher(target, device, deterministic)(into=into if len(into) > 1 else into[0], **given)
        outputs = tuple(map(memory.download, into))
        return outputs if len(outputs) > 1 else outputs[0]

    kernel.__name__ = kernel.__qualname__ = target.name
    convention = target.op.reference.default_convention
    kernel.__doc__ = f"The built-in {target.name}, in the {convention} convention."
    kernel.__signature__ = signature  # type: ignore[attr-defined]
    return kernel


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _TARGETS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _function(_TARGETS[name])


def __dir__() -> list[str]:
    return __all__
