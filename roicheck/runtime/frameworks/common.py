"""What the adapters share."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from roicheck.core.dtypes import Array, Shape

Run = Callable[[], Any]  # the only part that is timed


def _thread_limit() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# The limit is read before any framework loads, since Paddle overwrites the variable.
THREADS = _thread_limit()


@dataclass(frozen=True)
class Deferred:
    """An output that becomes a NumPy array only after the clock has stopped."""

    fetch: Callable[[], Array]

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> Array:
        return np.array(self.fetch(), dtype, copy=copy)


def require(covered: bool, otherwise: str) -> None:
    """Skip a case that the framework does not cover."""
    if not covered:
        raise NotImplementedError(otherwise)


def require_type(framework: str, array: Array, *names: str) -> None:
    require(array.dtype.name in names, f"the {framework} adapter takes no {array.dtype.name}")


def with_images(rois: Array, batch_index: Array) -> Array:
    """Boxes as (K, 5), with the image first."""
    return np.column_stack([batch_index.astype(rois.dtype), rois])


def unpool_window(x_shape: Shape, output_size: Shape) -> list[int]:
    """The pooling window that, with stride 1, would have turned `output_size` into x's."""
    return [full - pooled + 1 for full, pooled in zip(output_size, x_shape[2:], strict=True)]


def convolution_groups(x: Any, weight: Any, mask: Any) -> tuple[int, int]:
    """The numbers of filter groups and offset groups, from deform_conv2d's input shapes."""
    return x.shape[1] // weight.shape[1], mask.shape[1] // math.prod(weight.shape[2:])


@dataclass(frozen=True)
class Groups:
    """The boxes of each group, which a framework suppresses separately."""

    boxes: Array
    scores: Array
    members: list[Array]

    @staticmethod
    def of(boxes: Array, scores: Array, groups: Array) -> "Groups":
        members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        return Groups(boxes, scores, members)

    def merged(self, kept: list[Array]) -> Array:
        """Merge the indices that were kept within each group into one list, by falling score."""
        listed = [members[own] for members, own in zip(self.members, kept, strict=True)]
        if len(listed) == 1:
            return listed[0]
        indices = np.concatenate([np.empty(0, int), *listed])
        return indices[np.lexsort((indices, -self.scores[indices]))]

    def as_batch(self) -> tuple[Array, Array]:
        """Boxes and scores as ONNX takes them, an image for each group. The padding comes last."""
        shape = max(len(self.members), 1), max(map(len, self.members), default=0)
        boxes = np.zeros((*shape, 4), self.boxes.dtype)
        scores = np.full(shape, -np.inf, self.scores.dtype)
        for image, members in enumerate(self.members):
            boxes[image, : len(members)] = self.boxes[members]
            scores[image, : len(members)] = self.scores[members]
        return boxes, scores[:, None]

    def deferred(self, selected: ArrayLike) -> Deferred:
        """The merged list, from ONNX's rows of image, class and index."""

        def fetch() -> Array:
            image, _, index = np.asarray(selected).T
            members = enumerate(self.members)
            return self.merged([index[(image == at) & (index < len(own))] for at, own in members])

        return Deferred(fetch)
