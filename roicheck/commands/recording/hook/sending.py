"""Sending every call of a program to `audit`, which makes the program wait while it judges.

The calls pass through kernels of ours, at a dispatch key that lies below autograd and that torch
leaves free. A dispatch mode would see the same calls, but while one is active, torch takes other
paths through its operators, which changes a program's results.
"""

from __future__ import annotations

import functools
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import SOCKET, messages
from .places import place

_KEY_NAME = "Fake"
_KEY: Any = torch._C._parse_dispatch_key(_KEY_NAME)
_IDLE = {"_unsafe_view", "is_pinned", "record_stream", "resize_", "resize_as_", "set_"}
_STATISTICS = ("running_mean", "running_var")  # which batch norms write without saying so
_COMPILED = {"op": "torch::compile", "name": "", "left": "compiled"}
_UNWATCHED = ("prim", "prims", "profiler")

_libraries: dict[str, torch.library.Library] = {}  # by namespace; their kernels go when they do
_watched: set[str] = set()


class _Channel:
    """A process's connection to the audit. A process that outlives the audit is left alone."""

    def __init__(self) -> None:
        self._address = os.environ[SOCKET]
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._socket: Any = None
        self._lock, self.is_open = threading.Lock(), True

    def send(self, header: dict[str, Any], payload: list[bytearray]) -> None:
        with self._lock:
            try:
                if self._socket is None:
                    self._socket = socket.socket(socket.AF_UNIX)
                    self._socket.settimeout(None)
                    self._socket.connect(self._address)
                for part in messages.parts(header, payload):
                    self._socket.sendall(part)
            except OSError:
                self.is_open = False


def start() -> None:
    channel = _Channel()
    _libraries["_"] = torch.library.Library("_", "IMPL")
    _libraries["_"].fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    _watch_operators(channel)
    _watch_new_operators(channel)
    _watch_thread()
    _watch_new_threads()
    _watch_compiling(channel)
    _watch_own_derivatives(channel)


def _watch_operators(channel: _Channel) -> None:
    """Give each operator a kernel. One Python fallback for all would fail under a dispatch mode."""
    for name in set(torch._C._dispatch_get_all_op_names()) - _watched:
        whole, _, overload = name.partition(".")
        namespace = whole.partition("::")[0]
        try:
            returns = torch._C._dispatch_find_schema_or_throw(whole, overload).schema().returns
        except RuntimeError:  # it has a kernel, but no definition yet
            continue
        _watched.add(name)
        # A view computes nothing, and one that went through Python could not become a Parameter.
        is_view = any(each.alias_info and not each.alias_info.is_write for each in returns)
        if not is_view and namespace not in _UNWATCHED:
            if namespace not in _libraries:
                _libraries[namespace] = torch.library.Library(namespace, "IMPL")
            _libraries[namespace].impl(name, _kernel(channel, whole, overload), _KEY_NAME)


def _kernel(channel: _Channel, name: str, overload: str) -> Any:
    def plain(*args: Any, **kwargs: Any) -> Any:
        op = messages.operator({"op": name, "overload": overload})
        return _pass_on(channel, op, *args, **kwargs)

    hidden = torch._disable_dynamo(plain)  # which would import the compiler, if it were called
    return lambda *a, **k: (hidden if "torch._dynamo" in sys.modules else plain)(*a, **k)


def _watch_new_operators(channel: _Channel) -> None:
    """Look for new operators whenever Python first asks for one, as it must to call it."""
    namespace = torch._ops._OpNamespace
    original = namespace.__getattr__

    def find(self: Any, name: str) -> Any:
        found = original(self, name)
        if self.name not in ("aten", *_UNWATCHED):
            _watch_operators(channel)
        return found

    namespace.__getattr__ = find  # type: ignore[method-assign]


def _watch_thread() -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, True)


def _watch_new_threads() -> None:
    original = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def begin(thread: threading.Thread) -> None:
        _watch_thread()
        original(thread)

    threading.Thread._bootstrap_inner = begin  # type: ignore[attr-defined]


def _watch_compiling(channel: _Channel) -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile(*arguments: Any, **options: Any) -> Any:
        backend = options.get("backend") or ""
        is_off = options.get("disable") or os.environ.get("TORCHDYNAMO_DISABLE") == "1"
        if isinstance(backend, str) and not backend.endswith("eager") and not is_off:
            channel.send({**_COMPILED, "name": place()}, [])
        return original(*arguments, **options)

    torch.compile = compile


def _watch_own_derivatives(channel: _Channel) -> None:
    """Report each backward of the program's own, since right calls do not make it right."""

    def reporting(original: Any) -> Any:
        def apply(node: Any, *gradients: Any) -> Any:
            function = node._forward_cls
            if function.__module__.partition(".")[0] != "torch":
                header = {"op": f"{function.__name__}::backward", "name": place()}
                channel.send(header | {"left": "derivative"}, [])
            return original(node, *gradients)

        return apply

    base = torch.autograd.function.BackwardCFunction
    for name in vars(base).keys() & {"apply", "apply_boxed"}:
        setattr(base, name, reporting(getattr(base, name)))


def _pass_on(channel: _Channel, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        schema = op._schema
        given = dict(zip((formal.name for formal in schema.arguments), args)) | kwargs  # noqa: B905
        if not channel.is_open or not _hold_values(given.values()):
            return op(*args, **kwargs)
        header = {"op": schema.name, "overload": schema.overload_name, "name": place()}
        payload: list[bytearray] = []
        if reason := _reason_to_leave(op, given):
            header["left"] = reason
        else:
            with _copying(header):
                header["arguments"] = _encoded(given, payload)
        returned = op(*args, **kwargs)
        if _hold_values([returned]):
            written = _written(schema, given)
            with _copying(header):
                if "left" not in header:
                    header["overwritten"] = _overwritten(
                        schema, given, header["arguments"], payload
                    )
                    results = {name: given[name] for name in (*written, *header["overwritten"])}
                    header["results"] = _encoded({"": returned, **results}, payload)
            channel.send(header, [] if "left" in header else payload)
        return returned


def _encoded(items: dict[str, Any], payload: list[bytearray]) -> dict[str, Any]:
    return {name: messages.encoded(item, payload) for name, item in items.items()}


@contextmanager
def _copying(header: dict[str, Any]) -> Iterator[None]:
    """Hide our copies from the program's modes, and leave the call unjudged if one fails."""
    try:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
            yield
    except Exception as error:
        said = str(error).partition("\n")[0]
        is_plain = isinstance(error, messages.Unsupported)
        header["left"] = said if is_plain else f"it could not be copied ({said[:120]})"


def _written(schema: Any, given: dict[str, Any]) -> list[str]:
    """The arguments that a call writes to and does not return."""
    returned = {
        name for each in schema.returns if each.alias_info for name in each.alias_info.before_set
    }
    names = [
        formal.name
        for formal in schema.arguments
        if formal.alias_info and formal.alias_info.is_write
        if not returned & formal.alias_info.before_set
    ]
    if schema.name.endswith("batch_norm") and given.get("training"):
        names += _STATISTICS
    return [name for name in dict.fromkeys(names) if given.get(name) is not None]


def _overwritten(
    schema: Any, given: dict[str, Any], before: dict[str, Any], payload: list[bytearray]
) -> list[str]:
    """The arguments that a call has changed, though they share no memory with one that it may."""
    mutable = [f.name for f in schema.arguments if f.alias_info and f.alias_info.is_write]
    allowed = [x for name in (*mutable, *_written(schema, given)) for x in _listed(given.get(name))]
    memory = {_memory_of(x) for x in allowed if torch.is_tensor(x)}
    return [
        name
        for name, item in given.items()
        if any(
            messages.bytes_of(x) != payload[old["tensor"]]
            for x, old in zip(_listed(item), _listed(before[name]))  # noqa: B905
            if torch.is_tensor(x) and _memory_of(x) not in memory
        )
    ]


def _memory_of(tensor: torch.Tensor) -> int:
    return torch._C._storage_id(tensor)  # type: ignore[attr-defined]


def _listed(item: Any) -> Any:
    return item if isinstance(item, (list, tuple)) else [item]


def _reason_to_leave(op: Any, given: dict[str, Any]) -> str:
    name = op._schema.name.partition("::")[2]
    if name in _IDLE or "empty" in name or torch.Tag.inplace_view in op.tags:
        return "idle"
    if torch.Tag.nondeterministic_seeded in op.tags:
        defaults = {formal.name: formal.default_value for formal in op._schema.arguments}
        switches = ("dropout_p", "dropout", "train", "training")
        if all({**defaults, **given}.get(switch, True) for switch in switches):
            return "random"
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return "it is in a CUDA graph"
    if "Tensor" not in str(op._schema):
        return "idle"
    return "" if op.namespace in ("aten", "torchvision") else "foreign"


def _hold_values(items: Any) -> bool:
    """False for a compiler's stand-ins, and for subclasses, which call again with plain tensors."""
    return all(
        _hold_values(item)
        if isinstance(item, (list, tuple))
        else not (item.is_meta or torch._C._dispatch_keys(item).has(torch._C.DispatchKey.Python))
        for item in items
        if isinstance(item, (torch.Tensor, list, tuple))
    )
