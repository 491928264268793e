"""The records that a benchmark produces."""

from dataclasses import dataclass, field

from roicheck.core.results import Status


@dataclass
class Side:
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
        """Whether its time means nothing, because its output is wrong."""
        return self.status not in ("pass", "skip")


@dataclass(frozen=True)
class Race:
    """The benchmark of one kernel on one case."""

    op: str
    case: str
    dtype: str
    device: str
    bytes: int  # of the inputs that it must read and the outputs
    floor_seconds: float | None  # to move those bytes once
    ours: Side
    against: list[Side]

    def speedup(self, other: Side) -> float | None:
        if self.ours.void or other.void or not (self.ours.seconds and other.seconds):
            return None
        return other.seconds / self.ours.seconds
