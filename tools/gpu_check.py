"""Everything that needs a GPU, in one run of under eight minutes. See docs/reference/gpu.md.

It uses this tree and the packages that are installed, and nothing from the network.

The main job runs first, then the checks in parallel, and last the benchmarks, which take turns on
the GPU. A step that fails or runs out of time does not stop the others, and Ctrl-C keeps what has
finished. Where PTX fixes an instruction's result, the emulator must give the GPU's bits.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import click

from roicheck.core.model import Operator
from roicheck.errors import RoicheckError
from roicheck.host.environment import cores
from roicheck.ops import OPERATORS, operator_named
from roicheck.runtime.cuda_driver import Gpu
from roicheck.runtime.gpu_lock import LOCK_VARIABLE
from tools.gpu_summary import Step, exit_status, summary, table

ROOT = Path(__file__).parent.parent
MAIN_JOB = "psroi_pool_grad"
# Shares of the whole time: when each phase must end, and the most that one step may take.
MAIN_ENDS, CHECKS_END, BENCH_ENDS, STEP_SHARE = 0.2, 0.65, 0.97, 0.35
GRACE_SECONDS = 4  # for a step that is out of time to write what it has
BYTES_PER_JOB = 8 * 2**30

# Each with the package or the program that it needs, and the device of a rehearsal if it has one.
EXAMPLES = {
    "psroi_pool.cu": ("nvcc", "cudasim"),
    "cupy_kernel.py": ("cupy", ""),
    "torch_kernels.py": ("torch", "cpu"),
    "triton_kernel.py": ("triton", "cudasim"),
}
# The other tests that need a GPU repeat the suites and the examples, which have steps of their own.
TESTS = {
    "the clock": ["tests/test_device_clock.py"],
    "the emulator against the GPU": ["tests/emulator"],
    "device arrays": ["tests/test_harness.py", "tests/test_init.py"],
}
# torchvision is the peer of every other kernel.
PEERS = {"temporal_shift": "examples/torch_kernels.py"}
SANITIZER = (
    *("compute-sanitizer", "--tool", "memcheck", "--target-processes", "all"),
    *("--report-api-errors", "no", "--error-exitcode", "1"),
)


@dataclass(frozen=True)
class Plan:
    """The steps of each phase. A rehearsal has the emulator and the CPU stand in for the GPU."""

    operators: list[Operator]
    cases: tuple[str, ...]  # of the standard suite
    rehearsal: bool
    out: Path

    def main_job(self) -> Iterator[Step]:
        for state in ("first", "warm"):
            yield self._standard("main job", state, MAIN_JOB)
        yield self._tests("the clock")  # while nothing else has the GPU

    def checks(self) -> Iterator[Step]:
        """The most telling first, in case time runs out."""
        for op in self.operators:
            yield self._standard("standard suite", f"{op.name} float32", *_names(op))
        for name in ("the emulator against the GPU", "device arrays"):
            yield self._tests(name)
        for example, (needs, stand_in) in EXAMPLES.items():
            words = "run", "--impl", f"examples/{example}", *self._narrowed()
            step = self._roicheck("examples", example, *words, stand_in=stand_in)
            yield self._needing(step, needs, runs_on_cpu=bool(stand_in))
        # Its gradient of psroi_pool is not the derivative, on any device.
        words = "run", "--impl", "torchvision", "--checks", "reference,memory,repeat"
        step = self._roicheck("torchvision", "float32", *words, *self._narrowed(self.operators))
        yield self._needing(step, "torchvision")
        for target, case in self._workloads():
            words = "run", target, "--suite", "large", "--case", case
            yield self._roicheck("large suite", f"{target} {case}", *words)
        for op in self.operators:
            if _has_deterministic_gradient(op):
                words = f"{op.name}_grad", "--impl", "numba:deterministic"
                yield self._standard("deterministic", op.name, *words)
            step = self._standard("compute-sanitizer", op.name, *_names(op), "--checks=reference")
            step.command[:0] = SANITIZER
            yield self._needing(step, SANITIZER[0], runs_on_cpu=False)
        for dtype in ("float16", "float64"):
            for op in self.operators:
                words = *_names(op), "--dtype", dtype
                yield self._standard("standard suite", f"{op.name} {dtype}", *words)

    def benchmarks(self) -> Iterator[Step]:
        for target, case in self._workloads():
            op = operator_named(target)
            peers = [PEERS.get(target, "torchvision")] if find_spec("torchvision") else []
            if target != op.name and _has_deterministic_gradient(op):
                peers.append("numba:deterministic")
            words = "bench", target, "--case", case, "--budget", "0", "--threads", "2"
            against = (f"--against={peer}" for peer in peers)
            yield self._roicheck("bench", f"{target} {case}", *words, *against)

    def _workloads(self) -> list[tuple[str, str]]:
        """Each operator's first workload comes before any second one."""
        ranked = [
            (rank, name, case)
            for op in self.operators
            for name in _names(op)
            for rank, case in enumerate(op.samples.workloads)
        ]
        return [(name, case) for _, name, case in sorted(ranked, key=lambda entry: entry[0])]

    def _narrowed(self, operators: list[Operator] | None = None) -> list[str]:
        prefixes = [f"{op.name}/" for op in operators] if operators else [""]
        return [f"--case={prefix}{case}" for prefix in prefixes for case in self.cases or ["*"]]

    def _standard(self, group: str, name: str, *words: str) -> Step:
        return self._roicheck(group, name, "run", *words, *self._narrowed(), stand_in="cudasim")

    def _roicheck(self, group: str, name: str, *words: str, stand_in: str = "cpu") -> Step:
        step = Step(group, name, self.out, [sys.executable, "-m", "roicheck", *words])
        device = stand_in if self.rehearsal else "cuda"
        step.command += ["--device", device, "--json", str(step.report)]
        return step

    def _tests(self, name: str) -> Step:
        words = "-m", "pytest", "-m", "gpu", "-rsP", *TESTS[name]
        step = Step("GPU tests", name, self.out, [sys.executable, *words])
        return self._needing(step, "pytest", runs_on_cpu=False)

    def _needing(self, step: Step, needs: str, runs_on_cpu: bool = True) -> Step:
        if self.rehearsal and not runs_on_cpu:
            step.verdict = "needs a GPU"
        elif not (find_spec(needs) or shutil.which(needs)):
            step.verdict = f"no {needs}"
        return step


def _names(op: Operator) -> list[str]:
    return [target.name for target in op.targets]


def _has_deterministic_gradient(op: Operator) -> bool:
    """As an option. This reads the source, because to import it takes seconds."""
    source = ROOT / "roicheck" / "cuda" / f"{op.name}.py"
    return source.exists() and "deterministic" in source.read_text()


@dataclass
class Runner:
    """Runs steps, each into its own log. Whatever becomes of one, the others go on."""

    seconds: float
    environment: dict[str, str]
    started: float = field(default_factory=time.monotonic)
    interrupted: threading.Event = field(default_factory=threading.Event)

    def phase(self, steps: list[Step], jobs: int, ends: float) -> None:
        deadline = self.started + ends * self.seconds
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(lambda step: self._run(step, deadline), steps))

    def _run(self, step: Step, deadline: float) -> None:
        step.report.unlink(missing_ok=True)
        step.log.unlink(missing_ok=True)
        began = time.monotonic()
        if step.verdict or began > deadline or self.interrupted.is_set():
            step.verdict = step.verdict or "not run"
            return
        with step.log.open("w") as log:
            print("$", *step.command, file=log, flush=True)
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        ended = self._wait(process, min(deadline, began + STEP_SHARE * self.seconds))
        step.seconds = time.monotonic() - began
        step.verdict = step.judge(process.returncode) if ended else "stopped"
        print(f"{time.monotonic() - self.started:4.0f} s  {step}", flush=True)

    def _wait(self, process: subprocess.Popen[bytes], deadline: float) -> bool:
        """Whether it ended by itself."""
        while time.monotonic() < deadline and not self.interrupted.wait(0.05):
            if process.poll() is not None:
                return True
        os.killpg(process.pid, signal.SIGTERM)
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return False


def _default_jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(cores() - 1, memory // BYTES_PER_JOB), 1)


@click.command(help=__doc__)
@click.argument("ops", nargs=-1)
@click.option("--gpu", help="Its number or UUID, as for CUDA_VISIBLE_DEVICES.")
@click.option("--rehearse", is_flag=True, help="Use the emulator and the CPU. This is no GPU.")
@click.option("--case", "cases", multiple=True, help="Only these standard cases. Repeatable.")
@click.option("--jobs", type=click.IntRange(1), default=_default_jobs, help="Steps at a time.")
@click.option("--minutes", type=click.FloatRange(0), default=8, show_default=True)
@click.option("--out", type=Path, default=ROOT / "build" / "gpu-check", help="For the logs.")
def main(
    ops: tuple[str, ...],
    gpu: str | None,
    rehearse: bool,
    cases: tuple[str, ...],
    jobs: int,
    minutes: float,
    out: Path,
) -> None:
    if gpu is not None:
        # nvidia-smi numbers them in this order.
        os.environ.update(CUDA_VISIBLE_DEVICES=gpu, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    try:
        operators = list(dict.fromkeys(map(operator_named, ops or OPERATORS)))
        title = "REHEARSAL on the emulator and the CPU, with NO GPU" if rehearse else Gpu().name
    except RoicheckError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    out = out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "PYTHONUNBUFFERED": "1",
        # The steps share the cores.
        **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
    }
    plan, runner = Plan(operators, cases, rehearse, out), Runner(60 * minutes, environment)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: runner.interrupted.set())
    print(f"{title}; logs in {out}", flush=True)
    main_job, checks, benchmarks = map(list, (plan.main_job(), plan.checks(), plan.benchmarks()))
    runner.phase(main_job, 1, MAIN_ENDS)
    runner.phase(checks, jobs, CHECKS_END)
    environment[LOCK_VARIABLE] = str(out / "gpu.lock")
    runner.phase(benchmarks, jobs, BENCH_ENDS)

    steps = main_job + checks + benchmarks
    texts = {
        "table.md": table(title, benchmarks),
        "summary.txt": summary(title, steps, time.monotonic() - runner.started),
    }
    for name, text in texts.items():
        (out / name).write_text(text)
        print(f"\n{text}", end="")
    sys.exit(exit_status(steps))


if __name__ == "__main__":
    main()
