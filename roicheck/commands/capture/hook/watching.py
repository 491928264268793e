"""Seeing a program's calls, through kernels in torch's dispatcher that pass each call on.

A dispatch mode would see them too. But it holds for one thread, and while it is active torch takes
other paths through other operators and compiles nothing, which changes a program's results.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from .trace_buffer import VARIABLE, Record, TraceBuffer

# Every call passes through _LAST_KEY, just before its device's kernel. Only a kernel around
# autograd's sees the node that will get the gradient.
_LAST_KEY = torch._C.DispatchKey.BackendSelect
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradXPU", "AutogradMPS")

_libraries: list[torch.library.Library] = []  # their kernels go when they do
_thread = threading.local()


def watch(namespace: str) -> None:
    """Watch those of a namespace's operators that the buffer names, and that this version has."""
    # A process that outlives the capture, or has lost the variable, is left alone.
    with suppress(KeyError, OSError):
        trace = TraceBuffer(Path(os.environ[VARIABLE]))
        _libraries.append(library := torch.library.Library(namespace, "IMPL"))
        if namespace == "aten":
            _compile_eagerly(trace)
        for name, has_gradient in trace.read()["watched"].items():
            home, _, own = name.partition("::")
            if home == namespace and (op := getattr(getattr(torch.ops, home), own, None)):
                watcher = _Watcher(name, op.default, trace)
                with watcher.harmless("it cannot be watched in full before torch 2.9"):
                    watcher.register(library, _AUTOGRAD_KEYS if has_gradient else ())


def _compile_eagerly(trace: TraceBuffer) -> None:
    """Have torch.compile only trace. Inductor computes some operators itself, without a call."""
    original = torch.compile

    @functools.wraps(original)
    def compile(*arguments: Any, **options: Any) -> Any:
        # torch's own higher-order operators pass a function as the backend, and need it.
        if isinstance(options.get("backend") or "", str) and options.get("backend") != "eager":
            options |= {"backend": "eager", "mode": None, "options": None}
            with suppress(OSError):
                trace.note_compiling()
        return original(*arguments, **options)

    torch.compile = compile


class _Watcher:
    def __init__(self, name: str, op: Any, trace: TraceBuffer) -> None:
        self._name, self._op, self._trace = name, op, trace
        self._parameters = [argument.name for argument in op._schema.arguments]

    def register(self, library: torch.library.Library, autograd_keys: tuple[str, ...]) -> None:
        def put(kernel: Any, key: str) -> None:
            library.impl(self._op, _uncompiled(kernel), key, with_keyset=True)

        put(self._before_device, _LAST_KEY.name)
        for key in autograd_keys:
            put(self._around(torch.library.get_kernel(self._op, key)), key)

    @contextmanager
    def harmless(self, reason: str = "it could not be copied") -> Iterator[None]:
        """Swallow any error in the block, and count the call as left out for `reason`."""
        try:
            yield
        except Exception as error:
            said = str(error).partition("\n")[0]
            with suppress(OSError):
                self._trace.leave(self._name, f"{reason} ({said[:120]})")

    def _before_device(self, keys: Any, *arguments: Any) -> Any:
        returned = self._op.redispatch(keys.remove(_LAST_KEY), *arguments)
        if not getattr(_thread, "is_in_autograd", False) and _are_plain(arguments):
            self._record(arguments, returned)
        return returned

    def _around(self, autograd: Any) -> Any:
        def kernel(keys: Any, *arguments: Any) -> Any:
            if not _are_plain(arguments):
                return autograd.call_boxed(keys, *arguments)
            _thread.is_in_autograd = True
            try:
                returned = autograd.call_boxed(keys, *arguments)
            finally:
                _thread.is_in_autograd = False
            self._record(arguments, returned)
            return returned

        return kernel

    def _record(self, arguments: tuple[Any, ...], returned: Any) -> None:
        out = returned[0] if isinstance(returned, tuple) else returned
        given = {self._parameters[at]: value for at, value in enumerate(arguments)} | {"out": out}
        with self.harmless(), _unseen():
            if out.is_cuda and torch.cuda.is_current_stream_capturing():
                self._trace.leave(self._name, "it is in a CUDA graph")
                return
            tensors = {name: t.detach() for name, t in given.items() if torch.is_tensor(t)}
            trains = out.grad_fn is not None
            attributes = {name: v for name, v in given.items() if name not in tensors}
            if "bias" in tensors:
                attributes["trains_bias"] = trains and given["bias"].requires_grad
            call = {
                "op": self._name,
                "attributes": attributes,
                "types": {name: str(t.dtype).removeprefix("torch.") for name, t in tensors.items()},
                "shapes": {name: list(t.shape) for name, t in tensors.items()},
                "trains": trains,
                "bytes": (1 + trains) * sum(t.numel() * t.element_size() for t in tensors.values()),
                "source": f"{self._name} in torch {torch.__version__}, {out.device.type}",
            }
            kept, is_new = self._trace.offer(call)
            if kept and is_new:
                self._trace.save(kept, _arrays(tensors))
            if kept and trains and self._trace.lacks_gradients(kept):
                # The output may be changed in place before its gradient arrives.
                repeat = {} if is_new else tensors | {"out": tensors["out"].clone()}
                out.grad_fn.register_hook(self._hook(kept, repeat))

    def _hook(self, kept: Record, repeat: Record) -> Any:
        """Make the autograd hook that saves a call's gradients.

        A repeat stands in if the first call never gets a finite gradient, as with GradScaler.
        """
        versions = {name: tensor._version for name, tensor in repeat.items()}

        def hook(outgoing: tuple[Any, ...], incoming: tuple[Any, ...]) -> None:
            with suppress(Exception), _unseen():
                is_intact = all(t._version == versions[name] for name, t in repeat.items())
                if is_intact and incoming[0].isfinite().all():
                    names = list(kept["types"])  # of the tensors, in order
                    found = {f"grad_{names[at]}": grad for at, grad in enumerate(outgoing)}
                    found["grad_out"] = incoming[0]
                    self._trace.save_gradients(kept, _arrays(found), _arrays(repeat))

        return _uncompiled(hook)


def _are_plain(arguments: tuple[Any, ...]) -> bool:
    """True if the tensors hold values, unlike a compiler's or vmap's stand-ins."""
    return all(
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not tensor.is_meta
        and not torch._is_functional_tensor(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        for tensor in filter(torch.is_tensor, arguments)
    )


def _uncompiled(function: Any) -> Any:
    """Hide a function from torch.compile. The lambda takes attributes, which a method refuses."""
    return torch._disable_dynamo(lambda *arguments: function(*arguments))


def _unseen() -> Any:
    """A context that hides our own operations from a program that counts or traces its own."""
    return torch._C._DisableTorchDispatch()


def _arrays(tensors: Record) -> Record:
    """Convert tensors to NumPy arrays. bfloat16 becomes float32, which holds it exactly."""
    return {
        name: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
        for name, tensor in tensors.items()
        if tensor is not None
    }
