"""ONNX Runtime's execution providers. None may fall back to another to run a model."""

import ctypes
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module, util
from pathlib import Path
from typing import IO, Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from roicheck.core.dtypes import Array
from roicheck.errors import Unavailable, unknown
from roicheck.runtime.frameworks.common import THREADS
from roicheck.runtime.frameworks.models import Compiled

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

_OPSET, _LATER_OPSETS = 16, {"DeformConv": 19, "GridSample": 20}
_SUFFIX = "ExecutionProvider"
_ON_CUDA = ("CUDA", "Tensorrt")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_NOT_IN_NUMPY = re.compile(r"bfloat16|float[48]|int[24]\)")


def one_node(
    node: str, inputs: list[Array], fixed_shapes: bool, attributes: Mapping[str, Any]
) -> bytes:
    """A model of one node, whose output is `out`."""
    ports = [
        helper.make_tensor_value_info(
            f"input{at}",
            helper.np_dtype_to_tensor_dtype(array.dtype),
            array.shape if fixed_shapes else None,
        )
        for at, array in enumerate(inputs)
    ]
    nodes = [helper.make_node(node, [port.name for port in ports], ["out"], **attributes)]
    graph = helper.make_graph(nodes, node, ports, [helper.make_empty_tensor_value_info("out")])
    opset = helper.make_opsetid("", _LATER_OPSETS.get(node, _OPSET))
    return helper.make_model_gen_version(graph, opset_imports=[opset]).SerializeToString()


@dataclass(frozen=True, eq=False)
class Provider:
    name: str
    options: Mapping[str, str] = field(default_factory=dict)
    is_named: bool = False  # whether the user chose it, and so must hear of a fall-back
    device: Any = None  # set for a provider that comes as a package of its own

    @staticmethod
    def named(name: str, options: Mapping[str, str]) -> "Provider":
        """Find a provider in this build of onnxruntime, or in the package onnxruntime_ep_NAME."""
        wanted, built_in = _short(name), ort.get_available_providers()
        for full in built_in:
            if _short(full) == wanted:
                return Provider(full, _prepared(full, options), is_named=True)
        if wanted.isidentifier() and util.find_spec(package := f"onnxruntime_ep_{wanted}"):
            return _from_package(import_module(package), dict(options))
        known = [full.removesuffix(_SUFFIX) for full in ort.get_all_providers()]
        if wanted not in map(str.lower, known):
            raise unknown("execution provider", name.removesuffix(_SUFFIX), known)
        raise Unavailable(
            f"this onnxruntime has no {name}, only {', '.join(built_in)}; "
            "install the vendor's build of it, or its onnxruntime-ep- package"
        )

    def start(self) -> None:
        """Start the provider or raise Unavailable. onnxruntime itself would only log a failure."""
        if self.name.removesuffix(_SUFFIX) in _ON_CUDA:
            ort.preload_dlls()  # CUDA and cuDNN, where pip has installed them
        model = one_node("Neg", [np.zeros(1, np.float32)], True, {})
        with _logged() as log:
            try:
                if self.name in self._open(model, alone=False).get_providers():
                    return
            except Exception as error:  # its errors share no other base
                print(error, file=log)
            log.seek(0)
            raise Unavailable(f"onnxruntime cannot use {self.name}:", log.read().strip())

    # The checks run one model many times in a row.
    @lru_cache(maxsize=1)  # noqa: B019
    def session(self, model: bytes) -> ort.InferenceSession | None:
        """Open a session for a model, or return None if the provider has no kernel for its node."""
        try:
            return self._open(model, alone=self.name != CPU.name)
        except (ort_errors.NotImplemented, ort_errors.InvalidGraph, ort_errors.Fail) as error:
            if isinstance(error, ort_errors.Fail) and "fallback to CPU" not in str(error):
                raise
            return None

    def open_model(self, model: bytes, weights: Path | None) -> Compiled:
        """Open a whole model, with the folder of its `weights`, or else a part of one."""
        options = ort.SessionOptions()
        options.log_severity_level = 4  # what it would log is in the error too
        options.enable_cpu_mem_arena = False  # or each output would keep all the memory alive
        if weights:
            folder = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(folder, str(weights))
        session = self._open(model, not weights and self.name != CPU.name, options)
        ports = [*session.get_inputs(), *session.get_overridable_initializers()]
        names = {port.name for port in ports}
        has_others = any(_NOT_IN_NUMPY.search(port.type) for port in session.get_outputs())

        def run(feeds: Mapping[str, Any]) -> list[Any]:
            given = {name: _value(feeds[name]) for name in names & feeds.keys()}
            if has_others:
                return list(map(_array, session.run_with_ort_values(None, given)))
            return session.run(None, given)

        return run

    def _open(self, model: bytes, alone: bool, options: Any = None) -> ort.InferenceSession:
        options = options or ort.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(alone)))
        if self.device:
            options.add_provider_for_devices([self.device], self.options)
        providers = None if self.device else [(self.name, self.options)]
        return ort.InferenceSession(model, options, providers, enable_fallback=False)


CPU = Provider("CPUExecutionProvider")
# Unless it is told, this provider multiplies float32 in TF32, which has 10 bits.
CUDA = Provider("CUDAExecutionProvider", {"use_tf32": "0"})


def _value(data: Any) -> Any:
    if not isinstance(data, np.ndarray) or data.dtype == object:
        return data
    array, element = np.asarray(data, order="C"), helper.np_dtype_to_tensor_dtype(data.dtype)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, element)


def _array(value: Any) -> Array:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def _prepared(name: str, options: Mapping[str, str]) -> dict[str, str]:
    """A provider's options. A device_id is made the only GPU, so we bind, wait and time there."""
    own = {**(CUDA.options if name == CUDA.name else {}), **options}
    if name.removesuffix(_SUFFIX) in _ON_CUDA and (chosen := own.pop("device_id", None)):
        visible = os.environ.get(_VISIBLE_GPUS)
        gpus = {str(at): gpu for at, gpu in enumerate(visible.split(","))} if visible else {}
        if visible is not None and chosen not in gpus:
            raise Unavailable(f"there is no GPU {chosen} among {_VISIBLE_GPUS}={visible}")
        os.environ[_VISIBLE_GPUS] = gpus.get(chosen, chosen)
    return own


def _short(name: str) -> str:
    return name.lower().removesuffix(_SUFFIX.lower())


def _from_package(package: Any, options: dict[str, str]) -> Provider:
    """A package's provider on its first device, of the type that option device_type names."""
    ort.register_execution_provider_library(package.__name__, package.get_library_path())
    device_type = options.pop("device_type", "").upper()
    for device in ort.get_ep_devices():
        is_own = device.ep_name in package.get_ep_names()
        if is_own and device_type in ("", device.device.type.name):
            return Provider(device.ep_name, options, is_named=True, device=device)
    raise Unavailable(f"{package.__name__} finds no {device_type or 'device'}")


@contextmanager
def _logged() -> Iterator[IO[str]]:
    """Capture standard error, where onnxruntime names a missing library. Its errors do not."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield log
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
