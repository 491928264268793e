"""Running a command of one version of roicheck, and measuring its time and memory."""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

import click

ROOT = Path(__file__).parents[2]
_SAMPLE_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    bytes: int  # the most that the command's processes hold together


class Command(NamedTuple):
    tree: Path  # the folder that holds the version
    arguments: str

    def measure(self, output: int | None = subprocess.DEVNULL) -> Cost:
        words = [sys.executable, "-m", "roicheck", *self.arguments.split()]
        # An installed package has its bytecode, so both versions may keep theirs.
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        variables["PYTHONPATH"] = str(self.tree)
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(words, stdout=output, cwd=self.tree, env=variables)
        with ThreadPoolExecutor(1) as pool:
            status = pool.submit(process.wait)
            while not wait([status], _SAMPLE_SECONDS).done:
                peak = max(peak, _resident_bytes(process.pid))
        if status.result():
            raise click.ClickException(f"roicheck {self.arguments} exited with {status.result()}")
        return Cost(time.perf_counter() - started, peak)


def in_turns(commands: list[Command], turns: int) -> list[Cost]:
    """The median time and the peak memory of each command. A first turn only fills the caches."""
    _, *samples = [[command.measure() for command in commands] for _ in range(1 + turns)]
    return [
        Cost(statistics.median(cost.seconds for cost in own), max(cost.bytes for cost in own))
        for own in zip(*samples, strict=True)
    ]


def checked_out(commit: str) -> Path:
    """A folder that holds a commit's files. It is kept, with its compiled kernels."""
    tree = ROOT / "build" / "benchmark" / _git("rev-parse", "--short", commit).decode().strip()
    if not tree.exists():
        tree.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", tree], input=_git("archive", commit), check=True)
    return tree


def _git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def _resident_bytes(pid: int) -> int:
    """The memory of a process and of all that it has started."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for path in lists for child in path.read_text().split()]
    except OSError:  # it has just ended
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(_resident_bytes, children))
