"""Finite differences of a maximum of linear functions: two tests that no tie can upset."""

from collections.abc import Iterator

import numpy as np

from roicheck.checks.derivative.forward import Forward
from roicheck.checks.derivative.planes import Prober
from roicheck.checks.derivative.slopes import OUR_ROUNDING, Slopes, verdict
from roicheck.core import dtypes
from roicheck.core.results import Check
from roicheck.references.compare import compare


def check(forward: Forward) -> Check:
    prober = Prober(forward, forward.point)
    prober.require_headroom(forward.point)
    return verdict(forward, list(_slopes(prober)), prober.index, ambiguous=prober.ambiguous)


def _slopes(prober: Prober) -> Iterator[Slopes]:
    x, g = prober.forward.point, prober.g
    (out,) = prober.outputs([x])
    peak = float(np.abs(x).max()) or 1.0
    size = prober.sums(np.abs(g)) * peak
    strays = (
        prober.sums(compare({prober.out: out}, prober.out, prober.expected).wrong * (g != 0) * 1.0)
        > 0
    )
    noise = (
        prober.sums(prober.forward_error) + (OUR_ROUNDING + strays * prober.forward.coarse) * size
    )
    # Scaling x scales the output, so ⟨g, F(x)⟩ = ⟨grad_x, x⟩.
    values, out = prober.matrix(x).astype(np.float64), out.astype(np.float64)
    bound = 2 * noise + (prober.gradient_bound * np.abs(values)).sum(1)
    yield Slopes((prober.gradient * values).sum(1), prober.sums(g * out), bound)
    if not prober.affords_every_position:
        return
    # Each output is convex, so its slope lies between its two one-sided differences.
    info = dtypes.limits(prober.dtype)
    step = max(2.0 ** np.floor(np.log2(peak / 32)), float(info.tiny))
    noise = (2 * noise + float(info.eps) * 2 * size) / step + OUR_ROUNDING * size / peak
    steps = np.full(prober.planes, step)
    moves = (prober.tensor(steps, prober.unit(position)) for position in range(prober.positions))
    outputs = prober.outputs(probe for move in moves for probe in (x + move, x - move))
    for position, (raised, lowered) in enumerate(zip(outputs, outputs, strict=True)):
        ahead, behind = g * (raised - out), g * (out - lowered)
        low, high = (prober.sums(pick(ahead, behind)) / step for pick in (np.minimum, np.maximum))
        claimed = prober.gradient[:, position].astype(np.float64)
        bound = noise + 2 * prober.gradient_bound[:, position]
        yield Slopes(claimed, np.clip(np.nan_to_num(claimed), low, high), bound, position)
