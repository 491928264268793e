"""temporal_shift: move one band of channels a frame later, and the next a frame earlier."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index, Shape
from roicheck.core.expected import Answer, Expected
from roicheck.core.hints import Hints
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding
from roicheck.core.reference import Convention, Dependence
from roicheck.core.samples import CaseSpec, Chooser, Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Tensor
from roicheck.errors import InputError
from roicheck.ops.feature_maps import require_tensor
from roicheck.ops.temporal_shift import cases, faults
from roicheck.ops.temporal_shift.reference import Rules, by_clip, doubled_bands, shift
from roicheck.references.formula import Formula

_AXES = {"N": "frame", "C": "channel", "H": "row", "W": "column"}
_FRAMES = Tensor(tuple(_AXES.values()), layout=True)
_FORMATS = ("NCHW", "NHWC")


class _Signature(Signature):
    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        x, frames, ratio = inputs["x"], attrs["seg_num"], attrs["shift_ratio"]
        require_tensor(x, attrs["data_format"])
        if len(x) % frames:
            raise InputError(f"seg_num {frames} does not divide the {len(x)} frames of x")
        if not 0 < ratio < 0.5:
            raise InputError(f"shift_ratio must be above 0 and below 0.5, not {ratio}")
        return attrs

    def takes_layout(self, array: str) -> bool:
        return False  # the data_format attribute already sets the layout

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return tuple(_AXES[letter] for letter in case.attrs["data_format"])


class _Reference(Formula):
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        return {"out": Expected(shift(case, case.inputs["x"], rules, 1), signed_zeros=True)}

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        return {"grad_x": Expected(shift(case, case.inputs["grad_out"], rules, -1))}

    def dependence(self, case: Case, input: str) -> Dependence:
        return "linear"

    def planes(self, case: Case, input: str, array: Array) -> Array:
        return by_clip(case, array)


class _Samples(Samples):
    def paddings(self, case: Case) -> tuple[Padding, ...]:
        return (Padding("frame", step=case.attrs["seg_num"]),)

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        return lambda rng: CaseSpec(attrs, {}, {"x": shape})

    def draw(self, choose: Chooser) -> Strategy:
        return cases.drawn(choose)

    def sizes(self, case: Case) -> dict[str, int]:
        clips, channels, frames, rows, columns = by_clip(case, case.inputs["x"]).shape
        return {"clip": clips, "channel": channels, "frame": frames, "row": rows, "column": columns}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        axis = list(self.sizes(case)).index(dimension)
        channel_axis = 2 if case.attrs["data_format"] == "NCHW" else 4
        inputs = {}
        for name, tensor in case.inputs.items():
            kept = np.moveaxis(by_clip(case, tensor).take(part, axis), 1, channel_axis)
            inputs[name] = kept.reshape(len(kept) * kept.shape[1], *kept.shape[2:])
        return case.with_inputs(**inputs).with_attrs(seg_num=kept.shape[1])

    def simplifications(self, case: Case) -> Iterator[Case]:
        if case.attrs["data_format"] == "NHWC":
            inputs = {name: np.moveaxis(tensor, 3, 1) for name, tensor in case.inputs.items()}
            yield replace(case, inputs=inputs).with_attrs(data_format="NCHW")


class _Hints(Hints):
    def explain(self, case: Case, output: str, index: Index) -> str:
        clip, frame = divmod(index[0], case.attrs["seg_num"])
        first, second = Rules().bands(_channels(case), case.attrs["shift_ratio"])
        bands = f"the shifted bands end at channels {first} and {second}"
        return f"frame {frame} of clip {clip}; {bands}"

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        channels, ratio = _channels(case), case.attrs["shift_ratio"]
        first, second = Rules().bands(channels, ratio)
        return {
            "channels · shift_ratio is not a whole number": channels * ratio % 1 != 0,
            "the two bands differ in width": second != 2 * first,
            "the first band is empty": first == 0,
            "the first band moves to another frame": first > 0 and case.attrs["seg_num"] > 1,
            "the second band moves to another frame": second > first and case.attrs["seg_num"] > 1,
        }

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        row = case.signature.axes(case, output).index("row")
        narrowed = case.op.samples.keep(case, "row", range(index[row], index[row] + 1))
        return narrowed, (*index[:row], 0, *index[row + 1 :])


def _channels(case: Case) -> int:
    return by_clip(case, case.inputs["x"]).shape[1]


TEMPORAL_SHIFT = Operator(
    "temporal_shift",
    _Signature(
        inputs={"x": _FRAMES},
        returns={"out": _FRAMES},
        attributes=(
            Attribute("seg_num", int, least=1),
            Attribute("shift_ratio", float, 0.25, suspects=(0.25, 0.125)),
            Attribute(
                "data_format", str, "NCHW", orders_axes=True, choices=_FORMATS, suspects=_FORMATS
            ),
        ),
    ),
    _Reference(
        conventions={
            "paddle": Convention(Rules()),
            "tsm": Convention(
                Rules(bands=doubled_bands, delays=(-1, 1)),
                "the directions are swapped, and both bands are equally wide",
            ),
        }
    ),
    _Samples(cases.STANDARD, cases.LARGE, cases.HUGE, cases.ROLES, cases.FACTORS),
    _Hints(faults=faults.FAULTS, variations=faults.VARIATIONS),
)
