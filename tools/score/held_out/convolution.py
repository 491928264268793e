"""Kernels of convolution and pooling."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.development.convolution import conv2d, filtered, padded
from tools.score.kernel import right, wrong
from tools.score.problem import parameter, problem
from tools.score.tiles import (
    lane_mean,
    windows,
)


@wrong(conv2d, torch.float16, cause="indexing weight", when="weight")
def filter_flipped(
    x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int
) -> Tensor:
    """The kernel convolves, where torch correlates."""
    return filtered(windows(padded(x, padding), stride, dilation), weight.flip(2, 3))


@problem(batch=2, channels=4, length=3000, weight=parameter)
@operator(
    inputs={"x": Input("batch channels length"), "weight": Input("channels 4")},
    sizes={"channels": Size(least=1), "length": Size(least=1)},
)
def causal_conv1d(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv1d(F.pad(x, (3, 0)), weight[:, None], groups=len(weight))


def four_taps(x: Tensor, weight: Tensor) -> Tensor:
    return (F.pad(x, (3, 0)).unfold(-1, 4, 1) * weight[:, None]).sum(-1)


@right(causal_conv1d)
def unrolled(x: Tensor, weight: Tensor) -> Tensor:
    """Each thread multiplies its four taps."""
    return four_taps(x, weight)


@wrong(causal_conv1d, cause="carry, omitted", when="length")
def no_halo(x: Tensor, weight: Tensor) -> Tensor:
    """Each chunk of 2,048 starts from zeros, and not from the end of the one before."""
    return torch.cat([four_taps(chunk, weight) for chunk in x.split(2048, -1)], -1)


@problem(rows=32, length=100)
@operator(
    inputs={"x": Input("rows length")},
    attributes={"bins": [3, 1, 8]},
    sizes={"rows": Size(least=1), "length": Size(least=1)},
)
def adaptive_avg_pool1d(x: Tensor, *, bins: int) -> Tensor:
    return F.adaptive_avg_pool1d(x, bins)


@wrong(adaptive_avg_pool1d, cause="omitted, shift", when="length bins")
def end_rounded_down(x: Tensor, *, bins: int) -> Tensor:
    """A bin's end is rounded down, so bins that should overlap do not."""
    edges = [at * x.shape[1] // bins for at in range(bins + 1)]
    spans = (x[:, start : max(end, start + 1)] for start, end in pairwise(edges))
    return torch.cat([lane_mean(span) for span in spans], 1)
