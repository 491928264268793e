"""The values that fill generated cases, and the building of a case from a strategy.

Only uniform draws are used, so that a seed gives the same arrays on every platform.
"""

import math
import zlib
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from roicheck.core import dtypes
from roicheck.core.chunks import spans
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.model import Case, Operator
from roicheck.core.samples import Strategy
from roicheck.core.validation import make_case, normal


def generator(seed: int, label: str) -> Generator:
    """A separate random stream for each label, so that adding a case changes no other."""
    return np.random.default_rng([seed, zlib.crc32(label.encode(errors="replace"))])


def signed(rng: Generator, count: int) -> Array:
    """Values of either sign, none near zero: a zero would hide whatever multiplies it."""
    values = rng.random(count)
    for part in (values[span] for span in spans(count)):
        part *= 4
        part -= 2
        part += np.copysign(0.125, part)
    return values


def _integers(most: int) -> Callable[[Generator, int], Array]:
    def draw(rng: Generator, count: int) -> Array:
        values = rng.integers(-most, most, count, dtype=np.int16)
        return values + (values >= 0)

    return draw


def _special(rng: Generator, count: int) -> Array:
    specials = np.array([np.nan, np.inf, -np.inf, -0.0, 1e-42, 3.4e38])
    return np.where(rng.random(count) < 0.5, rng.choice(specials, count), signed(rng, count))


def _late(rng: Generator, count: int) -> Array:
    """Signed values, of which the last few are large enough to stand out of any sum, and rise."""
    values, tail = signed(rng, count), min(count // 128, 32)
    values[count - tail :] = 256 + 8 * (np.arange(tail) + rng.random(tail))
    return values


VALUES: dict[str, Callable[[Generator, int], Array]] = {
    "signed": signed,
    "negative": lambda rng, count: -np.abs(signed(rng, count)),
    "constant": lambda rng, count: np.full(count, 0.7),
    "relu": lambda rng, count: np.maximum(signed(rng, count), 0),
    "few": _integers(2),
    # The largest comes last, where a loop that stops early does not see it.
    "rising": lambda rng, count: np.arange(count) + rng.random(count),
    "late": _late,
    "ones": lambda rng, count: np.ones(count),
    # These values are too close for a comparison in a narrower dtype to put in order.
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


def fill(rng: Generator, values: str, shape: Shape, dtype: np.dtype, compact: bool) -> Array:
    period = _SHORT_PERIOD if compact and values not in ("rising", "late") else _LONG_PERIOD
    drawn = VALUES[values](rng, min(math.prod(shape), period))
    return np.resize(dtypes.cast(drawn, dtype), shape)


def build_case(id: str, op: Operator, strategy: Strategy, seed: int, compact: bool = False) -> Case:
    rng = generator(seed, id)
    spec = strategy(rng)
    dtype = dtypes.named(spec.dtype)
    tensors = op.signature.tensors
    types = {name: tensor.type_in(dtype) for name, tensor in tensors.items()}
    inputs = {name: normal(name, tensors[name], a, dtype) for name, a in spec.inputs.items()}
    for name, shape in spec.shapes.items():
        inputs[name] = fill(rng, spec.values, shape, types[name], compact)
    case = make_case(id, op, spec.attrs, inputs)
    if spec.grad_values is None or case.has_output_gradients or not case.signature.has_gradient:
        return case
    return case.with_inputs(**_output_gradients(case, rng, spec.grad_values, compact))


def drawn_output_gradients(case: Case, seed: int) -> Arrays:
    """Draw the outputs' gradients for a case that has none, from the seed and shapes alone."""
    return _output_gradients(case, generator(seed, "grad_out"), "signed", compact=False)


def _output_gradients(case: Case, rng: Generator, values: str, compact: bool) -> Arrays:
    specs, names = case.signature.outputs(case), case.signature.output_gradients
    return {name: fill(rng, values, *specs[output], compact) for name, output in names.items()}
