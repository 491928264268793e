"""The built-in kernels and the reference, as plug-ins."""

import importlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from roicheck.core.devices import DEVICES
from roicheck.core.implementation import Call
from roicheck.core.model import Target
from roicheck.errors import InputError
from roicheck.ops import REGISTRY, TARGETS

# The ACCEPTS of each package of kernels, which has a module of launchers for each operator.
_ACCEPTS = {"cpu": "all, no-bfloat16", "cuda": "all, no-bfloat16, no-strided, no-int64"}


def _package(device: str) -> str:
    return "cuda" if DEVICES[device].runs_cuda else "cpu"


@cache
def launcher(target: Target, device: str, deterministic: bool = False) -> Callable[..., None]:
    """A built-in kernel, imported on first use: loading them all would slow every run."""
    module = importlib.import_module(f"roicheck.{_package(device)}.{target.op.name}")
    function = getattr(module, target.name)
    # A launcher that always repeats bit for bit has no such option.
    has_option = "deterministic" in inspect.signature(function).parameters
    return partial(function, deterministic=deterministic) if has_option else function


def launch_arguments(target: Target, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a launcher, which omit attributes that only serve to derive others."""
    unused = {attribute.name for attribute in target.signature.attributes if attribute.informative}
    return {name: value for name, value in given.items() if name not in unused}


def builtin(device: str, deterministic: bool = False) -> object:
    def kernel(call: Call, into: Any, **given: Any) -> None:
        target = call.target
        # NumPy does not count bfloat16 as a kind of float.
        if given[target.signature.leading_input].dtype.kind != "f":
            raise NotImplementedError("the built-in kernels have no bfloat16")
        if device == "cpu":
            given |= {name: _as_launched(target, name, given[name]) for name in target.inputs}
        launcher(target.whole, device, deterministic)(into=into, **launch_arguments(target, given))

    kernels = {target.name: kernel for op in REGISTRY.builtin for target in op.targets}
    return SimpleNamespace(ACCEPTS=_ACCEPTS[_package(device)], NARROW_BOXES=False, **kernels)


def _as_launched(target: Target, name: str, array: np.ndarray) -> np.ndarray:
    """Make an array contiguous, and its indices int32. An index out of range stays out of range."""
    if array.dtype == np.int64 and target.signature.tensors[name].dtype == "int":
        array = array.clip(-(2**31), 2**31 - 1).astype(np.int32)
    return np.asarray(array, order="C")


def reference(device: str) -> object:
    if device != "cpu":
        raise InputError(f"the reference runs on the CPU only, not with --device {device}")

    def kernel(call: Call, **given: Any) -> dict[str, Any]:
        return call.delivered(call.target.compute(call.case, call.convention), given)

    # The reference computes from the case, so it would ignore an input variant's arrays.
    return SimpleNamespace(ACCEPTS="no-all", FOLLOWS_CASES=True, **dict.fromkeys(TARGETS, kernel))
