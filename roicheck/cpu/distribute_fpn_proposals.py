"""distribute_fpn_proposals: a counting sort by level, over chunks of boxes."""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import read_only, run_tasks
from roicheck.kernel_math import geometry

_fpn_side = inline(geometry.fpn_side)
_fpn_level = inline(geometry.fpn_level)

CHUNK = 1 << 16


class LevelRule(NamedTuple):
    min_level: int
    max_level: int
    refer_level: int
    refer_scale: float
    pixel_offset: bool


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
    rule = LevelRule(
        int(min_level), int(max_level), int(refer_level), float(refer_scale), bool(pixel_offset)
    )
    chunks = -(-len(rois) // CHUNK)
    levels = np.empty(len(rois), np.uint32)
    counts = np.empty((chunks, *rois_num_per_level.shape), np.int32)
    size = {"tasks": chunks, "elements": rois.size + sorted_rois.size}
    run_tasks(_count, rois.reshape(-1), batch_index, rule, levels, counts, **size)
    first_slots = _scan(counts, rois_num_per_level)
    run_tasks(_scatter, rois, levels, first_slots, sorted_rois, restore_index, **size)


@kernel
def _count(
    first: int,
    stop: int,
    corners: np.ndarray,
    batch_index: np.ndarray,
    rule: LevelRule,
    levels: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Give each box its level, counted from `min_level`, and tally counts[chunk, level, image]."""
    for chunk in range(first, stop):
        for box in _span(chunk, len(levels)):
            width, height = _length(corners, box, 0), _length(corners, box, 1)
            side = _fpn_side(width, height, rule.pixel_offset)
            level = _fpn_level(
                side, rule.min_level, rule.max_level, rule.refer_level, rule.refer_scale
            )
            levels[box] = level - rule.min_level
        # Count in a private array, because neighbouring chunks' counts share a cache line.
        tally = np.zeros_like(counts[chunk])
        for box in _span(chunk, len(levels)):
            if not 0 <= batch_index[box] < tally.shape[1]:
                raise IndexError("batch_index names an image that does not exist")
            tally[levels[box], batch_index[box]] += 1
        for index in np.ndindex(tally.shape):
            counts[chunk][index] = tally[index]


@kernel
def _scan(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Sum the counts over chunks, and return where each chunk's boxes of each level begin."""
    chunks, levels, images = counts.shape
    first_slots = np.empty((chunks, levels), np.uint32)
    totals[:] = 0
    slot = 0
    for level in range(levels):
        for chunk in range(chunks):
            first_slots[chunk, level] = slot
            for image in range(images):
                totals[level, image] += counts[chunk, level, image]
                slot += counts[chunk, level, image]
    return first_slots


@kernel
def _scatter(
    first: int,
    stop: int,
    rois: np.ndarray,
    levels: np.ndarray,
    first_slots: np.ndarray,
    sorted_rois: np.ndarray,
    restore_index: np.ndarray,
) -> None:
    for chunk in range(first, stop):
        next_slots = first_slots[chunk].copy()
        for box in _span(chunk, len(levels)):
            slot = next_slots[levels[box]]
            next_slots[levels[box]] = slot + 1
            restore_index[box, 0] = slot
            for corner in range(4):
                sorted_rois[slot, corner] = rois[box, corner]


@inline
def _length(corners: np.ndarray, box: int, axis: int) -> float:
    # A flat array has a stride that the compiler knows, which lets the loop over boxes vectorise.
    low = 4 * box + axis
    return corners[np.uintp(low + 2)] - corners[np.uintp(low)]


@inline
def _span(chunk: int, boxes: int) -> range:
    # An unsigned range spares every array access a test for a negative index.
    return range(np.uintp(chunk * CHUNK), np.uintp(min((chunk + 1) * CHUNK, boxes)))
