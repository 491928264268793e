"""Buffers between guard bands of poison, which show reads and writes out of bounds."""

import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array, Shape, bits
from roicheck.core.implementation import Poison, overwritten, poison_value
from roicheck.core.padding import tail
from roicheck.core.tensors import Spec
from roicheck.core.views import View
from roicheck.errors import Message, Skip
from roicheck.runtime.memory import Memory

_ALIGNMENT = 256  # bytes, as cudaMalloc gives
_BYTE = np.dtype(np.uint8)
_MAP_NORESERVE = 0x4000  # Python names it only from 3.13


class Guarded:
    """An array between two guard bands of poison.

    An input has `contents`. An output starts as poison unless it is `zeroed`. With a `view`, poison
    also fills the gaps between the elements. An arena assigns the `offset`, and the `image` that
    the methods take is the bytes of that whole arena, on the host.
    """

    offset: int  # of the first band
    array: Any  # as the kernel gets it
    is_writable = False  # whether the kernel may change it, though it is an input

    def __init__(
        self,
        name: str,
        spec: Spec,
        poison: Poison,
        contents: Array | None = None,
        zeroed: bool = False,
        view: View | None = None,
    ) -> None:
        self.name, self.spec, self.contents, self.zeroed = name, spec, contents, zeroed
        self.view, self.poison = view, poison_value(poison, spec.dtype)
        size = math.prod(spec.shape)
        # A band is as long as the array, up to a limit: a wrong stride misses by about that much.
        self.band = (min(size, 2**16) // _ALIGNMENT + 1) * _ALIGNMENT
        self._length = (max(size, view.span(spec.shape)) if view else size) + 2 * self.band
        self.nbytes = -(-self._length * spec.dtype.itemsize // _ALIGNMENT) * _ALIGNMENT

    @property
    def is_poisoned(self) -> bool:
        """True if the array starts as poison, which a kernel must not read."""
        return self.contents is None and not self.zeroed and bool(self.poison != 0)

    def write(self, image: Array) -> None:
        flat = self._with_bands(image)
        is_filled = self.contents is not None or self.zeroed
        if self.view or not is_filled:
            flat[:] = self.poison
        flat[: self.band] = flat[-self.band :] = self.poison
        if is_filled:
            self.read(image)[...] = 0 if self.contents is None else self.contents

    def read(self, image: Array) -> Array:
        return Memory().view(image, self.start, self.spec, self.view)

    @property
    def start(self) -> int:
        """The offset in bytes of the end of the first band."""
        return self.offset + self.band * self.spec.dtype.itemsize

    def corruption(self, image: Array) -> Iterator[str]:
        """Yield a description of each write to a band, a gap or a read-only input."""
        flat, intact = self._with_bands(image), self.poison.tobytes() * self.band
        bands = {"before the start": flat[: self.band], "past the end": flat[-self.band :]}
        for (side, band), outwards in zip(bands.items(), (-1, 1), strict=True):
            if band.tobytes() != intact:
                hits = np.flatnonzero(bits(band[::outwards]) != bits(self.poison)) + 1
                reach = f"{hits[0]}" + (f" to {hits[-1]}" if len(hits) > 1 else "")
                symptom = f"it wrote {side} of {self.name}"
                yield Message(f"{symptom}, by {reach} element(s)", symptom)
        if self.view and self._gaps_are_written(image):
            yield f"it wrote beside the elements of {self.name}"
        if self.contents is not None and not self.is_writable:
            yield from overwritten(self.name, self.contents, self.read(image))

    def _gaps_are_written(self, image: Array) -> bool:
        gaps = self._with_bands(image)[self.band : -self.band].copy()
        Memory().view(gaps, 0, self.spec, self.view)[...] = self.poison
        return bool((bits(gaps) != bits(self.poison)).any())

    def _with_bands(self, image: Array) -> Array:
        return np.ndarray(self._length, self.spec.dtype, image, self.offset)


class Padded(Guarded):
    """A buffer padded with leading zeros, which take no memory until the kernel uses them.

    Only the tail, which holds the case's own array, is written and read here.
    """

    def __init__(self, own: Guarded, shape: Shape, poison: Poison) -> None:
        super().__init__(own.name, own.spec._replace(shape=shape), poison, own.contents, own.zeroed)
        self._own = own.spec.shape

    def write(self, image: Array) -> None:
        flat = self._with_bands(image)
        flat[: self.band] = flat[-self.band :] = self.poison
        if not self.zeroed:
            self.read(image)[...] = self.poison if self.contents is None else self.contents

    def read(self, image: Array) -> Array:
        return tail(super().read(image), self._own)


class Arena:
    """Guarded buffers in one allocation, so that a GPU needs one upload and one download."""

    def __init__(self, memory: Memory, buffers: Sequence[Guarded]) -> None:
        self._memory, size = memory, 0
        for buffer in buffers:
            buffer.offset, size = size, size + buffer.nbytes
        is_padded = any(isinstance(buffer, Padded) for buffer in buffers)
        room = size + _ALIGNMENT
        unaligned = _lazy_zeros(room) if is_padded else np.empty(room, _BYTE)
        self._image = unaligned[-unaligned.ctypes.data % _ALIGNMENT :][:size]
        for buffer in buffers:
            buffer.write(self._image)
        self._raw = memory.upload(self._image)
        for buffer in buffers:
            buffer.array = memory.view(self._raw, buffer.start, buffer.spec, buffer.view)
            memory.label(buffer.array, buffer.name, buffer.is_poisoned)
        # An upload may return early, and a kernel on another stream would not wait for it.
        memory.wait()

    def rewrite(self, buffers: Sequence[Guarded]) -> None:
        """Restore the contents, or the poison, of some buffers."""
        for buffer in buffers:
            buffer.write(self._image)
            if not self._memory.on_host:
                target = self._memory.view(self._raw, buffer.offset, Spec((buffer.nbytes,), _BYTE))
                self._memory.overwrite(target, self._image[buffer.offset :][: buffer.nbytes])
        self._memory.wait()

    def download(self) -> Array:
        """The arena's current bytes. An arena on the host returns them without a copy."""
        return self._memory.download(self._raw)


def _lazy_zeros(size: int) -> Array:
    with suppress(MemoryError):
        return np.zeros(size, _BYTE)
    # Linux refuses more than all of its memory unless told that little of it will be written.
    try:
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except OSError:
        raise Skip(f"it needs {size / 1e9:.1f} GB of virtual memory") from None
    with suppress(OSError):  # only for speed
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, _BYTE)
