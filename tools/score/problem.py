"""A declared operator with an example call, and the inputs of a call."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from roicheck import Tensor
from roicheck.core.tensors import axes_of
from roicheck.declare import DECLARED

# Settings map an axis to its size, an attribute to its value, and an input to a function that
# changes the tensor drawn for it.
Settings = Mapping[str, Any]
Change = Callable[[torch.Tensor], torch.Tensor]
# Where several answers are right, this maps the inputs and the outputs to what they all share.
Canonical = Callable[..., tuple[torch.Tensor, ...]]


class Call(NamedTuple):
    inputs: dict[str, torch.Tensor]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class Problem:
    reference: Callable[..., Any]
    inputs: Mapping[str, Tensor]
    defaults: Mapping[str, Any]  # of the attributes
    example: Settings
    canonical: Canonical | None

    @property
    def name(self) -> str:
        return self.reference.__name__

    @property
    def file(self) -> Path:
        return Path(inspect.getfile(self.reference))

    @property
    def axes(self) -> list[str]:
        return axes_of(self.inputs)

    @property
    def domains(self) -> dict[str, tuple[float, float]]:
        """The range of each floating input that may not hold just any number."""
        floats = ((name, tensor.values) for name, tensor in self.inputs.items() if tensor.is_real)
        return {name: values for name, values in floats if isinstance(values, tuple)}

    def call(self, settings: Settings, dtype: torch.dtype, seed: int, signed: bool = False) -> Call:
        """Draw a call. Its free inputs are uniform from 0 to 1, or standard normal if `signed`."""
        rng = np.random.default_rng(seed)
        attributes = {name: settings.get(name, value) for name, value in self.defaults.items()}
        inputs = {}
        for name, tensor in self.inputs.items():
            drawn = torch.from_numpy(_draw(tensor, {**settings, **attributes}, rng, signed))
            own_dtype = {"float": dtype, "int": torch.int64}.get(tensor.dtype)
            drawn = drawn.to(own_dtype or getattr(torch, tensor.dtype))
            inputs[name] = settings[name](drawn) if name in settings else drawn
        return Call(inputs, attributes)


def problem(
    *, canonical: Canonical | None = None, **example: Any
) -> Callable[[Callable[..., Any]], Problem]:
    """Make a problem of the declared operator below, with the settings of its example call."""

    def make(reference: Callable[..., Any]) -> Problem:
        fields = DECLARED[Path(inspect.getfile(reference)).resolve()][reference.__name__].fields
        defaults = {attribute.name: attribute.default for attribute in fields["attributes"]}
        return Problem(reference, fields["inputs"], defaults, example, canonical)

    return make


def _draw(tensor: Tensor, sizes: Settings, rng: np.random.Generator, signed: bool) -> np.ndarray:
    shape = tensor.shape(sizes)
    if callable(tensor.values):
        return tensor.values(rng, shape, sizes)
    if tensor.dtype == "int8":
        return rng.integers(-128, 128, shape)
    if tensor.values:
        return rng.uniform(*tensor.values, shape)
    return rng.standard_normal(shape) if signed else rng.random(shape)


def times(factor: float) -> Change:
    return lambda x: x * factor


def plus(shift: float) -> Change:
    return lambda x: x + shift


def transposed(x: torch.Tensor) -> torch.Tensor:
    """The same values, with the strides of the last two axes exchanged."""
    return x.mT.contiguous().mT


def sliced(x: torch.Tensor) -> torch.Tensor:
    """The same values, as the first half of each row of a wider tensor."""
    return torch.cat([x, -x], -1).chunk(2, -1)[0]


def parameter(x: torch.Tensor) -> torch.Tensor:
    """The weights of a fresh layer, which are the same in every draw."""
    uniform = torch.rand(x.shape, generator=torch.Generator().manual_seed(0))
    return ((2 * uniform - 1) * x[0].numel() ** -0.5).to(x.dtype)
