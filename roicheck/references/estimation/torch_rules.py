"""How each of torch's operators rounds, by its name in ATen."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from roicheck.references.estimation.noise import is_power_of_two


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


# These operators move, choose or make values without computing. Views need not be listed.
MOVES = _names(
    """
    _local_scalar_dense _to_copy _unique2 _unsafe_index _unsafe_view _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d abs adaptive_max_pool2d adaptive_max_pool3d
    all amax amin aminmax any argmax argmin block_diag broadcast_in_dim bucketize cat ceil
    channel_shuffle clone constant_pad_nd convert_element_type copy copysign count_nonzero cummax
    cummin diag_embed diagonal_backward diagonal_copy diagonal_scatter embedding empty empty_like
    empty_strided eye fill flip floor fmax fmin full full_like gather im2col index index_copy
    index_fill index_select isfinite isin isinf isnan isneginf isposinf kthvalue lift_fresh_copy
    logical_and logical_not logical_or logical_xor masked_fill masked_scatter masked_select max
    max_pool2d_with_indices max_pool3d_with_indices max_unpool2d max_unpool3d maximum median min
    minimum mode nan_to_num nanmedian neg new_empty new_empty_strided new_full new_ones new_zeros
    nonzero ones ones_like pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d
    reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d resize roll
    rot90 round scalar_tensor scatter searchsorted select_backward select_scatter set sgn sign
    signbit slice_backward slice_scatter sort squeeze stack t take topk transpose tril triu trunc
    unique_consecutive unique_dim unsafe_split unsqueeze upsample_nearest1d upsample_nearest2d
    upsample_nearest3d where zero zeros zeros_like
    """
)

# These operators compare values with constants, and compute nothing.
DECISIONS = _names(
    """
    clamp clamp_max clamp_min eq ge gt hardshrink hardshrink_backward hardtanh hardtanh_backward le
    lt ne softshrink_backward threshold threshold_backward
    """
)

# These operators round once, so an exactly representable result stays exact.
ADDITIONS = _names("add rsub sub")
BASIC = ADDITIONS | _names("leaky_relu leaky_relu_backward mul sqrt")
# These elementwise operators take several steps, but are exact on exactly representable numbers.
STEPS = _names("addcmul floor_divide fmod frac lerp pow remainder")
# A kernel may compute these functions by a formula that cancels where their value is small.
APPROXIMATED = _names("asinh atanh erf expm1 log1p log_sigmoid_forward logaddexp sin sinh tanh")
SEQUENCES = _names("arange linspace logspace")

# These operators are replaced by torch's decompositions, so that the noise reaches each step.
OPENED = _names(
    """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data _safe_softmax
    _softmax _euclidean_dist binary_cross_entropy_with_logits celu elu
    elu_backward gelu gelu_backward glu glu_backward hardsigmoid hardswish logsumexp mish
    mish_backward native_batch_norm native_batch_norm_backward native_group_norm
    native_group_norm_backward native_layer_norm native_layer_norm_backward silu_backward softplus
    binary_cross_entropy huber_loss mse_loss nll_loss2d_backward nll_loss2d_forward
    nll_loss_backward nll_loss_forward smooth_l1_loss soft_margin_loss
    """
)

# These operators have only a few terms in each element, though torch does not tag them pointwise.
ELEMENTWISE = _names(
    """
    _prelu_kernel _prelu_kernel_backward addr binary_cross_entropy_backward hardsigmoid_backward
    hardswish_backward huber_loss_backward linalg_cross log_sigmoid_backward log_sigmoid_forward
    mse_loss_backward rrelu_with_noise rrelu_with_noise_backward smooth_l1_loss_backward
    soft_margin_loss_backward softplus_backward
    """
)


def _inner(position: int) -> Callable[..., float]:
    return lambda *args: args[position].shape[-1]


def _filter_size(x: Any, weight: Any, *_: Any) -> float:
    return math.prod(weight.shape[1:])


def _filter_uses(grad: Any, x: Any, weight: Any, *_: Any) -> float:
    return max(grad.numel() / max(grad.shape[1], 1), weight.numel() / max(weight.shape[1], 1))


def _longest_bag(table: Any, indices: Any, offsets: Any, *_: Any) -> float:
    return max(
        (stop - start for start, stop in pairwise([*offsets.tolist(), len(indices)])), default=1
    )


def _corner_copies(grad: Any, x: Any, padding: Sequence[int]) -> float:
    return math.prod(max(*ends, 0) + 1 for ends in zip(padding[::2], padding[1::2], strict=True))


def _resampled(x: Any, output_size: Sequence[int], *rest: Any) -> float:
    return _resampled_back(x, output_size, x.shape, *rest)


def _resampled_back(
    _: Any, output_size: Sequence[int], input_shape: Sequence[int], corners: bool, *scales: Any
) -> float:
    """The number of terms whose sum rounds as much as a resampling does.

    Unless the scale is exact, a position near pixel n is about n·eps off, and its weights too. That
    is as much as a sum of (n/2)² terms rounds.
    """
    ratios = [new / max(old, 1) for new, old in zip(output_size, input_shape[2:], strict=True)]
    taps = math.prod(4 * max(ratio, 1 / ratio) for ratio in ratios)
    is_exact = not corners and all(map(is_power_of_two, [*ratios, *filter(None, scales)]))
    return taps if is_exact else max(taps, (max(input_shape[2:]) / 2) ** 2)


_RESAMPLINGS = _names(
    """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_trilinear3d
    """
)


def _along(x: Any, dim: int, *_: Any) -> float:
    return x.shape[dim] if x.ndim else 1


# Sums, with the number of terms in each element as a function of the arguments.
SUMS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(("bmm", "dot", "mm", "mv", "vdot"), _inner(0)),
    **dict.fromkeys(("addbmm", "addmm", "addmv", "baddbmm"), _inner(1)),
    **dict.fromkeys(("cumprod", "cumsum"), _along),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _longest_bag),
    **{f"replication_pad{rank}d_backward": _corner_copies for rank in (1, 2, 3)},
    **dict.fromkeys(_RESAMPLINGS, _resampled),
    **{f"{name}_backward": _resampled_back for name in _RESAMPLINGS},
    "convolution": _filter_size,
    "convolution_backward": _filter_uses,
}
# Autocast and tensor cores take the factors of these sums in 16 bits.
PRODUCTS = _names("addbmm addmm baddbmm bmm convolution mm")
# Sums whose terms are counted by how much smaller the result is than the largest operand.
REDUCTIONS = _names(
    """
    _index_put_impl col2im embedding_dense_backward index_add index_put index_reduce
    linalg_vector_norm max_pool2d_with_indices_backward max_pool3d_with_indices_backward nansum
    prod reflection_pad1d_backward reflection_pad2d_backward scatter_add scatter_reduce sum trace
    unfold_backward upsample_nearest1d_backward upsample_nearest2d_backward
    upsample_nearest3d_backward
    """
)
# With some arguments these reductions do not sum. Noise would then make a maximum differ from the
# input that it equals.
ONLY_MOVES: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("_index_put_impl", "index_put"), lambda *args: not any(args[3:4])),
    **dict.fromkeys(("index_reduce", "scatter_reduce"), lambda *args: args[4] in ("amax", "amin")),
    "linalg_vector_norm": lambda x, order=2, *_: math.isinf(order),
}
# These sums round even exactly representable terms: a kernel may scale each one, or keep a running
# mean.
MEANS = _names(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward avg_pool2d avg_pool2d_backward avg_pool3d
    avg_pool3d_backward mean std std_mean var var_mean
    """
)

# The position of the argument that holds coordinates from −1 to 1.
GRIDS = {
    **dict.fromkeys(("grid_sampler_2d", "grid_sampler_3d"), 1),
    **dict.fromkeys(("grid_sampler_2d_backward", "grid_sampler_3d_backward"), 2),
}

# The functions, by their names in Python, that have a choice where values are tied. argmax and
# argmin have none, since torch documents that they give the first index.
SELECTIONS = _names(
    """
    amax amin aminmax argsort cummax cummin fmax fmin kthvalue max maximum median min minimum sort
    topk
    """
) | {
    f"{prefix}max_pool{rank}d{indices}"
    for prefix in ("", "adaptive_")
    for rank in (1, 2, 3)
    for indices in ("", "_with_indices")
}
# These selections give the first index too. Only the gradient is free.
FIRST_INDEX = _names("max min")
# These selections give each position once. Each has the position of its argument `dim`.
ORDERINGS = {"argsort": 1, "sort": 1, "topk": 2}
