"""Evaluating a torch reference and its gradient in float64, with noise after each operation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.autograd.graph import get_gradient_edge
from torch.nn.attention import SDPBackend, sdpa_kernel

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.errors import InputError
from roicheck.estimation.calling import Function, not_an_output, several, unsupported
from roicheck.estimation.noise import Noise
from roicheck.estimation.torch_modes import Rounding, Ties
from roicheck.estimation.torch_types import OwnTypes

_LARGE = 2**18

is_array = torch.is_tensor


def to_numpy(tensor: torch.Tensor) -> Array:
    _numpy_type(tensor.dtype)
    tensor = tensor.detach().to_dense()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(force=True).view(dtypes.named("bfloat16"))
    return tensor.numpy(force=True)


def to_torch(array: Array) -> torch.Tensor:
    """A copy, in C order."""
    array = np.array(array, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def replica(tensor: torch.Tensor) -> torch.Tensor:
    """A copy outside the caller's graph, with the same device, strides and storage offset."""
    if tensor.layout != torch.strided:
        raise InputError("sparse tensors are not supported; pass their parts as dense ones")
    storage = tensor.untyped_storage().clone()
    copy = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return copy.requires_grad_(tensor.requires_grad)


def other_leaves(outputs: Iterable[torch.Tensor], known: Iterable[torch.Tensor]) -> int:
    """How many tensors, apart from those known, would get a gradient from these outputs."""
    seen, pending = set(), [output.grad_fn for output in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    leaves = {id(node.variable) for node in seen if hasattr(node, "variable")}
    return len(leaves - set(map(id, known)))


def _numpy_type(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if dtype.is_complex or (dtype.is_floating_point and name not in dtypes.NAMES):
        raise unsupported(name)
    return dtypes.named(name) if dtype.is_floating_point else np.dtype(name)


def returns(function: Function, inputs: Mapping[str, Array]) -> list[tuple[Shape, np.dtype]]:
    tensors = {name: to_torch(array) for name, array in inputs.items()}
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        outputs = _outputs(function(**tensors))
    return [(tuple(output.shape), _numpy_type(output.dtype)) for output in outputs]


def forward(function: Function, inputs: Mapping[str, Array], noise: Noise) -> list[Array]:
    tensors = {name: torch.from_numpy(noise.received(array)) for name, array in inputs.items()}
    own_types = _own_types(tensors, inputs)
    with torch.no_grad(), _disturbed(noise, inputs), own_types:
        outputs = _outputs(function(**tensors))
    return [noise.uncast(to_numpy(output)) for output in outputs]


def backward(
    function: Function,
    inputs: Mapping[str, Array],
    grad_outputs: Mapping[int, Array],
    wrt: Sequence[str],
    noise: Noise,
) -> list[Array]:
    with torch.inference_mode(False), torch.enable_grad():
        tensors = {name: torch.from_numpy(noise.received(array)) for name, array in inputs.items()}
        leaves = [tensors[name].requires_grad_() for name in wrt]
        own_types = _own_types(tensors, inputs)
        with _disturbed(noise, inputs):
            with own_types:
                outputs = _outputs(function(**tensors))
            used = [at for at in grad_outputs if outputs[at].requires_grad]
            for at in used:
                # A 16-bit kernel's backward pass can only start from the output that it stored.
                noise.store(outputs[at].detach().numpy(), grad_outputs[at].dtype.name)
            edges = [get_gradient_edge(outputs[at]) for at in used]
            del outputs  # their memory, which the backward pass may not need
            gradients = torch.autograd.grad(
                edges,
                leaves,
                [torch.from_numpy(noise.received(grad_outputs[at])) for at in used],
                allow_unused=True,
            )
    return [
        np.zeros(leaf.shape) if gradient is None else to_numpy(gradient)
        for leaf, gradient in zip(leaves, gradients, strict=True)
    ]


def _outputs(returned: Any) -> list[torch.Tensor]:
    for item in (outputs := several(returned)):
        if not isinstance(item, torch.Tensor):
            raise not_an_output(item, "a tensor")
    return outputs


def _own_types(tensors: Mapping[str, torch.Tensor], inputs: Mapping[str, Array]) -> OwnTypes:
    real = (name for name in inputs if dtypes.is_real(inputs[name].dtype))
    return OwnTypes((tensors[name], getattr(torch, inputs[name].dtype.name)) for name in real)


@contextmanager
def _disturbed(noise: Noise, inputs: Mapping[str, Array]) -> Iterator[None]:
    default, threads = torch.get_default_dtype(), torch.get_num_threads()
    # On a busy machine, waiting for a second thread takes ten times as long as a small case does.
    torch.set_num_threads(threads if any(x.size >= _LARGE for x in inputs.values()) else 1)
    torch.set_default_dtype(torch.float64)
    try:
        # Fused attention would hide its sums from the noise.
        with sdpa_kernel(SDPBackend.MATH), Ties(noise), Rounding(noise):
            yield
    finally:
        torch.set_default_dtype(default)
        torch.set_num_threads(threads)
