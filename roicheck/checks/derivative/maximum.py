"""Finite differences of a maximum of linear functions: two tests that no tie can upset."""

from collections.abc import Iterator

import numpy as np

from roicheck.checks.derivative.directional import OUR_ROUNDING, DirectionalDerivatives, verdict
from roicheck.checks.derivative.forward import Forward
from roicheck.checks.derivative.planes import FiniteDifferences
from roicheck.core import dtypes
from roicheck.core.results import Check
from roicheck.references.compare import compare


def check(forward: Forward) -> Check:
    fd = FiniteDifferences(forward, forward.point)
    fd.require_headroom(forward.point)
    return verdict(forward, list(_derivatives(fd)), fd.index, ambiguous=fd.ambiguous)


def _derivatives(fd: FiniteDifferences) -> Iterator[DirectionalDerivatives]:
    x, g = fd.forward.point, fd.g
    (out,) = fd.outputs([x])
    peak = float(np.abs(x).max()) or 1.0
    size = fd.sums(np.abs(g)) * peak
    wrong = compare({fd.out: out}, fd.out, fd.expected).wrong
    departs = fd.sums(wrong * (g != 0) * 1.0) > 0
    tolerance = OUR_ROUNDING + departs * fd.forward.coarse
    noise = fd.sums(fd.forward_error) + tolerance * size
    # Scaling x scales the output, so ⟨g, F(x)⟩ = ⟨grad_x, x⟩.
    values, out = fd.matrix(x).astype(np.float64), out.astype(np.float64)
    bound = 2 * noise + (fd.gradient_bound * np.abs(values)).sum(1)
    yield DirectionalDerivatives((fd.gradient * values).sum(1), fd.sums(g * out), bound)
    if not fd.affords_every_position:
        return
    # Each output is convex, so its derivative lies between its two one-sided differences.
    info = dtypes.limits(fd.dtype)
    step = max(2.0 ** np.floor(np.log2(peak / 32)), float(info.tiny))
    noise = (2 * noise + float(info.eps) * 2 * size) / step + OUR_ROUNDING * size / peak
    steps = np.full(fd.planes, step)
    moves = (fd.tensor(steps, fd.unit(position)) for position in range(fd.positions))
    outputs = fd.outputs(probe for move in moves for probe in (x + move, x - move))
    for position, (raised, lowered) in enumerate(zip(outputs, outputs, strict=True)):
        ahead, behind = g * (raised - out), g * (out - lowered)
        low, high = (fd.sums(pick(ahead, behind)) / step for pick in (np.minimum, np.maximum))
        claimed = fd.gradient[:, position].astype(np.float64)
        bound = noise + 2 * fd.gradient_bound[:, position]
        nearest = np.clip(np.nan_to_num(claimed), low, high)
        yield DirectionalDerivatives(claimed, nearest, bound, position)
