"""A plug-in on torch tensors.

    roicheck run --impl examples/torch_kernels.py
    roicheck run --impl examples/torch_kernels.py --device cuda

A C++ extension is wrapped in the same way.
"""

import math

import torch

ARRAYS = "torch"  # the tensors arrive on the device that --device names


def unpool(x, indices, *, output_size):
    planes = x.new_zeros(*x.shape[:2], math.prod(output_size))
    return planes.scatter(2, indices.flatten(2).long(), x.flatten(2)).unflatten(2, output_size)


def prepare_unpool_grad(x, indices, grad_out, *, output_size):
    """Only the function that `prepare_` returns is timed, so the forward pass is not."""
    x = x.detach().requires_grad_()
    out = unpool(x, indices, output_size=output_size)
    return lambda: torch.autograd.grad(out, x, grad_out, retain_graph=True)[0]


def temporal_shift(x, *, seg_num, shift_ratio, data_format):
    channel_axis = data_format.index("C")
    clips = x.movedim(channel_axis, 1).unflatten(0, (-1, seg_num))
    # The bands are worked out in float32, whatever the type of x.
    first, second = (int(torch.tensor(shift_ratio) * (n * clips.shape[2])) for n in (1, 2))
    out = torch.zeros_like(clips)
    out[:, 1:, :first] = clips[:, :-1, :first]
    out[:, :-1, first:second] = clips[:, 1:, first:second]
    out[:, :, second:] = clips[:, :, second:]
    return out.flatten(0, 1).movedim(1, channel_axis)
