"""The ingredients of generated cases.

Only uniform draws are used, so that a seed gives the same arrays on every platform.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.random import Generator

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.model import Arrays, Attrs, Case, Operator
from roicheck.core.validation import make_case

T = TypeVar("T")


@dataclass(frozen=True)
class Draft:
    """A case before its tensors are filled."""

    attrs: Attrs
    inputs: Arrays  # all but x and grad_out
    shape: Shape | None = None  # of x
    values: str = "signed"
    grad_values: str | None = "signed"  # None leaves grad_out to the seed of each run
    dtype: str = "float32"


Recipe = Callable[[Generator], Draft]


class Chooser(Protocol):
    """The decisions of a fuzzer. Earlier options and smaller numbers are the simpler ones."""

    def integer(self, least: int, most: int) -> int: ...
    def one_of(self, options: Sequence[T]) -> T: ...


def generator(seed: int, label: str) -> Generator:
    """A stream of its own for each label, so that adding a case changes no other."""
    return np.random.default_rng([seed, zlib.crc32(label.encode(errors="replace"))])


def signed(rng: Generator, count: int) -> Array:
    """Values of either sign, none near zero: a zero would hide whatever multiplies it."""
    values = rng.random(count) * 4 - 2
    return values + np.copysign(0.125, values)


def _integers(most: int) -> Callable[[Generator, int], Array]:
    def draw(rng: Generator, count: int) -> Array:
        values = rng.integers(-most, most, count, dtype=np.int16)
        return values + (values >= 0)

    return draw


def _special(rng: Generator, count: int) -> Array:
    specials = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-42, 3.4e38])
    return np.where(rng.random(count) < 0.5, rng.choice(specials, count), signed(rng, count))


VALUES: dict[str, Callable[[Generator, int], Array]] = {
    "signed": signed,
    "negative": lambda rng, count: -np.abs(signed(rng, count)),
    "constant": lambda rng, count: np.full(count, 0.7),
    "relu": lambda rng, count: np.maximum(signed(rng, count), 0),
    "few": _integers(2),
    # The largest comes last, where a loop that stops early does not see it.
    "rising": lambda rng, count: np.arange(count) + rng.random(count),
    "ones": lambda rng, count: np.ones(count),
    # Too close for a comparison in a narrower type to put in order.
    "close": lambda rng, count: 1 + 1e-4 * signed(rng, count),
    "closer": lambda rng, count: 1 + 1e-9 * signed(rng, count),
    "tiny": lambda rng, count: signed(rng, count) * 1e-30,
    "huge": lambda rng, count: signed(rng, count) * 1e30,
    "huge_negative": lambda rng, count: np.abs(signed(rng, count)) * -1e30,
    "integers": _integers(64),
    "large_integers": _integers(1024),
    "special": _special,
}

# A long tensor repeats after a prime number of elements, which no stride of a kernel divides. The
# short period lets the standard suite compress, and the long one makes large cases quick to draw.
_SHORT_PERIOD, _LONG_PERIOD = 509, 1_048_573


def fill(rng: Generator, kind: str, shape: Shape, dtype: np.dtype, compact: bool) -> Array:
    period = _SHORT_PERIOD if compact and kind != "rising" else _LONG_PERIOD
    return np.resize(dtypes.cast(VALUES[kind](rng, min(math.prod(shape), period)), dtype), shape)


def build_case(id: str, op: Operator, recipe: Recipe, seed: int, compact: bool = False) -> Case:
    rng = generator(seed, id)
    draft = recipe(rng)
    dtype = dtypes.named(draft.dtype)
    inputs = dict(draft.inputs)
    if draft.shape is None:
        inputs["rois"] = dtypes.cast(inputs["rois"], dtype)
    else:
        inputs["x"] = fill(rng, draft.values, draft.shape, dtype, compact)
    case = make_case(id, op, draft.attrs, inputs)
    if not op.has_gradient or draft.grad_values is None:
        return case
    shape = op.outputs(case)["out"].shape
    return case.with_inputs(grad_out=fill(rng, draft.grad_values, shape, dtype, compact))


def drawn_grad_out(case: Case, seed: int) -> Array:
    """The grad_out of a case that has none. It depends on the seed and the shape alone."""
    shape = case.op.outputs(case)["out"].shape
    return fill(generator(seed, "grad_out"), "signed", shape, case.dtype, compact=False)


def realistic_boxes(
    rng: Generator, count: int, height: float, width: float, sides: tuple[float, float]
) -> Array:
    """Boxes inside an image, with log-uniform sides and aspect ratios from 1:2 to 2:1."""
    side = np.exp(rng.uniform(math.log(sides[0]), math.log(sides[1]), count))
    stretch = np.exp2(rng.uniform(-0.5, 0.5, count))
    size = np.minimum(np.stack([side * stretch, side / stretch], 1), [width, height])
    corner = rng.random((count, 2)) * ([width, height] - size)
    return np.hstack([corner, corner + size]).astype(np.float32)
