"""The records that checks and benchmarks produce."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from roicheck.core.dtypes import Array, Shape

Status = Literal["pass", "fail", "skip", "crash", "timeout"]
# A code says what a check found. The program decides by codes, and messages are for people.
Code = Literal[
    "",  # nothing is amiss, or the check was skipped
    "weak",  # the check passed, but a wrong kernel could have passed too
    "wrong_values",
    "malformed",  # an output is missing, or has the wrong type or shape
    "not_the_derivative",
    "corruption",  # a write to an input or beside an array
    "unwritten",
    "stray_read",  # an out-of-bounds read
    "race",
    "stale",  # a later call with other values is wrong, because of the earlier call
    "wrong_on_others",  # other values in the case's shapes are wrong, whatever came before
    "violation",  # the emulator stopped the kernel
    "crash",  # a crash on an input variant
    "refused",  # the kernel refused an input variant, and did no harm
    "too_slow",  # an input variant was left out for time
]


@dataclass(frozen=True)
class Check:
    """One check of one output."""

    name: str
    output: str
    status: Status
    max_error: float | None = None
    error_over_bound: float | None = None
    worst_index: tuple[int, ...] | None = None
    ambiguous: int = 0  # elements with more than one right value
    vacuous: bool = False  # True for a weak pass: the check could hardly have failed
    message: str = ""
    wrong: int = 0  # elements outside their bounds, in a check of values
    code: Code = ""
    coarse: bool = False  # True if the bound allows for rounding to a narrow format on the way

    @property
    def remark(self) -> str:
        """The line of the notes that tells of a weak pass."""
        return f"weak check: {self.message}"


@dataclass(frozen=True)
class Picture:
    """The plane of an output that holds its worst element."""

    title: str
    axes: tuple[str, ...]  # what the rows and the columns count
    origin: tuple[int, int]  # the row and column of the first element shown
    got: Array
    expected: Array
    error_over_bound: Array
    outlines: Array  # x1, y1, x2, y2, in the plane's pixels


class Weight(NamedTuple):
    """How much one element of an input adds to a wrong element of the output."""

    input: str
    at: tuple[int, ...]
    got: float
    expected: float


@dataclass
class Result:
    """The verdict on one kernel for one case."""

    op: str
    case: str
    dtype: str
    device: str
    impl: str
    convention: str
    status: Status = "skip"
    gradient: bool = False  # True if `op` names the gradient of an operator
    waived: bool = False
    is_required: bool = False  # whether, as a skip, it makes the run incomplete
    is_too_slow: bool = False  # whether it was skipped for the time that the kernel would take
    follows_record: bool = False  # whether the fixture chose the convention
    is_emulated: bool | None = None  # whether the emulator ran a kernel, where it should have
    loosened: str = ""  # how the bounds were loosened, as in "precision=tf32"
    seconds: float | None = None
    diagnosis: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)  # the lines of the diagnosis that name a cause
    waivers: list[str] = field(default_factory=list)  # the reasons, if it is waived
    replay: str = ""
    fixture_hash: str = ""  # by which a baseline knows that the case is still the same
    picture: Picture | None = field(default=None, repr=False, compare=False)
    symptom: str = ""  # the failure, in words that fit every case that fails alike
    conditions: list[str] = field(default_factory=list)  # what all of its kernel's failures share
    guesses: list[str] = field(default_factory=list)  # claims with too little evidence to assert
    suspect: str = ""  # the cause that its first guess names, if any
    advised_precision: str = ""  # a lower precision under which the kernel would pass
    weights: list[Weight] = field(default_factory=list)  # the inputs behind the worst element
    # The data that diagnosis needs, kept until the run is over.
    evidence: Any = field(default=None, repr=False, compare=False)

    @property
    def operator(self) -> str:
        """The name of the operator, whichever direction was checked."""
        return self.op.removesuffix("_grad") if self.gradient else self.op

    @property
    def failed(self) -> bool:
        return self.status in ("fail", "crash", "timeout")

    @property
    def failures(self) -> list[str]:
        """The names of the checks that failed, or "crash" or "timeout"."""
        names = list(dict.fromkeys(check.name for check in self.checks if check.status == "fail"))
        return [*names, self.status] if self.status in ("crash", "timeout") else names

    @property
    def headline(self) -> str:
        """A failure in one line: its cause, or else its symptom and when that shows."""
        if self.causes or not self.failed:
            return next(iter(self.causes), "")
        stopped = {"crash": "crashes", "timeout": "times out"}.get(self.status)
        symptom = self.symptom or stopped or f"fails {', '.join(self.failures) or 'a check'}"
        return "; ".join([symptom, *self.conditions])

    @property
    def weak(self) -> bool:
        """True if the checks could hardly have failed, as when an input is empty."""
        of_values = [c for c in self.checks if c.vacuous or c.max_error is not None]
        empty = any(0 in shape for shape in self.shapes.values())
        return empty or (bool(of_values) and all(check.vacuous for check in of_values))

    @property
    def skipped_checks(self) -> dict[str, str]:
        """Each line of the notes that tells of a skipped check, with the name of that check."""
        skipped = (check for check in self.checks if check.status == "skip")
        return {f"{check.name} skipped: {check.message}": check.name for check in skipped}

    @property
    def excused_checks(self) -> list[str]:
        """The lines of `skipped_checks` that `--strict` does not accept."""
        excused = {check.name for check in self.checks if check.code in ("refused", "too_slow")}
        return [line for line, name in self.skipped_checks.items() if name in excused]

    def waive(self, reasons: Iterable[str]) -> None:
        """Mark the result's failures as waived, and note the reasons."""
        self.waived, self.waivers = True, list(reasons)
        self.notes += [f"waived: {reason}" for reason in self.waivers]

    def largest(self, measure: str, check: str | None = None) -> float | None:
        """The largest max_error or error_over_bound, of one check or of all."""
        chosen = [getattr(c, measure) for c in self.checks if check in (None, c.name)]
        return max((value for value in chosen if value is not None), default=None)


@dataclass(frozen=True)
class Score:
    """The record of whether a set of cases catches one known fault."""

    op: str
    fault: str
    kind: str
    summary: str
    case: str | None = None  # the first case that catches the fault
    checks: tuple[str, ...] = ()


@dataclass
class Measurement:
    """One implementation's part in a benchmark."""

    impl: str
    status: Status  # the verdict on its output, under its own convention
    seconds: float | None = None  # the median
    interval: tuple[float, float] | None = None  # holds the true median with 95% confidence
    launch_seconds: float | None = None  # the host's part, on a GPU
    samples: list[float] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)

    @property
    def void(self) -> bool:
        """True if the time means nothing: the kernel is wrong, crashes or takes a short cut."""
        return self.status not in ("pass", "skip")


@dataclass(frozen=True)
class Benchmark:
    """The timings of one kernel on one case, in each implementation."""

    op: str
    case: str
    dtype: str
    device: str
    bytes: int  # the size of the outputs, and of the inputs that the kernel must read
    floor_seconds: float | None  # the time to move those bytes once
    ours: Measurement
    against: list[Measurement]

    def speedup(self, other: Measurement) -> float | None:
        if self.ours.void or other.void or not (self.ours.seconds and other.seconds):
            return None
        return other.seconds / self.ours.seconds
