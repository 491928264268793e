"""nms for the frameworks whose own operator knows no groups."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from roicheck.core.dtypes import Array
from roicheck.runtime.frameworks.common import Deferred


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
        """One list by falling score, from the indices that were kept within each group."""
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
