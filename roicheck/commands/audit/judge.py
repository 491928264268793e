"""The verdict on a node's record, from the one verifier."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from roicheck.checks.verify import verify
from roicheck.core.implementation import Crash, Timeout
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.results import Check, Result, Status
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.references.estimation.calling import RANDOM
from roicheck.runtime.recorded import Recorded

IS_RANDOM = "it draws random numbers"

_MOST_DIAGNOSED = 3  # failures of each type of node


@dataclass
class Judge:
    request: Request
    impl: str  # what ran the nodes
    device: str = "cpu"
    _failures: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._recorded = Recorded(replace(self.request, fixtures=(Path(),)))

    def verdict(self, type: str, name: str, case: Case, diagnose: bool = True) -> Result:
        """Judge a case's record. The first few failures of each type of node get a diagnosis."""
        diagnose &= self._failures[type] < _MOST_DIAGNOSED
        request, target = self._recorded.request, Target(case.op)
        try:
            result = verify(request, self._recorded, target, case, diagnose)
        except InputError as error:
            said = str(error).partition("\n")[0]
            return self.unjudged(type, name, Skip(IS_RANDOM) if said == RANDOM else FallsBack(said))
        self._failures[type] += result.failed and diagnose
        result.op, result.case, result.impl, result.device = type, name, self.impl, self.device
        result.shapes.pop("_", None)
        result.convention = result.convention.replace("declared", "")
        result.dtype = next(
            iter((case.inputs if result.shapes else case.expected).values())
        ).dtype.name
        result.replay, result.is_required = "", True
        return result

    def failure(self, type: str, name: str, said: str, dtype: str = "") -> Result:
        """The result of a node that is wrong in another way than by its values."""
        check = Check("reference", "out", "fail", message=said, code="wrong_values")
        result = Result(type, name, dtype, self.device, self.impl, "", checks=[check])
        return replace(result, status="fail", symptom=said, causes=[said], diagnosis=[said])

    def unjudged(self, type: str, name: str, reason: Skip | Crash) -> Result:
        """The result of a node with no record to judge. FallsBack makes the audit incomplete."""
        result = Result(type, name, "", self.device, self.impl, "")
        if isinstance(reason, Crash):
            status: Status = "timeout" if isinstance(reason, Timeout) else "crash"
            return replace(result, status=status, diagnosis=[str(reason)])
        return replace(result, notes=[str(reason)], is_required=isinstance(reason, FallsBack))
