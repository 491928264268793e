"""Known faults of deform_conv2d."""

from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault
from roicheck.core.model import Case
from roicheck.mutants.alterations import alter, zero_from
from roicheck.ops.deform_conv2d.reference import Convolution, Rules
from roicheck.ops.feature_maps import NCHW_KERNEL
from roicheck.ops.sampling.faults import (
    OF_BORDERS,
    OF_WEIGHTS,
    ZERO_PADDED,
    narrow_coordinates,
    variation,
)


def _swap_pairs(offset: Array) -> Array:
    return offset[:, np.arange(offset.shape[1]) ^ 1]


def _read_as_planar(offset: Array) -> Array:
    return offset[:, np.arange(offset.shape[1]).reshape(2, -1).T.ravel()]


def _offset_group(choose: Callable[[Array, Convolution], Array]) -> Callable[[Case], Case]:
    """Give each channel an offset group of its own: a copy of the one that `choose` picks."""

    def before(case: Case) -> Case:
        conv = Convolution(case, Rules())
        chosen = choose(np.arange(conv.x.shape[1]), conv) % conv.offset_groups

        def copied(name: str) -> Array:
            channels = np.arange(case.inputs[name].shape[1]).reshape(conv.offset_groups, -1)
            return case.inputs[name][:, channels[chosen].ravel()]

        several = conv.offset_groups > 1
        return case.with_inputs(offset=copied("offset"), mask=copied("mask")) if several else case

    return before


def _within_weight_group(channel: Array, conv: Convolution) -> Array:
    each = max(conv.offset_groups // conv.groups, 1)
    group, place = np.divmod(channel, conv.depth)
    return group * each + place * each // conv.depth


def _bias(change: Callable[[Array, Convolution], Array]) -> Callable[[Case], Case]:
    def before(case: Case) -> Case:
        if "bias" not in case.inputs:
            return case
        return case.with_inputs(bias=change(case.inputs["bias"], Convolution(case, Rules())))

    return before


def _first_image_only(case: Case, grad_bias: Array) -> Array:
    return case.inputs["grad_out"][:1].sum((0, 2, 3), np.float64)


def _first_chunk(grad_out: Array) -> Array:
    return grad_out * (np.arange(len(grad_out)) < 32)[:, None, None, None].astype(grad_out.dtype)


# fmt: off
FAULTS = (
    Fault("offsets_column_first", "height and width", "offsets are read as column, row",
          before=alter("offset", _swap_pairs)),
    Fault("grad_offset_column_first", "height and width", "grad_offset is written as column, row",
          "gradient", after=lambda case, value: _swap_pairs(value), output="grad_offset"),
    Fault("offsets_planar", "layout", "offsets are read as all the rows, then all the columns",
          before=alter("offset", _read_as_planar)),
    Fault("kernel_flipped", "layout", "the kernel is flipped, as in a true convolution",
          before=alter("weight", lambda weight: weight[:, :, ::-1, ::-1])),
    Fault("first_offset_group", "groups", "every channel uses the first offset group", "forward",
          before=_offset_group(lambda channel, conv: 0 * channel)),
    Fault("offsets_by_weight_group", "groups", "a channel's weight group picks its offsets",
          "forward", before=_offset_group(lambda channel, conv: channel // conv.depth)),
    Fault("offset_groups_interleaved", "groups", "channels take the offset groups in turn",
          "forward", before=_offset_group(lambda channel, conv: channel)),
    Fault("dilation_ignored", "geometry", "the dilation is ignored",
          rules={"base": lambda output, tap, stride, pad, gap: output * stride - pad + tap}),
    Fault("padding_ignored", "geometry", "the padding does not move the taps",
          rules={"base": lambda output, tap, stride, pad, gap: output * stride + tap * gap}),
    Fault("padding_strided", "geometry", "the padding is multiplied by the stride",
          rules={"base": lambda at, tap, stride, pad, gap: (at - pad) * stride + tap * gap}),
    Fault("mask_clamped", "mask", "the mask is clamped to between 0 and 1",
          before=alter("mask", lambda mask: mask.clip(0, 1))),
    Fault("out_unmasked", "mask", "the mask is ignored", "forward", {"unmasked": ("out",)}),
    *(
        Fault(f"{name}_unmasked", "mask", f"the mask is missing from {name}", "gradient",
              {"unmasked": (name,)})
        for name in ("grad_x", "grad_offset", "grad_weight")
    ),
    Fault("bias_ignored", "bias", "the bias is ignored", "forward",
          before=_bias(lambda bias, conv: 0 * bias)),
    Fault("bias_of_first_group", "bias", "every group gets the first group's bias", "forward",
          before=_bias(lambda bias, conv: np.resize(bias[: len(bias) // conv.groups], len(bias)))),
    Fault("grad_bias_of_first_image", "bias", "grad_bias sums only the first image", "gradient",
          after=_first_image_only, output="grad_bias"),
    Fault("images_past_a_chunk", "capped loop", "only the first 32 images are computed", "forward",
          after=zero_from(0, lambda size: 32)),
    Fault("gradients_past_a_chunk", "capped loop", "only the first 32 images give a gradient",
          "gradient", before=alter("grad_out", _first_chunk)),
    *narrow_coordinates("offset"),
    *ZERO_PADDED,
    *NCHW_KERNEL,
)

VARIATIONS = (
    Fault("", "", "the offset groups are shared out among the weight groups", "forward",
          before=_offset_group(_within_weight_group)),
    Fault("", "", "the offsets are subtracted", before=alter("offset", np.negative)),
    Fault("", "", "the offsets are ignored", before=alter("offset", np.zeros_like)),
    Fault("", "", "the mask goes through a sigmoid", "forward",
          before=alter("mask", lambda mask: 1 / (1 + np.exp(-mask)))),
    variation("the stride is ignored", base=lambda at, tap, stride, pad, gap: at - pad + tap * gap),
    variation("the stride and the dilation are swapped",
              base=lambda at, tap, stride, pad, gap: at * gap - pad + tap * stride),
    variation("the padding is added",
              base=lambda at, tap, stride, pad, gap: at * stride + pad + tap * gap),
    *OF_WEIGHTS,
    *OF_BORDERS,
)
# fmt: on
