"""A benchmark as bars. The page draws them, so that they scale and their labels stay text."""

from typing import NamedTuple

from roicheck.core.results import Benchmark, Measurement


class Bar(NamedTuple):
    """One measurement's bar. Lengths are percentages of the chart's width."""

    measured: Measurement
    length: float | None
    interval: tuple[float, float] | None
    comparison: str


class Chart(NamedTuple):
    bars: list[Bar]  # ours first
    floor: float | None


def chart(benchmark: Benchmark) -> Chart:
    measurements = [benchmark.ours, *benchmark.against]
    # A void time says nothing, so it must not squeeze the others.
    valid = [measured for measured in measurements if measured.seconds and not measured.void]
    scaling = valid or measurements
    ends = [measured.interval[1] if measured.interval else measured.seconds for measured in scaling]
    longest = max(filter(None, [*ends, benchmark.floor_seconds]), default=1.0)

    def percent(seconds: float) -> float:
        return round(100 * min(seconds / longest, 1), 2)

    bars = [
        Bar(
            measured,
            percent(measured.seconds) if measured.seconds else None,
            (percent(measured.interval[0]), percent(measured.interval[1]))
            if measured.interval
            else None,
            _comparison(benchmark, measured),
        )
        for measured in measurements
    ]
    return Chart(bars, percent(benchmark.floor_seconds) if benchmark.floor_seconds else None)


def _comparison(benchmark: Benchmark, measured: Measurement) -> str:
    if measured.void or not measured.seconds:
        return ""
    if measured is benchmark.ours:
        floor = benchmark.floor_seconds
        return f"{measured.seconds / floor:,.1f}× the floor" if floor else ""
    if not (speedup := benchmark.speedup(measured)):
        return ""
    ours, theirs = benchmark.ours.interval, measured.interval
    if ours and theirs and ours[0] <= theirs[1] and theirs[0] <= ours[1]:
        return "too close to tell"
    return f"{speedup:,.2f}× slower" if speedup >= 1 else f"{1 / speedup:,.2f}× faster"
