"""The records that a benchmark produces."""

from dataclasses import dataclass, field

from roicheck.core.results import Status


@dataclass
class Measurement:
    """One implementation's part in a benchmark."""

    impl: str
    status: Status  # of its output, under its own convention
    seconds: float | None = None  # the median
    interval: tuple[float, float] | None = None  # holds the true median with 95% confidence
    launch_seconds: float | None = None  # the host's part, on a GPU
    samples: list[float] = field(default_factory=list, repr=False)
    notes: list[str] = field(default_factory=list)

    @property
    def void(self) -> bool:
        """Whether its time means nothing, because it is wrong, crashes or takes a short cut."""
        return self.status not in ("pass", "skip")


@dataclass(frozen=True)
class Benchmark:
    """One kernel on one case, as each implementation has it."""

    op: str
    case: str
    dtype: str
    device: str
    bytes: int  # of the inputs that it must read and the outputs
    floor_seconds: float | None  # to move those bytes once
    ours: Measurement
    against: list[Measurement]

    def speedup(self, other: Measurement) -> float | None:
        if self.ours.void or other.void or not (self.ours.seconds and other.seconds):
            return None
        return other.seconds / self.ours.seconds
