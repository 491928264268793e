"""What the operators on an NCHW feature map `x` share: its declaration, and its known faults."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.core.tensors import Tensor
from roicheck.errors import InputError
from roicheck.mutants.alterations import alter, gather, scatter, zero_from
from roicheck.mutants.kernels import TENSOR_KERNEL
from roicheck.mutants.sizes import AT_SIZE

FEATURE_MAP = Tensor("image channel row column", layout=True)


def misindexed(
    name: str, kind: str, summary: str, move: Callable[[Case, Array], Array]
) -> tuple[Fault, Fault]:
    """A forward that reads x at the wrong offsets, and the gradient that goes with it."""

    def read(case: Case) -> Case:
        return case.with_inputs(x=gather(partial(move, case), case.inputs["x"]))

    def write(case: Case, grad_x: Array) -> Array:
        return scatter(partial(move, case), grad_x)

    forward = Fault(name, kind, summary, "forward", before=read)
    return forward, replace(forward, only="gradient", after=write)


def require_tensor(x: Array, axes: str) -> None:
    """Require x to have these axes, of which only the first may be empty."""
    if x.ndim != len(axes) or 0 in x.shape[1:]:
        raise InputError(f"x has shape {x.shape}; it must be ({', '.join(axes)}), without size 0")


def read_as_channels_last(tensor: Array) -> Array:
    images, channels, *space = tensor.shape
    return np.moveaxis(tensor.reshape(images, *space, channels), -1, 1)


# fmt: off
NCHW_KERNEL = (
    *TENSOR_KERNEL,
    *AT_SIZE,
    Fault("x_as_nhwc", "layout", "x is read as if it were NHWC", "forward",
          before=alter("x", read_as_channels_last)),
    Fault("grad_out_as_nhwc", "layout", "grad_out is read as if it were NHWC", "gradient",
          before=alter("grad_out", read_as_channels_last)),
    Fault("written_as_nhwc", "layout", "the output is written in NHWC order",
          after=lambda case, value: np.moveaxis(value, 1, -1).reshape(value.shape)),
    Fault("grad_out_transposed", "layout", "grad_out's last two axes are swapped", "gradient",
          before=alter("grad_out", lambda g: g.swapaxes(-1, -2).reshape(g.shape))),
    Fault("vector_tail_4", "vector tail", "channels after the last full group of 4 are dropped",
          after=zero_from(1, lambda size: size // 4 * 4 or size)),
    Fault("vector_tail_16", "vector tail", "channels after the last full group of 16 are dropped",
          after=zero_from(1, lambda size: size // 16 * 16 or size)),
    Fault("channels_capped", "capped loop", "at most 1,024 channels are computed",
          after=zero_from(1, lambda size: 1024)),
)
# fmt: on
