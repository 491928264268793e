"""The built-in kernels and the reference, as plug-ins."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from roicheck.core.model import Target
from roicheck.errors import InputError
from roicheck.impls.base import Call
from roicheck.ops import TARGETS


@cache
def launcher(target: Target, device: str) -> Callable[..., None]:
    """A built-in kernel, imported on first use: loading them all would slow every run."""
    package = "cpu" if device == "cpu" else "cuda"
    return getattr(importlib.import_module(f"roicheck.{package}.{target.op.name}"), target.name)


def launch_arguments(target: Target, given: dict[str, Any]) -> dict[str, Any]:
    """Without the attributes that only serve to derive others."""
    unused = {attribute.name for attribute in target.op.attributes if attribute.informative}
    return {name: value for name, value in given.items() if name not in unused}


def builtin(device: str) -> object:
    def kernel(target: Target, into: Any, **given: Any) -> None:
        # NumPy does not count bfloat16 as a kind of float.
        if given[target.inputs[0]].dtype.kind != "f":
            raise NotImplementedError("the built-in kernels have no bfloat16")
        launcher(target, device)(into=into, **launch_arguments(target, given))

    return SimpleNamespace(**{name: partial(kernel, target) for name, target in TARGETS.items()})


def reference(device: str) -> object:
    if device != "cpu":
        raise InputError(f"the reference runs on the CPU only, not with --device {device}")

    def kernel(call: Call, **_: Any) -> tuple[Any, ...]:
        return tuple(call.target.compute(call.case, call.convention).values())

    return SimpleNamespace(FOLLOWS_CASES=True, **dict.fromkeys(TARGETS, kernel))
