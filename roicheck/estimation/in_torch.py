"""Evaluating a torch reference and its gradient in float64, with noise after each operation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.errors import InputError
from roicheck.estimation.calling import RANDOM, Function, not_an_output, several
from roicheck.estimation.noise import Noise
from roicheck.estimation.torch_modes import Rounding, Ties

# From this size on, shapes are worked out without computing, where the reference allows.
_WORTH_TRACING = 2**18


def to_numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(dtypes.named("bfloat16"))
    return tensor.numpy()


def to_torch(array: Array) -> torch.Tensor:
    """A copy, in C order."""
    array = np.array(array, order="C")
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def numpy_type(dtype: torch.dtype) -> np.dtype:
    name = str(dtype).removeprefix("torch.")
    if dtype.is_complex or (dtype.is_floating_point and name not in dtypes.NAMES):
        raise InputError(
            f"{name} tensors are not supported; convert to a real type of 16 bits or more"
        )
    return dtypes.named(name) if dtype.is_floating_point else np.dtype(name)


def returns(function: Function, inputs: Mapping[str, Array]) -> list[tuple[Shape, np.dtype]]:
    def specs(tensors: Mapping[str, torch.Tensor]) -> list[tuple[Shape, np.dtype]]:
        with torch.no_grad(), _without_randomness():
            outputs = _outputs(function(**tensors))
        return [(tuple(output.shape), numpy_type(output.dtype)) for output in outputs]

    if any(array.size >= _WORTH_TRACING for array in inputs.values()):
        with suppress(Exception):
            return specs({name: _without_data(array) for name, array in inputs.items()})
    return specs({name: to_torch(array) for name, array in inputs.items()})


def forward(function: Function, inputs: Mapping[str, Array], noise: Noise) -> list[Array]:
    tensors = {name: torch.from_numpy(noise.received(array)) for name, array in inputs.items()}
    with torch.no_grad(), _disturbed(noise):
        outputs = _outputs(function(**tensors))
    for output in outputs:
        numpy_type(output.dtype)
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
        with _disturbed(noise):
            outputs = _outputs(function(**tensors))
            used = [at for at in grad_outputs if outputs[at].requires_grad]
            for at in used:
                # A 16-bit kernel's backward pass can only start from the output that it stored.
                noise.store(outputs[at].detach().numpy(), grad_outputs[at].dtype.name)
            gradients = torch.autograd.grad(
                [outputs[at] for at in used],
                leaves,
                [torch.from_numpy(noise.received(grad_outputs[at])) for at in used],
                allow_unused=True,
            )
    return [
        np.zeros(leaf.shape) if gradient is None else to_numpy(gradient.to_dense())
        for leaf, gradient in zip(leaves, gradients, strict=True)
    ]


def _without_data(array: Array) -> torch.Tensor:
    return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), device="meta")


def _outputs(returned: Any) -> list[torch.Tensor]:
    for item in (outputs := several(returned)):
        if not isinstance(item, torch.Tensor):
            raise not_an_output(item, "a tensor")
    return outputs


@contextmanager
def _without_randomness() -> Iterator[None]:
    state = torch.get_rng_state()
    try:
        yield
        if not torch.equal(state, torch.get_rng_state()):
            raise InputError(RANDOM)
    finally:
        torch.set_rng_state(state)


@contextmanager
def _disturbed(noise: Noise) -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        # Fused attention would hide its sums from the noise.
        with _without_randomness(), sdpa_kernel(SDPBackend.MATH), Ties(noise), Rounding(noise):
            yield
    finally:
        torch.set_default_dtype(default)
