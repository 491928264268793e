"""A race as bars. The page draws them itself, so that they scale and their labels stay text."""

from typing import NamedTuple

from roicheck.core.timings import Race, Side


class Bar(NamedTuple):
    """Lengths are percentages of the chart's width."""

    side: Side
    length: float | None
    interval: tuple[float, float] | None
    comparison: str


class Chart(NamedTuple):
    bars: list[Bar]  # ours first
    floor: float | None


def chart(race: Race) -> Chart:
    sides = [race.ours, *race.against]
    # A void time says nothing, so it must not squeeze the others.
    scaling = [side for side in sides if side.seconds and not side.void] or sides
    ends = [side.interval[1] if side.interval else side.seconds for side in scaling]
    longest = max(filter(None, [*ends, race.floor_seconds]), default=1.0)

    def percent(seconds: float) -> float:
        return round(100 * min(seconds / longest, 1), 2)

    bars = [
        Bar(
            side,
            percent(side.seconds) if side.seconds else None,
            (percent(side.interval[0]), percent(side.interval[1])) if side.interval else None,
            _comparison(race, side),
        )
        for side in sides
    ]
    return Chart(bars, percent(race.floor_seconds) if race.floor_seconds else None)


def _comparison(race: Race, side: Side) -> str:
    if side.void or not side.seconds:
        return ""
    if side is race.ours:
        return f"{side.seconds / race.floor_seconds:,.1f}× the floor" if race.floor_seconds else ""
    if not (speedup := race.speedup(side)):
        return ""
    ours, theirs = race.ours.interval, side.interval
    if ours and theirs and ours[0] <= theirs[1] and theirs[0] <= ours[1]:
        return "too close to tell"
    return f"{speedup:,.2f}× slower" if speedup >= 1 else f"{1 / speedup:,.2f}× faster"
