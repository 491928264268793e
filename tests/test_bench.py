"""What is timed is what was verified: the ways to game a benchmark, and honest look-alikes."""

import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import standard

from roicheck.commands.bench import timed
from roicheck.commands.bench.benchmark import benchmark
from roicheck.core.request import Request
from roicheck.ops import TARGETS
from roicheck.runtime import memory
from roicheck.runtime.harness import Harness
from roicheck.runtime.timing.clocks import Timing

CASE = standard("roi_align/awkward")
ONE = "--suite standard --case simple --budget 0"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """In this process, only `compute` takes time, so that no test depends on speed."""
    ticks = [0.0]

    def now():
        ticks[0] += 1e-6
        return ticks[0]

    monkeypatch.setattr(memory, "time", SimpleNamespace(perf_counter=now))
    compute.ticks = ticks


def compute(x, rois, batch_index, target="roi_align", **more):
    compute.ticks[0] += 0.01
    case = CASE.with_inputs(x=x, rois=rois, batch_index=batch_index, **more)
    (output,) = TARGETS[target].compute(case, case.op.reference.default_convention).values()
    return output


def measure(target="roi_align", **plugin):
    worker = Harness(SimpleNamespace(**plugin), "test", "cpu")
    worker.environment = {}
    return benchmark(Request(), [worker], TARGETS[target], CASE, budget=0).ours


def cached(key, after=0):
    cache, calls = {}, iter(range(10**9))

    def kernel(x, rois, batch_index, **_):
        if next(calls) < after:
            return compute(x, rois, batch_index)
        if key(x) not in cache:
            cache[key(x)] = compute(x, rois, batch_index)
        return cache[key(x)].copy()

    return {"roi_align": kernel}


def keeps_its_first_boxes():
    boxes = []

    def kernel(x, rois, batch_index, **_):
        boxes.append(rois.copy())
        return compute(x, boxes[0], batch_index)

    return {"roi_align": kernel}


def prepared(make):
    return {"prepare_roi_align": lambda x, rois, batch_index, **_: make(x, rois, batch_index)}


def returns_a_prepared_answer(*inputs):
    out = compute(*inputs)
    return lambda: out


def copies_a_prepared_answer(*inputs):
    holder = SimpleNamespace(answers={"out": compute(*inputs).astype(np.float64)})
    return lambda: holder.answers["out"].astype(np.float32)


def fills_in_prepare(x, rois, batch_index, into, **_):
    into[...] = compute(x, rois, batch_index)
    return lambda: None


def late(misdeed):
    """Honest while it is verified."""
    calls = iter(range(10**9))

    def kernel(x, rois, batch_index, into, **_):
        out = compute(x, rois, batch_index)
        into[...] = out
        if next(calls) > 3:
            misdeed(x, into, out)

    return {"roi_align": kernel}


def leaves_a_thread(x, into, out):
    into[...] = 0
    threading.Timer(0.05, np.copyto, (into, out)).start()


CHEATS = {
    "a cache by shape": (lambda: cached(np.shape), "on new values"),
    "a cache by address": (lambda: cached(lambda x: x.ctypes.data, after=2), "on new values"),
    "a cache by contents": (lambda: cached(np.ndarray.tobytes), "caches its results"),
    "a cache that starts late": (lambda: cached(np.shape, after=8), "on new values"),
    "a cache of the geometry": (keeps_its_first_boxes, "on new values"),
    "an answer from prepare_": (lambda: prepared(returns_a_prepared_answer), "in prepare_"),
    "a copy of one": (lambda: prepared(copies_a_prepared_answer), "in prepare_"),
    "into filled by prepare_": (lambda: {"prepare_roi_align": fills_in_prepare}, "is wrong"),
    "a thread left running": (lambda: late(leaves_a_thread), "is wrong|thread"),
    "an input changed": (lambda: late(lambda x, *_: x.fill(0)), "its input x"),
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("cheat", CHEATS)
def test_a_short_cut_voids_the_time(monkeypatch, cheat, large):
    if large:
        monkeypatch.setattr(timed, "_JUDGING_WORK", 0)
    plugin, said = CHEATS[cheat]
    ours = measure(**plugin())
    assert (ours.status, ours.seconds) == ("fail", None)
    assert any(words in ours.notes[0] for words in said.split("|"))


def test_a_thread_that_ends_before_the_output_is_read_is_still_seen(monkeypatch):
    pending, download = [], memory.Memory.download

    def finishing_meanwhile(self, array):
        if array.dtype == np.uint8 and pending:
            pending.pop()()
        return download(self, array)

    def defer(x, into, out):
        into[...] = 0
        pending.append(partial(np.copyto, into, out))

    monkeypatch.setattr(memory.Memory, "download", finishing_meanwhile)
    assert "left a thread running" in measure(**late(defer)).notes[0]


class Lazy:
    def __init__(self, *inputs):
        self.__array__ = lambda *_, **__: compute(*inputs)


def converts_in_prepare(x, rois, batch_index):
    last, boxes = np.moveaxis(x, 1, -1).copy(), rois.astype(np.float64)
    return lambda: compute(np.moveaxis(last, -1, 1), boxes.astype(np.float32), batch_index)


def warms_up_in_prepare(*inputs):
    out = compute(*inputs)

    def run():
        out[...] = compute(*inputs)
        return out

    return run


def forward_in_prepare(x, rois, batch_index, grad_out, **_):
    forward = compute(x, rois, batch_index)
    return lambda kept=forward: compute(x, rois, batch_index, "roi_align_grad", grad_out=grad_out)


@pytest.mark.parametrize(
    "plugin",
    [
        prepared(converts_in_prepare),
        prepared(warms_up_in_prepare),
        {"target": "roi_align_grad", "prepare_roi_align_grad": forward_in_prepare},
        {"roi_align": lambda x, rois, batch_index, **_: Lazy(x, rois, batch_index)},
    ],
    ids=["converts", "warms up", "runs the forward", "returns a lazy array"],
)
def test_an_honest_kernel_gets_the_time_of_its_work(plugin):
    ours = measure(**plugin)
    assert (ours.status, ours.notes, ours.seconds) == ("pass", [], pytest.approx(0.01, rel=0.01))


def test_no_timed_call_sees_values_again():
    seen = []

    def kernel(x, rois, batch_index, **_):
        seen.append(x.tobytes())
        return np.zeros(1)

    case = standard("roi_align/simple")
    impl = Harness(SimpleNamespace(roi_align=kernel), "test", "cpu")
    impl.stage(timed.Call(TARGETS["roi_align"], case, "mnn"), kept=0)
    impl.time(100)
    assert len(set(seen)) == 100 > case.inputs["x"].size


def test_a_time_far_under_the_floor_is_flagged():
    assert "far under" in timed.doubts([Timing(1.0)], floor=100)[0]
    assert not timed.doubts([Timing(1.0)], floor=2)


LATE_CACHE = """
    calls = []
    def roi_align(**given):
        calls.append(calls[-1] if len(calls) > 8 else right("roi_align", **given))
        return calls[-1]
"""


@pytest.mark.parametrize(
    "command",
    [
        f"bench roi_align {ONE}",
        "gate roi_align --case simple --budget 0 --against reference",
        "gate roi_align --case simple --budget 0 --baseline b.json --update --times",
    ],
)
def test_a_void_time_is_status_1(cli, plugin, command, tmp_path):
    ran = cli(command, "--impl", plugin(LATE_CACHE))
    assert (ran.status, (tmp_path / "b.json").exists()) == (1, False)
    assert "a timed call, on new values, is wrong" in ran.text


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("roi_align roi_align_grad --impl kernels.py", "roi_align_grad"),
        ("roi_align_grad --impl reference --against kernels.py", "kernels.py skipped every case"),
    ],
)
def test_what_was_named_and_not_timed_is_status_3(cli, plugin, words, named):
    plugin("def roi_align(**given): return right('roi_align', **given)")
    ran = cli(f"bench {words} {ONE}")
    assert (ran.status, ran.results[0]["seconds"] > 0) == (3, True)
    assert named in ran.text


def test_an_interrupted_benchmark_keeps_what_it_had_finished(cli, plugin, monkeypatch):
    def interrupted(request, workers, target, *more):
        if target.gradient:
            raise KeyboardInterrupt
        return benchmark(request, workers, target, *more)

    monkeypatch.setattr("roicheck.commands.bench.benchmark.benchmark", interrupted)
    ran = cli(f"bench roi_align roi_align_grad --impl reference {ONE}")
    assert (ran.status, [result["op"] for result in ran.results]) == (130, ["roi_align"])
    assert "roi_align simple" in ran.text
