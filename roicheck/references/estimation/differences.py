"""The gradient of a reference that has none of its own, by finite differences."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.errors import RoicheckError
from roicheck.references.estimation.formats import FACTOR, Arithmetic
from roicheck.references.estimation.spread import typical

_MOST_ELEMENTS = 1024
_MOST_WORK = 2**24  # elements to differentiate by, times elements of the case


class TooLarge(RoicheckError):
    """A case with too many elements for finite differences."""


def require_small(inputs: Mapping[str, Array], others: Sequence[Array], wrt: Sequence[str]) -> None:
    count = sum(inputs[name].size for name in wrt)
    size = sum(array.size for array in (*inputs.values(), *others))
    if count > _MOST_ELEMENTS or count * size > _MOST_WORK:
        raise TooLarge(
            f"finite differences of the reference by {count:,} elements would take too long; "
            "give it a gradient= function to check this case"
        )


def differentiate(
    function: Callable[[Array], Array],
    x: Array,
    grad_out: Array,
    out_bound: Array,
    arithmetic: Arithmetic,
) -> Expected:
    """The gradient by `x` of a function whose outputs are flattened into one array.

    The bound has three parts: the rounding of the sum over the outputs, that of the forward pass
    spread over the size of `x`, and the error of the differences themselves.
    """
    x = x.astype(np.float64, order="C")
    flat, middle = x.reshape(-1), function(x)
    eps = float(np.finfo(middle.dtype).eps)
    middle, size = middle.astype(np.float64), typical(x) or 1.0
    relative = FACTOR * arithmetic.results.unit
    value, rounding, error = np.zeros((3, x.size))
    cancelled = 4 * eps * np.linalg.norm(np.nan_to_num(grad_out * middle, posinf=0, neginf=0))
    for at, primal in enumerate(flat.tolist()):
        scale = max(abs(primal), size) if np.isfinite(primal) else size
        step, derivatives = scale * eps**0.4, []
        for side in (step, -step):
            flat[at] = primal + side
            moved = function(x)
            changed = (moved != middle) & np.isfinite(middle)
            derivatives.append(np.where(changed, grad_out * (moved - middle) / side, 0))
        flat[at] = primal
        terms = (derivatives[0] + derivatives[1]) / 2
        touched = terms != 0
        value[at] = terms.sum()
        rounding[at] = relative * np.linalg.norm(terms) * max(touched.sum() ** 0.5 / 2, 1)
        rounding[at] += np.linalg.norm((grad_out * out_bound)[touched]) / min(scale, 1.0 + size)
        # The two sides differ by the curvature, or by a kink, where either is right.
        error[at] = np.abs(derivatives[0] - derivatives[1]).sum() + cancelled / step
    bound = np.nan_to_num(rounding + typical(rounding) + error, posinf=0)
    return Expected(value.reshape(x.shape), bound.reshape(x.shape))
