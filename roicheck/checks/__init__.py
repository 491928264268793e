"""The checks. Each maps a trial to `Check` records, and knows no operator by name."""

from collections.abc import Callable

from roicheck.checks.derivative import finite_difference
from roicheck.checks.state import memory, repeat
from roicheck.checks.trial import Trial
from roicheck.checks.values import recorded, reference
from roicheck.core.results import Check

BY_NAME: dict[str, Callable[[Trial], list[Check]]] = {
    check.__name__: check for check in (reference, recorded, finite_difference, memory, repeat)
}
