"""The outputs that fixtures hold, as an implementation: what a program or a device once gave."""

from dataclasses import replace

from roicheck.core.request import Request
from roicheck.errors import InputError, Skip
from roicheck.impls.base import Call, Implementation, Outcome, Profile
from roicheck.ops import TARGETS

NAME = "recorded"
# A record cannot be run again, so only its values can be judged.
_CHECKS = ("reference",)


class Recorded(Implementation):
    def __init__(self, request: Request) -> None:
        if not request.fixtures:
            raise InputError(f"--impl {NAME} judges the outputs in --fixtures, so give some")
        if request.checks not in (Request.checks, _CHECKS):
            raise InputError(f"--impl {NAME} has only the check {_CHECKS[0]}")
        self.request = replace(request, impl=NAME, checks=_CHECKS)
        self.profile = Profile(NAME, "offline", tuple(TARGETS), follows_cases=True)

    def call(self, call: Call) -> Outcome:
        """Those of the outputs that were recorded."""
        case = call.case
        outputs = {name: case.expected[name] for name in call.outputs if name in case.expected}
        if not outputs:
            raise Skip(f"no {' or '.join(call.outputs)} was recorded")
        if case.source.partition(",")[0] == "reference":
            raise Skip("its record is the reference's own output, not a kernel's")
        if case.cast:
            raise Skip("the inputs were rounded anew after the values were recorded")
        if case.atol > self.request.atol:
            raise Skip(f"the record was rounded; to judge it, pass --atol {case.atol:g}")
        for name, array in outputs.items():
            if array.dtype != call.outputs[name].dtype:
                raise Skip(f"{name} was recorded in {array.dtype}, not {call.outputs[name].dtype}")
        return Outcome(outputs)
