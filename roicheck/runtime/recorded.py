"""The outputs that fixtures hold, as an implementation: what a program or a device once gave."""

from dataclasses import replace

from roicheck.core import dtypes
from roicheck.core.implementation import Call, Capabilities, Implementation, Outcome
from roicheck.core.request import Request
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.ops import TARGETS

NAME = "recorded"
# A recording cannot be run again, so only its values can be judged.
_CHECKS = ("reference",)


class Recorded(Implementation):
    def __init__(self, request: Request) -> None:
        if not request.fixtures:
            raise InputError(f"--impl {NAME} judges the outputs in --fixtures, so give some")
        if request.checks not in (Request.checks, _CHECKS):
            raise InputError(f"--impl {NAME} has only the check {_CHECKS[0]}")
        self.request = replace(request, impl=NAME, checks=_CHECKS)
        self.capabilities = Capabilities(NAME, "offline", tuple(TARGETS), follows_cases=True)

    def call(self, call: Call) -> Outcome:
        """Return the outputs that were recorded. Only a gradient may be missing from a full run."""
        case = call.case
        outputs = {name: case.expected[name] for name in call.outputs if name in case.expected}
        if not outputs:
            skip = Skip if call.target.gradient else FallsBack
            raise skip(f"no {' or '.join(call.outputs)} was recorded")
        if case.source.partition(",")[0] == "reference":
            raise FallsBack("its record is the reference's own output, not a kernel's")
        if case.cast:
            raise FallsBack("the inputs were rounded anew after the values were recorded")
        if case.atol > self.request.atol:
            raise FallsBack(f"the record was rounded; to judge it, pass --atol {case.atol:g}")
        for name, array in outputs.items():
            if array.dtype != (dtype := call.outputs[name].dtype):
                info = dtypes.limits(array.dtype)
                if self.request.rtol < float(info.eps) / 2:
                    raise FallsBack(
                        f"{name} was recorded in {array.dtype}, not {dtype}; to judge it, pass "
                        f"--rtol {float(info.eps):.1g} --atol {float(info.smallest_subnormal):.1g}"
                    )
                outputs[name] = dtypes.cast(array, dtype)
        return Outcome(outputs)
