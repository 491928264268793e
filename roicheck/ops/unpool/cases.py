"""The cases of unpool and unpool3d."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import variants
from roicheck.core.dtypes import Array, Shape
from roicheck.core.factors import PAST_16_BITS, Factors, Span
from roicheck.core.samples import CaseSpec, Chooser, Strategy

Sizes = int | Shape | Array


def pooled(
    shape: Shape, ksize: Sizes = 2, stride: Sizes = 2, padding: Sizes = 0, **rest: Any
) -> Strategy:
    """Indices as max pooling leaves them: one from each window."""
    space = shape[2:]
    ksize, stride, padding = (np.broadcast_to(v, len(space)) for v in (ksize, stride, padding))
    size = (np.array(space) - 1) * stride + ksize - 2 * padding
    attrs = {"ksize": ksize, "strides": stride, "paddings": padding}

    def spec(rng: Generator) -> CaseSpec:
        indices = np.zeros(shape, np.int32)
        for axis, window in enumerate(np.indices(space, np.int32, sparse=True)):
            first, length = window * int(stride[axis]) - int(padding[axis]), int(size[axis])
            place = first + rng.integers(0, ksize[axis], shape, dtype=np.int32)
            indices = indices * length + np.clip(place, 0, length - 1)
        return CaseSpec(attrs, {"indices": indices}, {"x": shape}, **rest)

    return spec


def scattered(shape: Shape, size: Shape, duplicates: bool = False, **rest: Any) -> Strategy:
    """Indices anywhere in the plane. Unless duplicated, they include the first and last offset."""
    planes, count, plane = math.prod(shape[:2]), math.prod(shape[2:]), math.prod(size)

    def spec(rng: Generator) -> CaseSpec:
        if duplicates:
            indices = rng.integers(0, plane, (planes, count))
        else:
            # Draw one index from each of `count` equal stretches, so that none repeats.
            edges = np.arange(count + 1) * plane // count
            indices = rng.integers(edges[:-1], edges[1:], (planes, count))
            indices[:1, 0], indices[-1:, -1] = 0, plane - 1
            indices = rng.permuted(indices, axis=1)
        return CaseSpec(
            {"output_size": size}, {"indices": indices.reshape(shape)}, {"x": shape}, **rest
        )

    return spec


def _repeated(strategy: Strategy, images: int) -> Strategy:
    """Repeat the indices in every image, which keeps the file small."""

    def spec(rng: Generator) -> CaseSpec:
        one = strategy(rng)
        indices = one.inputs["indices"].repeat(images, axis=0)
        return CaseSpec(one.attrs, {"indices": indices}, {"x": indices.shape}, "few", None)

    return spec


def _with_larger_output(strategy: Strategy) -> Strategy:
    """Enlarge the output by 1 on each axis, as when pooling has dropped a last row and column."""

    def spec(rng: Generator) -> CaseSpec:
        one = strategy(rng)
        size = tuple(2 * extent for extent in one.shapes["x"][2:])
        larger = tuple(extent + 1 for extent in size)
        indices = np.ravel_multi_index(np.unravel_index(one.inputs["indices"], size), larger)
        return replace(one, attrs=one.attrs | {"output_size": larger}, inputs={"indices": indices})

    return spec


def _reversed(shape: Shape) -> Strategy:
    """Indices in a regular order, which keeps the file small."""
    indices = np.arange(math.prod(shape))[::-1].reshape(shape)
    attrs = {"output_size": shape[2:]}
    return lambda rng: CaseSpec(attrs, {"indices": indices}, {"x": shape}, "few", None)


def _beyond_float32(size: Shape) -> Strategy:
    indices = np.reshape([2**24 + 1, 5, 2**24 + 3], (1,) * (len(size) + 1) + (3,))
    attrs = {"output_size": size}
    return lambda rng: CaseSpec(attrs, {"indices": indices}, {"x": indices.shape}, grad_values=None)


def standard(rank: int) -> dict[str, Strategy]:
    def space(*sizes: int) -> Shape:
        return sizes[-rank:]

    small, larger = (2, 3, *space(2, 3, 4)), space(3, 7, 5)
    return {
        "simple": pooled((1, 1, *space(2, 2, 2))),
        "awkward": pooled((2, 3, *space(2, 4, 5))),
        "overlapping": pooled((2, 2, *space(2, 3, 5)), ksize=3, padding=1),
        "stride_3": pooled((1, 2, *space(2, 3, 2)), ksize=2, stride=3),
        "axes_differ": pooled(
            (2, 8, *space(3, 2, 8)), space(4, 3, 2), space(3, 1, 2), space(0, 1, 0)
        ),
        "channels_64": pooled((2, 64, *space(1, 1, 4)), grad_values=None),
        "scattered": scattered(small, larger),
        "odd_output": scattered(small, space(5, 7, 9)),
        "twice_the_size": scattered((1, 2, *space(2, 3, 4)), space(4, 6, 8)),
        "window_and_larger_output": _with_larger_output(pooled(small)),
        "permutation": scattered(small, small[2:]),
        "duplicates": scattered(small, space(2, 4, 5), duplicates=True),
        "unit_sizes": scattered((1, 1, *space(1, 1, 1)), space(1, 1, 1)),
        "no_images": scattered((0, 2, *space(2, 2, 3)), larger),
        "channels_5": pooled((3, 5, *space(1, 2, 3))),
        "channels_17": pooled((2, 17, *space(1, 2, 1))),
        "channels_33": pooled((1, 33, *space(1, 1, 3))),
        "channels_1031": pooled((1, 1031, *space(1, 1, 1))),
        "many_elements": pooled((1, 2, *space(1, 4, 1031)), values="few", grad_values=None),
        "many_planes": _repeated(scattered((1, 3, *space(1, 9, 11)), space(1, 9, 11)), 223),
        "many_large_planes": _repeated(pooled((1, 3, *space(1, 16, 17))), 86),
        "index_past_16_bits": scattered(
            (1, 2, *space(2, 3, 4)), space(2, 257, 263), grad_values=None
        ),
        "inputs_past_16_bits": _reversed((1, 1, *space(1, 257, 257))),
        "index_past_24_bits": _beyond_float32(space(1, 4097, 4096)),
        "negative": scattered(small, larger, values="negative", grad_values="negative"),
        "relu": scattered(small, larger, duplicates=True, values="relu", grad_values="relu"),
        "special_values": scattered(small, larger, values="special", grad_values="special"),
        "float64": scattered(small, larger, dtype="float64"),
    }


def large(rank: int) -> dict[str, Strategy]:
    if rank == 2:
        return {"segnet": pooled((8, 64, 180, 240))}
    return {"volume": pooled((2, 32, 16, 56, 56))}


def huge(rank: int) -> dict[str, Strategy]:
    return {"sparse": pooled((2, 31, *(2, 9, 11)[-rank:]))}


def factors(space: tuple[str, ...]) -> Factors:
    def build(values: str, **sizes: int) -> Strategy:
        shape = tuple(sizes[axis] for axis in ("image", "channel", *space))
        size = (*shape[2:-1], shape[-1] + 1)
        return scattered(shape, size, values=values, grad_values=values)

    return Factors(
        build=build,
        axes={
            **{axis: Span(3, PAST_16_BITS) for axis in (*space, "channel")},
            "image": Span(2),
        },
        tensors=(" ".join(("image", "channel", *space)),),
        lone="image channel",
        tiles=("channel column",),
    )


def drawn(choose: Chooser, rank: int) -> Strategy:
    space = tuple(choose.integer(1, 5) for _ in range(rank))
    shape = (choose.one_of([1, 2, 3, 0]), choose.one_of([1, 2, 5, 17]), *space)
    if choose.one_of([True, False]):
        strategy = pooled(shape, ksize=choose.integer(1, 3), stride=choose.integer(1, 3))
    else:
        size = tuple(choose.integer(1, 9) for _ in range(rank))
        strategy = scattered(shape, size, duplicates=True)
    values = choose.one_of(["signed", "negative", "relu", "special"])
    dtype = choose.one_of(["float32", "float64"])
    return lambda rng: replace(strategy(rng), values=values, grad_values=values, dtype=dtype)


ROLES = variants.USUAL | {"channels_64": variants.ROUND}
