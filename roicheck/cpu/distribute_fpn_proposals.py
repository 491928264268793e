"""distribute_fpn_proposals: a level per box, then a counting sort."""

import numpy as np

from roicheck import geometry
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import read_only, run_tasks

_fpn_side = inline(geometry.fpn_side)
_fpn_level = inline(geometry.fpn_level)


def distribute_fpn_proposals(
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
    num_images: int,
    into: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    sorted_rois, restore_index, rois_num_per_level = into
    rois, batch_index = read_only(rois), read_only(batch_index)
    # Counted from min_level, the levels are rows of rois_num_per_level.
    rule = (
        int(max_level - min_level),
        int(refer_level - min_level),
        float(refer_scale),
        bool(pixel_offset),
    )
    levels = np.empty(len(rois), np.uint32)
    run_tasks(_assign_levels, rois, rule, levels, tasks=len(rois), elements=rois.size)
    _sort_by_level(rois, batch_index, levels, sorted_rois, restore_index, rois_num_per_level)


@kernel
def _assign_levels(
    first: int, stop: int, rois: np.ndarray, rule: tuple[int, int, float, bool], levels: np.ndarray
) -> None:
    max_level, refer_level, refer_scale, pixel_offset = rule
    for box in range(first, stop):
        side = _fpn_side(rois[box, 2] - rois[box, 0], rois[box, 3] - rois[box, 1], pixel_offset)
        levels[box] = _fpn_level(side, 0, max_level, refer_level, refer_scale)


@kernel
def _sort_by_level(
    rois: np.ndarray,
    batch_index: np.ndarray,
    levels: np.ndarray,
    sorted_rois: np.ndarray,
    restore_index: np.ndarray,
    counts: np.ndarray,
) -> None:
    counts[:] = 0
    for box in range(len(rois)):
        counts[levels[box], batch_index[box]] += 1

    next_slot = np.zeros(len(counts), np.uint32)
    for level in range(1, len(counts)):
        next_slot[level] = next_slot[level - 1] + counts[level - 1].sum()

    for box in range(len(rois)):
        slot = next_slot[levels[box]]
        next_slot[levels[box]] += 1
        restore_index[box, 0] = slot
        for corner in range(4):
            sorted_rois[slot, corner] = rois[box, corner]
