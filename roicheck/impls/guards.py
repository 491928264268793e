"""Buffers between guard bands of poison, which show reads and writes out of bounds."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from roicheck.core.dtypes import Array, bits
from roicheck.core.model import Spec
from roicheck.impls.base import Poison, poison_value
from roicheck.impls.memory import Memory

_ALIGNMENT = 256  # bytes, as cudaMalloc gives
_M_PERTURB = -6


class Guarded:
    """An array that starts as `contents`, or as poison."""

    def __init__(
        self, name: str, memory: Memory, spec: Spec, poison: Poison, contents: Array | None = None
    ) -> None:
        self.name, self.memory, self.spec, self.contents = name, memory, spec, contents
        size = math.prod(spec.shape)
        # As long as the array, within reason: a wrong stride misses by about that much.
        self.band = (min(size, 2**16) // _ALIGNMENT + 1) * _ALIGNMENT
        self.poison = poison_value(poison, spec.dtype)
        flat = _aligned(size + 2 * self.band, spec.dtype)
        flat[: self.band] = flat[-self.band :] = self.poison
        flat[self.band : -self.band] = self.poison if contents is None else contents.ravel()
        self.flat = memory.upload(flat)
        self.array = memory.part(self.flat, self.band, self.band + size, spec.shape)

    def inspect(self) -> tuple[Array, list[str]]:
        """The array as it is now, and every write that should not have happened."""
        flat = self.memory.download(self.flat).view(self.spec.dtype)
        inner = flat[self.band : -self.band]
        damage, intact = [], self.poison.tobytes() * self.band
        bands = {"before the start": flat[self.band - 1 :: -1], "past the end": flat[-self.band :]}
        for side, band in bands.items():
            if band.tobytes() != intact:
                hits = np.flatnonzero(bits(band) != bits(self.poison)) + 1
                reach = f"{hits[0]}" + (f" to {hits[-1]}" if len(hits) > 1 else "")
                damage.append(f"it wrote {side} of {self.name}, by {reach} element(s)")
        inner = inner.reshape(self.spec.shape)
        if self.contents is not None and (changed := bits(inner) != bits(self.contents)).any():
            first = [int(i) for i in np.unravel_index(changed.argmax(), changed.shape)]
            damage.append(
                f"it changed {changed.sum()} element(s) of its input {self.name}, from {first}"
            )
        return inner, damage


def _aligned(count: int, dtype: np.dtype) -> Array:
    raw = np.empty(count * dtype.itemsize + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][: count * dtype.itemsize].view(dtype)


@contextmanager
def dirty_heap() -> Iterator[None]:
    """Have glibc hand out poisoned memory, for kernels that allocate their own output."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda option, value: 0)
    mallopt(_M_PERTURB, 0x81)  # fills with the complement, 0x7E: a huge number in any type
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
