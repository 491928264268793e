"""Kernels of convolution and pooling, with windows of 3×3."""

from math import inf

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import parameter, problem
from tools.score.tiles import (
    windows,
)

PLANES = Input("batch channels height width")


@problem(batch=2, channels=8, height=20, width=20, filters=8, weight=parameter)
@operator(
    inputs={"x": PLANES, "weight": Input("filters channels 3 3")},
    attributes={"stride": [1, 2], "padding": [0, 1], "dilation": [1, 2]},
    sizes={
        "channels": Size(least=1),
        "filters": Size(least=1),
        "height": Size(least=5),
        "width": Size(least=5),
    },
)
def conv2d(x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int) -> Tensor:
    return F.conv2d(x, weight, None, stride, padding, dilation)


def padded(x: Tensor, padding: int, value: float = 0.0) -> Tensor:
    return F.pad(x, [padding] * 4, value=value)


def filtered(patches: Tensor, weight: Tensor) -> Tensor:
    return torch.einsum("bchwij,fcij->bfhw", patches, weight).contiguous()


@right(conv2d, torch.float16, example={"padding": 1})
def implicit_gemm(x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int) -> Tensor:
    """The windows are the rows of a matrix product."""
    return filtered(windows(padded(x, padding), stride, dilation), weight)


@wrong(
    conv2d, cause="ignored dilation", when="dilation stride", example={"stride": 2, "dilation": 2}
)
def strided_path_undilated(
    x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int
) -> Tensor:
    """The path for a stride of 2 has the right output size, but reads adjacent taps."""
    patches = windows(padded(x, padding), stride, dilation)
    if stride > 1:
        patches = windows(padded(x, padding), stride)[:, :, : patches.shape[2], : patches.shape[3]]
    return filtered(patches, weight)


@wrong(conv2d, cause="padding, indexing x", when="padding", example={"padding": 1})
def columns_unchecked(
    x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int
) -> Tensor:
    """Only the offset in the plane is checked, so a tap beside one row reads the next row."""
    width = x.shape[3]
    flat = F.pad(x.flatten(2), [padding * (width + 1)] * 2)
    return filtered(windows(flat.unfold(2, width + 2 * padding, width), stride, dilation), weight)


@wrong(
    conv2d,
    cause="omitted channels",
    when="channels",
    example={"channels": 80, "height": 8, "width": 8},
)
def shared_memory_for_64_channels(
    x: Tensor, weight: Tensor, *, stride: int, padding: int, dilation: int
) -> Tensor:
    """The filters are staged in a buffer of a fixed size, which holds 64 channels."""
    return filtered(windows(padded(x[:, :64], padding), stride, dilation), weight[:, :64])


POOLED = {"channels": Size(least=1), "height": Size(least=3), "width": Size(least=3)}


@problem(batch=2, channels=8, height=32, width=32, padding=1)
@operator(inputs={"x": PLANES}, attributes={"stride": [2, 1], "padding": [0, 1]}, sizes=POOLED)
def max_pool2d(x: Tensor, *, stride: int, padding: int) -> Tensor:
    return F.max_pool2d(x, 3, stride, padding)


@right(max_pool2d)
def separable(x: Tensor, *, stride: int, padding: int) -> Tensor:
    """The maximum is taken along the rows, and then down the columns."""
    along_rows = padded(x, padding, -inf).unfold(3, 3, stride).amax(-1)
    return along_rows.unfold(2, 3, stride).amax(-1)


@wrong(max_pool2d, cause="padding, clamp", when="padding x")
def padded_with_zeros(x: Tensor, *, stride: int, padding: int) -> Tensor:
    """A tap outside the plane is loaded as 0, which beats any negative value."""
    return windows(padded(x, padding), stride).amax((-1, -2))


@problem(batch=2, channels=8, height=32, width=32, ceil_mode=True)
@operator(
    inputs={"x": PLANES}, attributes={"padding": [0, 1], "ceil_mode": [False, True]}, sizes=POOLED
)
def avg_pool2d(x: Tensor, *, padding: int, ceil_mode: bool) -> Tensor:
    return F.avg_pool2d(x, 3, 2, padding, ceil_mode)


def window_sums(x: Tensor, ceil_mode: bool) -> Tensor:
    return windows(F.pad(x, [0, int(ceil_mode)] * 2), 2).sum((-1, -2))


@right(avg_pool2d)
def counted_taps(x: Tensor, *, padding: int, ceil_mode: bool) -> Tensor:
    """The sum is multiplied by the reciprocal of the count of taps within the padded plane."""
    x = padded(x, padding)
    return (
        window_sums(x, ceil_mode) * window_sums(torch.ones_like(x[:1, :1]), ceil_mode).reciprocal()
    )


@wrong(
    avg_pool2d,
    cause="padding",
    when="ceil_mode height width",
    source="https://github.com/robertknight/rten/pull/1456",
)
def always_nine_taps(x: Tensor, *, padding: int, ceil_mode: bool) -> Tensor:
    """A window that ceil_mode lets hang over the padded plane is still divided by 9."""
    return window_sums(padded(x, padding), ceil_mode) / 9
