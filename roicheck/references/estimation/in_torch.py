"""Evaluating a torch reference and its gradient in float64, with noise after each operation."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.nn.attention import SDPBackend, sdpa_kernel

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.views import View
from roicheck.errors import InputError
from roicheck.references.estimation.calling import Function, not_an_output, several, unsupported
from roicheck.references.estimation.formats import coarsest
from roicheck.references.estimation.noise import Noise
from roicheck.references.estimation.torch_rounding import Rounding
from roicheck.references.estimation.torch_ties import Ties
from roicheck.references.estimation.torch_types import OwnTypes, name_of

_LARGE = 2**18

is_array = torch.is_tensor
as_complex = torch.view_as_complex


def to_numpy(tensor: torch.Tensor) -> Array:
    name = name_of(tensor.dtype)
    if name not in dtypes.ALL:
        raise unsupported(name)
    tensor, dtype = tensor.detach().to_dense(), dtypes.named(name, dtypes.ALL)
    if dtypes.is_extension(dtype):
        return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy(force=True).view(dtype)
    return tensor.numpy(force=True)


def copied(tensor: torch.Tensor) -> Array:
    """A copy in NumPy, in C order."""
    return to_numpy(tensor.detach().to_dense().clone(memory_format=torch.contiguous_format))


def from_numpy(array: Array) -> torch.Tensor:
    """A copy, in C order."""
    return _shared(np.array(array, order="C"))


def _shared(array: Array) -> torch.Tensor:
    if not array.size:  # NumPy gives an empty array strides of 0, which no complex view accepts
        return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    if dtypes.is_extension(array.dtype):
        bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.from_numpy(array)


def as_parts(item: Any) -> Any:
    is_complex = torch.is_tensor(item) and item.is_complex()
    return torch.view_as_real(item.resolve_conj()) if is_complex else item


def writes(tensor: torch.Tensor) -> int:
    """A count that rises with each write to a tensor, even one that changes no value."""
    return tensor._version


@contextmanager
def isolated() -> Iterator[None]:
    """A context without gradients, after which torch's random state is put back."""
    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def replica(tensor: torch.Tensor) -> torch.Tensor:
    """A copy outside the caller's graph, with the same device, strides and storage offset."""
    if tensor.layout != torch.strided:
        raise InputError("sparse tensors are not supported; pass their parts as dense ones")
    storage = tensor.untyped_storage().clone()
    copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    copy = torch._neg_view(copy) if tensor.is_neg() else copy
    return torch.conj(copy) if tensor.is_conj() else copy


def holding(tensor: torch.Tensor, values: Array) -> torch.Tensor:
    """A replica with other values. Along an axis with a stride of 0, it takes the first."""
    copy, new = replica(tensor), from_numpy(values)
    own = tuple(slice(None if stride else 1) for stride in copy.stride())
    copy[own] = new[own].to(copy)
    return copy.requires_grad_(tensor.requires_grad)


def viewed(tensor: torch.Tensor, view: View) -> torch.Tensor:
    """A copy with the strides of a view."""
    memory = tensor.new_zeros(view.span(tensor.shape))
    copy = memory.as_strided(tensor.shape, view.strides, view.start).copy_(tensor.detach())
    return copy.detach().requires_grad_(tensor.requires_grad)


class _Untied(torch.autograd.Function):
    """Passes a gradient on to a leaf from its copy, which unlike the leaf may be written."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor, copy: list[torch.Tensor]) -> torch.Tensor:
        return copy[0]

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradients[0], None


def tracked(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A leaf that will get this tensor's gradient, and the tensor as a part of its graph."""
    leaf = tensor.new_empty(()).expand(tensor.shape).requires_grad_()
    return leaf, _Untied.apply(leaf, [tensor])


def leaves_of(outputs: Iterable[Any]) -> set[int]:
    """The ids of the tensors that would get a gradient from these outputs."""
    seen, pending = set(), [getattr(output, "grad_fn", None) for output in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def forward(
    function: Function,
    inputs: Mapping[str, Array],
    noise: Noise | None,
    inplace: Collection[str] = (),
) -> list[Array]:
    """The outputs in float64 with `noise`, or for None, in the inputs' own dtypes."""
    tensors = {name: _received(array, noise) for name, array in inputs.items()}
    with torch.no_grad(), _disturbed(noise, inputs):
        outputs = _called(function, tensors, inputs, noise, inplace)
    return [*map(to_numpy, outputs)]


def backward(
    function: Function,
    inputs: Mapping[str, Array],
    grad_outputs: Mapping[int, Array],
    wrt: Sequence[str],
    noise: Noise | None,
    inplace: Collection[str] = (),
) -> list[Array]:
    with torch.inference_mode(False), torch.enable_grad():
        tensors = {name: _received(array, noise) for name, array in inputs.items()}
        leaves = [tensors[name].requires_grad_() for name in wrt]
        tensors |= {name: tensors[name].clone() for name in inplace}  # a leaf cannot be written
        with _disturbed(noise, inputs):
            outputs = _called(function, tensors, inputs, noise, inplace)
            used = [at for at in grad_outputs if outputs[at].requires_grad]
            edges = [get_gradient_edge(outputs[at]) for at in used]
            del outputs  # free their memory, which the backward pass may not need
            seeds = [_received(grad_outputs[at], noise) for at in used]
            if noise:
                # Own types are not known in the backward pass, so any step there may be narrow.
                noise.storing = coarsest([noise.stored, noise.arithmetic.narrow])
            gradients = torch.autograd.grad(edges, leaves, seeds, allow_unused=True)
    return [
        np.zeros(leaf.shape) if gradient is None else to_numpy(gradient)
        for leaf, gradient in zip(leaves, gradients, strict=True)
    ]


def _received(array: Array, noise: Noise | None) -> torch.Tensor:
    return _shared(noise.received(array)) if noise else from_numpy(array)


def _called(
    function: Function,
    tensors: Mapping[str, torch.Tensor],
    inputs: Mapping[str, Array],
    noise: Noise | None,
    inplace: Collection[str],
) -> list[torch.Tensor]:
    if noise is None:
        return _outputs(function(**tensors))
    real = [name for name in inputs if dtypes.is_real(inputs[name].dtype)]
    typed = ((tensors[name], getattr(torch, inputs[name].dtype.name)) for name in real)
    with OwnTypes(typed, noise, [tensors[name] for name in real if name in inplace]):
        outputs = _outputs(function(**tensors))
        doubles = [output for output in outputs if output.dtype == torch.float64]
    for output in doubles if noise.rounds else ():
        # A kernel stores in its inputs' dtype what the reference returns as float64.
        noise.store(output.detach().numpy(), noise.arithmetic.narrow)
    return outputs


def _outputs(returned: Any) -> list[torch.Tensor]:
    for item in (outputs := several(returned)):
        if not isinstance(item, torch.Tensor):
            raise not_an_output(item, "a tensor")
    return outputs


def _uncompiled() -> Any:
    """A context in which torch.compile does nothing. It avoids the compiler's slow import."""
    is_in_use = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_in_use else nullcontext()


@contextmanager
def _disturbed(noise: Noise | None, inputs: Mapping[str, Array]) -> Iterator[None]:
    if noise is None:
        with _uncompiled():
            yield
        return
    default, threads = torch.get_default_dtype(), torch.get_num_threads()
    # On a busy machine, waiting for a second thread takes ten times as long as a small case does.
    torch.set_num_threads(threads if any(x.size >= _LARGE for x in inputs.values()) else 1)
    torch.set_default_dtype(torch.float64)
    try:
        # Fused attention would hide its sums from the noise.
        with _uncompiled(), sdpa_kernel(SDPBackend.MATH), Ties(noise), Rounding(noise):
            yield
    finally:
        torch.set_default_dtype(default)
        torch.set_num_threads(threads)
        torch.clear_autocast_cache()  # the cache may hold a weight's float64 stand-in
