"""Plug-ins over real frameworks. Importing an adapter imports its framework, so only workers do."""

import importlib
import importlib.util
import os
from types import ModuleType

from roicheck.errors import Unavailable, missing_extra

# By adapter, whose name is also its extra's.
PACKAGES = {
    "torchvision": ("torchvision", "torch"),
    "paddle": ("paddle",),
    "mnn": ("MNN",),
    "onnxruntime": ("onnxruntime", "onnx"),
    "openvino": ("openvino",),
}
_WITH_CUDA = ("torchvision", "paddle", "onnxruntime")


def require_installed(name: str) -> None:
    for package in PACKAGES[name]:
        if not importlib.util.find_spec(package):
            raise missing_extra(package, name)


def adapter(name: str, device: str) -> ModuleType:
    if device != "cpu" and not (device == "cuda" and name in _WITH_CUDA):
        raise Unavailable(f"{name} cannot run with --device {device}")
    require_installed(name)
    # Idle threads that spin would take cores from the other side of a benchmark.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    module = importlib.import_module(f"{__name__}.{name}")
    if device == "cuda":
        module.use_cuda()
    return module
