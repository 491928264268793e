"""What the emulator costs beside the same command on the CPU, for docs/reference/performance.md.

Each command runs once on each device to fill the caches, and then in turns.
"""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import click

DEVICES = ("cpu", "cudasim")
JOBS = {
    "main": "run psroi_pool_grad",
    "suite": "run",
    "rfcn_coco": "run psroi_pool_grad --suite large --case rfcn_coco",
}
_SAMPLE_SECONDS = 0.2


def resident_bytes(pid: int) -> int:
    """The memory of a process and of all that it has started."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for path in lists for child in path.read_text().split()]
    except OSError:  # it has just ended
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(resident_bytes, children))


def measure(job: str, device: str) -> tuple[float, int]:
    """The seconds that a command takes, and the most memory that its processes hold together."""
    command = [sys.executable, "-m", "roicheck", *JOBS[job].split(), "--device", device]
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(process.wait)
        while not wait([status], _SAMPLE_SECONDS).done:
            peak = max(peak, resident_bytes(process.pid))
    if status.result():
        raise click.ClickException(f"{' '.join(command)} ended with status {status.result()}")
    return time.perf_counter() - started, peak


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(JOBS))
@click.option("--turns", type=click.IntRange(1), default=3, show_default=True)
def main(jobs: tuple[str, ...], turns: int) -> None:
    for job in jobs or JOBS:
        _, *samples = [[measure(job, device) for device in DEVICES] for _ in range(1 + turns)]
        cpu, emulated = (statistics.median(turn[at][0] for turn in samples) for at in (0, 1))
        peak = max(turn[1][1] for turn in samples)
        click.echo(
            f"roicheck {JOBS[job]}: cpu {cpu:.1f} s, cudasim {emulated:.1f} s "
            f"({emulated / cpu:.2f}×) in {peak / 1e9:.1f} GB"
        )


if __name__ == "__main__":
    main()
