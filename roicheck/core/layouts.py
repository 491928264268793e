"""Tensor layouts. Cases hold NCHW tensors, which are converted on the way to and from a kernel."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.errors import InputError, unknown


@dataclass(frozen=True)
class Layout:
    name: str
    order: Literal["NCHW", "NHWC", "NCxHWx", "CxNHWx"]
    block: int = 0  # channels per block, in a packed layout

    def pack(self, tensor: Array) -> Array:
        """Convert an NCHW tensor to this layout, with zeros for padding."""
        if self.order == "NCHW":
            return tensor
        if self.order == "NHWC":
            return np.ascontiguousarray(np.moveaxis(tensor, 1, -1))
        images, channels, *space = tensor.shape
        blocks = -(-channels // self.block)
        padded = np.zeros((images, blocks * self.block, *space), tensor.dtype)
        padded[:, :channels] = tensor
        packed = np.moveaxis(padded.reshape(images, blocks, self.block, *space), 2, -1)
        return np.ascontiguousarray(packed.swapaxes(0, 1) if self.order == "CxNHWx" else packed)

    def unpack(self, tensor: Array, channels: int) -> Array:
        """Convert a tensor in this layout to NCHW, and drop its padding."""
        if self.order == "NCHW":
            return tensor
        if self.order == "NHWC":
            return np.ascontiguousarray(np.moveaxis(tensor, -1, 1))
        packed = tensor.swapaxes(0, 1) if self.order == "CxNHWx" else tensor
        images, blocks, *space, block = packed.shape
        if block != self.block or blocks != -(-channels // block):
            raise InputError(f"shape {tensor.shape} is not {self.name} with {channels} channels")
        padded = np.moveaxis(packed, -1, 2).reshape(images, blocks * block, *space)
        return np.ascontiguousarray(padded[:, :channels])

    def shape(self, nchw: Shape) -> Shape:
        if self.order == "NCHW":
            return nchw
        images, channels, *space = nchw
        if not self.block:
            return images, *space, channels
        blocks = -(-channels // self.block)
        outer = (images, blocks) if self.order == "NCxHWx" else (blocks, images)
        return (*outer, *space, self.block)


NCHW = Layout("NCHW", "NCHW")
NHWC = Layout("NHWC", "NHWC")
_PACKED = [
    layout
    for b in (4, 8, 16)
    for layout in (Layout(f"NC{b}HW{b}", "NCxHWx", b), Layout(f"C{b}NHW{b}", "CxNHWx", b))
]
LAYOUTS = {layout.name: layout for layout in (NCHW, NHWC, *_PACKED)} | {
    "NCDHW": NCHW,
    "NDHWC": NHWC,
}


def named(name: str) -> Layout:
    if name.upper() not in LAYOUTS:
        raise unknown("layout", name.upper(), LAYOUTS)
    return LAYOUTS[name.upper()]
