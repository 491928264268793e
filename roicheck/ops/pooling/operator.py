"""The parts that psroi_pool, roi_align, roi_pool and ps_roi_align share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Fault, Hints
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Cost, Dependence
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec, Tensor
from roicheck.errors import InputError
from roicheck.ops.boxes import BOXES, PADDINGS, normalise, require_boxes
from roicheck.ops.feature_maps import FEATURE_MAP, require_tensor
from roicheck.ops.pooling import cases, cuts, factors, facts, reference, variations
from roicheck.ops.pooling.rules import Rules
from roicheck.references import non_finite
from roicheck.references.formula import Formula

BINS_AND_SCALE = (
    Attribute("pooled_height", int, least=1),
    Attribute("pooled_width", int, least=1),
    Attribute("spatial_scale", float, 1.0, suspects=(1.0, 1 / 4, 1 / 8, 1 / 16, 1 / 32)),
)
SAMPLING_RATIO = Attribute("sampling_ratio", int, 0, suspects=(0, 1, 2))
OUTPUT_CHANNELS = Attribute("output_channels", int, derived=True, least=1)


class PoolingSignature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        x, rois = inputs["x"], inputs["rois"]
        require_tensor(x, "NCHW")
        require_boxes(rois, inputs["batch_index"], len(x))
        scale, limits = attrs["spatial_scale"], np.finfo(rois.dtype)
        if scale < float(limits.tiny):
            raise InputError(f"spatial_scale must be above 0, not {scale}")
        if max(float(np.abs(rois).max(initial=0)), 1) * scale > float(limits.max) / 4:
            raise InputError(f"the boxes overflow {rois.dtype} at spatial_scale {scale}")
        if "output_channels" not in attrs:
            return attrs
        bins = attrs["pooled_height"] * attrs["pooled_width"]
        channels = attrs["output_channels"] or x.shape[1] // bins
        if channels * bins != x.shape[1]:
            stated = attrs["output_channels"] or "output_channels"
            raise InputError(f"x has {x.shape[1]} channels; it must have {stated} × {bins} bins")
        return attrs | {"output_channels": channels}

    def outputs(self, case: Case) -> dict[str, Spec]:
        channels = case.attrs.get("output_channels") or case.inputs["x"].shape[1]
        return {"out": Spec((len(case.inputs["rois"]), channels, *cuts.bins(case)), case.dtype)}

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        normalise(inputs, len(inputs["x"]) if np.ndim(inputs.get("x", 0)) else None)


class PoolingReference(Formula):
    mode = "avg"  # the default, for a case that has no `mode` attribute

    def cost(self, case: Case) -> Cost:
        rois = case.inputs["rois"].astype(np.float64)
        _, channels, *size = case.inputs["x"].shape
        bins, ratio = np.array(cuts.bins(case), float), case.attrs.get("sampling_ratio")
        with np.errstate(over="ignore"):
            lengths = np.abs(rois[:, :1:-1] - rois[:, 1::-1]) * case.attrs["spatial_scale"] + 1
            spans = np.minimum(lengths, size) + 2
            if ratio is None:
                samples = bins * np.minimum(lengths / bins + 2, spans)
            elif ratio > 0:
                samples = np.broadcast_to(bins * ratio, spans.shape)
            else:
                samples = lengths + bins
            weights = (samples * spans).sum()
            reads = case.signature.outputs(case)["out"].shape[1] * samples.prod(1)
            # A box costs about as much in Python as 50,000 operations in NumPy.
            work = reads.sum() + channels * spans.prod(1).sum() + weights + 5e4 * len(rois)
            scratch = 32 * weights + (32 * reads.max(initial=0) if self.takes_max(case) else 0)
        return Cost(super().cost(case).work + float(work), float(scratch))

    @non_finite.allowed
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        shape = case.signature.outputs(case)["out"].shape
        takes_max = self.takes_max(case)
        return {"out": reference.forward(case, rules, shape, cuts.grid(case), takes_max, full)}

    @non_finite.allowed
    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        takes_max = self.takes_max(case)
        return {"grad_x": reference.gradient(case, rules, cuts.grid(case), takes_max, full)}

    def takes_max(self, case: Case) -> bool:
        return case.attrs.get("mode", self.mode) == "max"

    def dependence(self, case: Case, input: str) -> Dependence:
        return "maximum" if self.takes_max(case) else "linear"

    def planes(self, case: Case, input: str, array: Array) -> Array:
        return array

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        images, channels = case.inputs["x"].shape[:2]
        per_box = like_out if "output_channels" in case.attrs else like_out.sum((2, 3))
        sums = np.zeros((images, channels))
        np.add.at(sums, case.inputs["batch_index"], per_box.reshape(len(per_box), channels))
        return sums


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoolingSamples(Samples):
    attributes: set[str]  # the names of the operator's attributes

    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return PADDINGS

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        return cases.invented(shape, count, attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose, self.attributes)

    def sizes(self, case: Case) -> dict[str, int]:
        return cuts.sizes(case)

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        return cuts.keep(case, dimension, part)

    def simplifications(self, case: Case) -> Iterator[Case]:
        return cuts.simplifications(case)


class PoolingHints(Hints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        def box(k: int) -> str:
            return f"box {k} ({', '.join(f'{v:g}' for v in case.inputs['rois'][k])})"

        if output == "out":
            return f"{box(index[0])} is on image {case.inputs['batch_index'][index[0]]}"
        formula = case.op.reference
        rules = formula.conventions[formula.default_convention].rules
        bins: dict[int, list[str]] = {}
        for k, i, j in cuts.sources(case, rules, index):
            bins.setdefault(k, []).append(f"({i}, {j})")
        if not bins:
            return "no box reaches it"
        (k, first), *others = bins.items()
        more = f", and by {len(others)} more box(es)" if others else ""
        return f"reached by {box(k)} in bin {', '.join(first[:3])}{', …' * (len(first) > 3)}{more}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        return facts.of_boxes(case)

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        return cuts.narrow(case, output, index)

    def outlines(self, case: Case, output: str, index: Index) -> Array:
        if output == "out":
            return super().outlines(case, output, index)
        boxes = case.inputs["rois"][case.inputs["batch_index"] == index[0]]
        # Plots put a pixel's centre at an integer, as only unaligned sampling does.
        return boxes * case.attrs["spatial_scale"] - (0.5 if case.attrs.get("aligned", True) else 0)


def pooling_operator(
    name: str,
    attributes: tuple[Attribute, ...],
    reference: PoolingReference,
    *,
    standard: dict[str, cases.Setup],
    large: dict[str, cases.Setup],
    huge: dict[str, cases.Setup] = cases.HUGE,
    faults: Sequence[Fault],
    signature: type[PoolingSignature] = PoolingSignature,
) -> Operator:
    names = [attribute.name for attribute in attributes]
    out = Tensor(("box", "channel", "bin row", "bin column"), layout=True)
    rules = reference.conventions[reference.default_convention].rules
    return Operator(
        name,
        signature(inputs={"x": FEATURE_MAP, **BOXES}, returns={"out": out}, attributes=attributes),
        reference,
        PoolingSamples(
            cases.strategies(standard, names),
            cases.strategies(large, names),
            cases.strategies(huge, names),
            cases.ROLES,
            factors.upright(names, has_maximum="mode" in names or reference.mode == "max"),
            attributes=set(names),
        ),
        PoolingHints(faults=faults, variations=tuple(variations.of(rules, names, faults))),
    )
