"""What became of the steps of the GPU check: a summary of one screen, and the manual's table."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roicheck.core.account import INCOMPLETE, WRONG
from roicheck.report import text

_MOST_LISTED = 10
# A worker that the sanitizer has faulted can be ended before its status is known.
_SANITIZER_ERROR = re.compile(r"^=+ (Invalid |ERROR SUMMARY: [1-9])", re.MULTILINE)


@dataclass
class Step:
    group: str
    name: str
    folder: Path
    command: list[str]
    verdict: str = ""  # "ok", "FAILED", or why there is none
    seconds: float = 0

    def __str__(self) -> str:
        return f"{self.group}, {self.name}: {self.verdict}"

    @property
    def log(self) -> Path:
        return self.folder / (re.sub(r"\W+", "-", f"{self.group} {self.name}") + ".log")

    @property
    def report(self) -> Path:
        return self.log.with_suffix(".json")

    @property
    def results(self) -> list[dict[str, Any]]:
        return json.loads(self.report.read_text())["results"] if self.report.exists() else []

    @property
    def is_clean(self) -> bool:
        return self.verdict in ("ok", "needs a GPU")

    def judge(self, status: int) -> str:
        if _SANITIZER_ERROR.search(self.log.read_text(errors="replace")):
            return "FAILED"
        # That a peer lacks the kernel is no fault of ours.
        timed = self.group == "bench" and any(result["seconds"] for result in self.results)
        if status == 0 or (status == INCOMPLETE and timed):
            return "ok"
        return "incomplete" if status == INCOMPLETE else "FAILED"


def exit_status(steps: list[Step]) -> int:
    if any(step.verdict == "FAILED" for step in steps):
        return WRONG
    return 0 if all(step.is_clean for step in steps) else INCOMPLETE


def summary(title: str, steps: list[Step], seconds: float) -> str:
    lines = [f"{title}, {seconds:.0f} s"]
    for group in dict.fromkeys(step.group for step in steps):
        own = [step for step in steps if step.group == group]
        verdicts = _tally(step.verdict for step in own)
        cases = _tally(result["status"] for step in own for result in step.results)
        if group == "main job":
            verdicts += "".join(f", {step.name} {step.seconds:.1f} s" for step in own)
        lines.append(f"  {group:18}{verdicts}" + (f" (cases: {cases})" if cases else ""))
    troubled = [step for step in steps if not step.is_clean]
    troubled.sort(key=lambda step: step.verdict != "FAILED")
    for step in troubled[:_MOST_LISTED]:
        lines.append(str(step) + (f"; see {step.log.name}" if step.log.exists() else ""))
    if len(troubled) > _MOST_LISTED:
        lines.append(f"and {len(troubled) - _MOST_LISTED} more")
    lines.append(f"{'NOT CLEAN' if troubled else 'clean'}: {title}")
    return "\n".join(lines) + "\n"


def table(title: str, benchmarks: list[Step]) -> str:
    lines = [
        f"{title}. Times are in µs; ≤ marks one that includes the host's.\n",
        "| Kernel | Case | Time | Launch | Floor | × floor | Others, and the speed-up over them |",
        "|---|---|--:|--:|--:|--:|---|",
    ]
    for result in (result for step in benchmarks for result in step.results):
        seconds, floor = result["seconds"], result["floor_seconds"]
        others = [
            f"{name} {_time(peer)}" + (f", {text.ratio(peer['speedup'])}×" * bool(peer["speedup"]))
            for name, peer in result["against"].items()
            if peer["status"] != "skip"
        ]
        cells = (
            *(result["op"], f"`{result['case'].partition('/')[2]}`", _time(result)),
            *(_microseconds(result["launch_seconds"]), _microseconds(floor)),
            *(text.ratio(seconds / floor if seconds else None), "; ".join(others)),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _time(measured: dict[str, Any]) -> str:
    bound = any("upper bound" in note for note in measured["notes"])
    return "void" if measured["void"] else "≤ " * bound + _microseconds(measured["seconds"])


def _microseconds(seconds: float | None) -> str:
    return f"{seconds * 1e6:,.0f}" if seconds else "-"


def _tally(words: Any) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
