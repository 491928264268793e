"""Wording and number formats that the reports share."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from roicheck.core.devices import DEVICES
from roicheck.core.dtypes import Shape
from roicheck.core.results import Result

# What GitHub Actions and Azure Pipelines would obey in a log: ::error::, ##[error] and ##vso[.
_CI_COMMAND = re.compile(r"(?<!\w):(?=:[\w-]+(?: .*)?::)|#(?=#(?:vso)?\[)")


def visible(text: str, keep: str = "") -> str:
    """Text from a fixture or a plug-in, with control characters and CI commands spelled out."""

    def is_hidden(character: str) -> bool:
        category = unicodedata.category(character)
        return (category[0] == "C" or category in ("Zl", "Zp")) and character not in keep

    shown = "".join(ascii(c)[1:-1] if is_hidden(c) else c for c in text)
    return _CI_COMMAND.sub(lambda found: f"\\x{ord(found[0]):x}", shown)


def error(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e+") if value else "0"


def ratio(value: float | None) -> str:
    if value is None or not 0 < value < 1000:
        return error(value)
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None or not math.isfinite(seconds):
        return "-"
    scale, unit = next(
        ((s, u) for s, u in ((1, "s"), (1e3, "ms")) if seconds * s >= 0.9995), (1e6, "us")
    )
    return f"{seconds * scale:.3g}{unit}" if seconds < 999 else f"{seconds:.0f}s"


def shapes(inputs: Mapping[str, Shape]) -> str:
    """The shape of the first input, and of the next input that has other sizes."""
    first, *others = inputs.values() or [()]
    more = dict.fromkeys(shape for shape in others if not set(shape) <= set(first))
    return (
        " ".join("×".join(map(str, shape)) or "0-d" for shape in [first, *more][:2])
        if inputs
        else ""
    )


def verdict(result: Result) -> str:
    return "waived" if result.waived else result.status


def subject(environment: Mapping[str, Any]) -> str:
    """Name what was tested, and the settings file if the command reads one."""
    impl, device = environment.get("impl", ""), environment.get("device")
    words = f"{impl}{' (built in)' * (impl == 'numba')}"
    if device:
        words += f" {DEVICES[device].title}" if device in DEVICES else f" on {device}"
    if "settings" in environment:
        read = environment["settings"]
        words += f", settings from {read}" if read else ", no settings file"
    return visible(words)


def tally(results: Iterable[Result]) -> str:
    counts = Counter(verdict(result) for result in results)
    words = {"skip": "skipped", "crash": "crashed", "timeout": "timed out", "waived": "waived"}
    rest = [f"{counts[status]} {word}" for status, word in words.items() if counts[status]]
    return ", ".join([f"{counts['pass']} passed", f"{counts['fail']} failed", *rest])


def by_operator(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.op, []).append(result)
    return groups


def largest(results: Iterable[Result], measure: str, check: str | None = None) -> float | None:
    values = (result.largest(measure, check) for result in results)
    return max((value for value in values if value is not None), default=None)


def explanation(result: Result) -> str:
    """A failure in full, as plain text."""
    lines = [*result.diagnosis, *(f"note: {note}" for note in result.notes)]
    replay = f"\nreplay: {visible(result.replay)}" if result.replay else ""
    return visible("\n".join(lines), keep="\n") + replay
