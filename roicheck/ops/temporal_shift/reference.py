"""The reference of temporal_shift."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case


def _bands(channels: int, ratio: float) -> tuple[int, int]:
    # float32 for every tensor type: float64 gives other bands at C = 100, ratio 0.29.
    return int(np.float32(ratio) * channels), int(np.float32(ratio) * (2 * channels))


def doubled_bands(channels: int, ratio: float) -> tuple[int, int]:
    first, _ = _bands(channels, ratio)
    return first, 2 * first


@dataclass(frozen=True)
class Rules:
    bands: Callable[[int, float], tuple[int, int]] = _bands  # where each shifted band ends
    delays: tuple[int, int] = (1, -1)
    # Gives the value of a frame beyond the clip, from the wrapped-round and the unshifted frame.
    beyond: Callable[[Array, Array], Array | int] = lambda rolled, unmoved: 0


def by_clip(case: Case, tensor: Array) -> Array:
    """View a tensor as (clip, channel, frame, row, column)."""
    frames = case.attrs["seg_num"]
    clips = tensor.reshape(len(tensor) // frames, frames, *tensor.shape[1:])
    return np.moveaxis(clips, 2 if case.attrs["data_format"] == "NCHW" else 4, 1)


def shift(case: Case, tensor: Array, rules: Rules, direction: int) -> Array:
    result = tensor.copy()
    source, shifted = by_clip(case, tensor), by_clip(case, result)
    first, second = rules.bands(source.shape[1], case.attrs["shift_ratio"])
    for band, delay in zip((slice(first), slice(first, second)), rules.delays, strict=True):
        rolled = np.roll(source[:, band], delay * direction, axis=2)
        end = 0 if delay * direction > 0 else -1
        rolled[:, :, end] = rules.beyond(rolled[:, :, end], source[:, band, end])
        shifted[:, band] = rolled
    return result
