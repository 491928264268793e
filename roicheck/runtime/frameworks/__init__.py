"""Plug-ins over real frameworks. Importing an adapter imports its framework, so only workers do."""

import importlib
import importlib.util
import os
import re
from types import ModuleType

from roicheck.errors import InputError, Unavailable, missing_extra

# The packages that each adapter needs. An adapter's extra has the adapter's name.
PACKAGES = {
    "torchvision": ("torchvision", "torch"),
    "paddle": ("paddle",),
    "mnn": ("MNN",),
    "onnxruntime": ("onnxruntime", "onnx"),
    "openvino": ("openvino",),
}
_WITH_CUDA = ("torchvision", "paddle", "onnxruntime")
_WITH_BACK_ENDS = {"onnxruntime": "onnxruntime:CUDA", "openvino": "openvino:GPU"}


def require_installed(name: str) -> None:
    for package in PACKAGES[name]:
        if not importlib.util.find_spec(package):
            raise missing_extra(package, name)


def adapter(impl: str, device: str) -> ModuleType:
    """Import the adapter for NAME, or for NAME:BACK_END with any number of ,OPTION=VALUE."""
    name, colon, choice = impl.partition(":")
    back_end, *options = re.split(r",(?=\w[\w.]*=)", choice)
    if colon and (name not in _WITH_BACK_ENDS or not back_end):
        raise InputError(f"a back end is named as in {' or '.join(_WITH_BACK_ENDS.values())}")
    if device != "cpu" and not (device == "cuda" and name in _WITH_CUDA):
        raise Unavailable(f"{name} cannot run with --device {device}")
    require_installed(name)
    # Idle threads that spin would take cores from the other side of a benchmark.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    module = importlib.import_module(f"{__name__}.{name}")
    # The back end comes first, since its options may choose the GPU.
    if back_end:
        module.use_back_end(back_end, dict(option.split("=", 1) for option in options))
    if device == "cuda":
        module.use_cuda()
    return module
