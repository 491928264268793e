"""Running a `torch.export` program as a source, with the steps inside its operators too."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from roicheck.commands.audit.source import Source, Tensor
from roicheck.core.dtypes import Arrays
from roicheck.errors import InputError
from roicheck.references.estimation.in_torch import from_numpy, to_numpy

# Converters split these operators. Their steps give a split one's nodes something to agree with.
_SPLIT = {
    *("addmm", "baddbmm", "gelu", "hardsigmoid", "hardswish", "mish", "native_group_norm"),
    *("native_layer_norm", "silu", "_fused_rms_norm", "_log_softmax"),
}


def run(source: Source, path: Path, inputs: Arrays) -> None:
    module = _load(path)
    ports = {n.name: n.meta.get("val") for n in module.graph.find_nodes(op="placeholder")}
    tensors = {name: port for name, port in ports.items() if torch.is_tensor(port)}
    shapes = {n: [s if type(s) is int else 0 for s in port.shape] for n, port in tensors.items()}
    recorder = _Recorder(source)
    for name, (own, array) in source.pair_inputs(path, shapes, inputs):
        ports[name] = from_numpy(array).to(tensors[name].dtype)
        source.inputs[own] = recorder.add(f"the input {name}", ports[name], ())
    try:
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), recorder:
            returned = _Interpreter(module, recorder).run(
                *ports.values(), enable_io_processing=False
            )
    except Exception as error:
        raise InputError(f"{path} cannot run on these inputs:", str(error)) from None
    for output in filter(torch.is_tensor, tree_leaves(returned)):
        made = recorder.made.get(output)
        source.outputs.append(
            recorder.add(made.maker if made else "a constant", output, [made] if made else [])
        )


def _load(path: Path) -> Any:
    from torch.export.passes import move_to_device_pass

    with suppress(ImportError):
        import torchvision  # noqa: F401  # registers its operators
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return move_to_device_pass(torch.export.load(file), "cpu").module()
    except Exception as error:
        said = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read as a torch.export program: {said}") from None


class _Recorder(TorchDispatchMode):
    """Adds to a source each tensor that depends on the inputs."""

    supports_higher_order_operators = True

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source = source
        self.made = WeakIdKeyDictionary()
        self.maker = ""

    def add(self, maker: str, tensor: torch.Tensor, parents: Iterable[Tensor]) -> Tensor:
        plain = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        self.made[tensor] = self._source.add(maker, to_numpy(plain), parents)
        return self.made[tensor]

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = filter(torch.is_tensor, tree_leaves((args, kwargs)))
        parents = [self.made[tensor] for tensor in given if tensor in self.made]
        for item in tree_leaves((args, kwargs)) if parents else ():
            if type(item) in (int, float):
                self._source.add_constant(np.array(item, float))
            elif torch.is_tensor(item) and item.is_floating_point() and item not in self.made:
                self._source.add_constant(to_numpy(item))
        steps = None
        if parents and op.__name__.partition(".")[0] in _SPLIT and op in decomposition_table:
            with self:
                steps = decomposition_table[op](*args, **kwargs)
        returned = op(*args, **kwargs)
        inner = [
            self.made[x] for x in tree_leaves(steps)[:1] if torch.is_tensor(x) and x in self.made
        ]
        for tensor in filter(torch.is_tensor, tree_leaves(returned)) if parents else ():
            self.add(self.maker, tensor, parents + inner)
            # A write to a view, as in x[:, 0] = y, changes the tensor that it is a view of.
            if tensor is args[0] and (base := tensor._base) is not None:
                self.add(self.maker, base, [self.made[x] for x in (tensor, base) if x in self.made])
        return returned


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: Any, recorder: _Recorder) -> None:
        super().__init__(module)
        self._recorder = recorder
        self.extra_traceback = False

    def run_node(self, node: Any) -> Any:
        modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
        operator = str(getattr(node.target, "overloadpacket", node.target))
        self._recorder.maker = operator + "".join(f" in {path}" for path in modules[-1:])
        return super().run_node(node)
