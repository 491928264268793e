"""roi_align_rotated: each bin of a rotated box is the mean of bilinear samples."""

from collections.abc import Iterator, Mapping

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Cost
from roicheck.core.samples import Chooser, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Tensor
from roicheck.core.validation import require_all, require_finite
from roicheck.errors import InputError
from roicheck.ops.boxes import BOXES, PADDINGS, normalise, require_boxes
from roicheck.ops.feature_maps import FEATURE_MAP, require_tensor
from roicheck.ops.pooling.operator import BINS_AND_SCALE, SAMPLING_RATIO
from roicheck.ops.roi_align_rotated import cases, faults, reference
from roicheck.ops.roi_align_rotated.reference import Boxes, Rules
from roicheck.ops.sampling import operator as shared
from roicheck.ops.sampling.facts import of_points
from roicheck.references import non_finite

_BINS = ("pooled_height", "pooled_width")
_WORDS = dict(zip(_BINS, ("bin row", "bin column"), strict=True))


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        x, rois, scale = inputs["x"], inputs["rois"], attrs["spatial_scale"]
        require_tensor(x, "NCHW")
        attrs = super().complete(attrs, inputs)
        require_finite("rois", rois)
        require_boxes(rois[:, :4], inputs["batch_index"], len(x))
        is_side = np.isin(np.arange(5), (2, 3))
        require_all((rois >= 0) | ~is_side, "rois", rois, "a width or height must not be negative")
        if scale < float(np.finfo(rois.dtype).tiny):
            raise InputError(f"spatial_scale must be above 0, not {scale}")
        shared.require_in_range("rois", rois, scale, rois.dtype)
        return attrs

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Accept the boxes' images in any of the forms that upright boxes have."""
        rois = inputs.get("rois", np.empty(0))
        if rois.ndim == 2 and rois.shape[1] in (5, 6):
            inputs["rois"] = rois[:, :-1]
            normalise(inputs, len(inputs["x"]) if np.ndim(inputs.get("x", 0)) else None)
            inputs["rois"] = rois[:, -5:]

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return tuple(_WORDS.get(axis, axis) for axis in super().axes(case, array))


class _Reference(shared.SamplingReference):
    def cost(self, case: Case) -> Cost:
        boxes = Boxes(case, Rules())
        with np.errstate(over="ignore"):
            points = float((boxes.counts() * boxes.bins).prod(1).sum())
        return self.with_points(case, points, case.inputs["x"].shape[1])

    @non_finite.allowed
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.forward(case, rules, full)

    @non_finite.allowed
    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        return reference.gradient(case, rules, full)

    def planes(self, case: Case, input: str, array: Array) -> Array:
        return array

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        sums = np.zeros(case.inputs["x"].shape[:2])
        np.add.at(sums, case.inputs["batch_index"], like_out.sum((2, 3)))
        return sums


class _Samples(shared.SamplingSamples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return PADDINGS

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        if len(shape) != 4:
            raise InputError(f"--shape must be N,C,H,W, not {shape}")
        bins = attrs["pooled_height"], attrs["pooled_width"]
        others = (attrs[name] for name in cases.ATTRIBUTES)
        return cases.Setup(shape, bins, cases.scattered(count), *others)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def sizes(self, case: Case) -> dict[str, int]:
        return super().sizes(case) | {name: case.attrs[name] for name in _BINS}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """Cut a dimension, and adjust the bin counts, images or box centres to match."""
        smaller = super().keep(case, dimension, part)
        if dimension in _BINS:
            return smaller.with_attrs(**{dimension: len(part)})
        if dimension == "image":
            images = (case.inputs["batch_index"] - part.start).clip(0, len(part) - 1)
            return smaller.with_inputs(batch_index=images)
        if dimension in ("row", "column"):
            moved = np.arange(5) == (dimension == "row")
            rois = case.inputs["rois"] - moved * part.start / case.attrs["spatial_scale"]
            return smaller.with_inputs(rois=rois)
        return smaller

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Fold the scale into the boxes, set the angles to 0, or round the boxes."""
        rois, scale = case.inputs["rois"], case.attrs["spatial_scale"]
        on_the_map = case.with_inputs(rois=rois * [scale, scale, scale, scale, 1])
        yield on_the_map.with_attrs(spatial_scale=1.0)
        yield case.with_inputs(rois=rois * [1, 1, 1, 1, 0])
        yield from super().simplifications(case)


class _Hints(shared.SamplingHints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        rois, images = case.inputs["rois"], case.inputs["batch_index"]

        def box(k: int) -> str:
            return f"box {k} ({', '.join(f'{v:g}' for v in rois[k])})"

        if output == "out":
            return f"{box(index[0])} is on image {images[index[0]]}"
        boxes = Boxes(case, Rules())
        height, width = case.inputs["x"].shape[2:]
        points = boxes.points(boxes.counts() * (images == index[0])[:, None])
        rows = points.rows.value.clip(0, height - 1)
        columns = points.columns.value.clip(0, width - 1)
        owners = points.owner[shared.readers(rows, columns, index[2:])] // boxes.bins.prod()
        return shared.reached_by(np.unique(owners)[:, None], box)

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        rois, scale = case.inputs["rois"].astype(np.float64), case.attrs["spatial_scale"]
        sides, angles = rois[:, 2:4] * scale, rois[:, 4]
        boxes = Boxes(case, Rules())
        samples, bins = boxes.points(boxes.counts()), boxes.bins[::-1]
        points = np.column_stack([samples.rows.value, samples.columns.value])

        def by_bin(at: Array) -> Array:
            counts = np.bincount(samples.owner, at, minlength=len(rois) * bins.prod())
            return counts.reshape(len(rois), 1, *bins) > 0

        return of_points(points, case.inputs["x"].shape[2:], by_bin) | {
            "a box is turned": angles != 0,
            "a box is turned by more than a right angle": np.abs(angles) > np.pi / 2,
            "a box has a negative angle": angles < 0,
            "a box is not square": sides[:, 0] != sides[:, 1],
            "a box has a side shorter than a pixel": (sides < 1).any(1),
            "a box has a side of 0": (sides == 0).any(1),
            "a box is on an image other than the first": case.inputs["batch_index"] > 0,
        }


ROI_ALIGN_ROTATED = Operator(
    "roi_align_rotated",
    _Signature(
        inputs={
            "x": FEATURE_MAP,
            "rois": Tensor(
                "box 5", "coordinate", grad=False, meaning="rows are cx, cy, w, h, radians"
            ),
            "batch_index": BOXES["batch_index"],
        },
        returns={"out": Tensor(("box", "channel", *_BINS), layout=True)},
        attributes=(
            *BINS_AND_SCALE,
            SAMPLING_RATIO,
            Attribute("aligned", bool, True, suspects=(False, True)),
            Attribute("clockwise", bool, False, suspects=(False, True)),
        ),
    ),
    _Reference(conventions={"mmcv": Convention(Rules())}),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, cases.ROLES, cases.FACTORS),
    _Hints(
        faults=faults.FAULTS,
        separable={"out": ("box", "channel"), "grad_x": ("channel",)},
        variations=faults.VARIATIONS,
    ),
)
