"""What the emulator reports of faulty kernels, and that it lets right ones be."""

import re
from pathlib import Path

import numpy as np
import pytest
from launching import compiled, on_emulator

from roicheck.emulator.errors import Fault, Trap, Unsupported
from roicheck.emulator.machine import Races
from roicheck.emulator.watch import Watch

SOURCE = Path(__file__).with_name("faults.cu")
X = np.arange(128, dtype=np.float32)

# Each has `@` for the line that its comment marks.
FAULTS = {
    "reads_past_the_end": "it reads past the end of a0 at @; in reads_past_the_end, "
    "thread 63 of block 1 reads element 128 of 128: `float ignored = x[I + 1];",
    "writes_before_the_start": "it writes before the start of a1 at @;",
    "adds_past_the_end": "it updates past the end of a1 at @;",
    "overflows_an_offset": "thread 1 of block 0 writes element 33,554,432 of 128",
    "overruns_a_shared_array": "it writes past the end of the shared array first at @;",
    "overruns_dynamic_shared_memory": "thread 16 of block 0 writes bytes 64 to 67 of 64",
    "overruns_a_local_array": "it reads past the end of the thread's local arrays at @;",
    "is_misaligned": "it makes a misaligned access to a0 at @;",
    "follows_null": "it reads through a null pointer at @;",
    "lacks_a_barrier": "thread 32 of block 0 reads bytes 0 to 3 of 256, which thread 0 writes, "
    "with no barrier between",
    "lacks_the_second_barrier": "it has a race on the shared array tile, between the",
    "relies_on_lockstep": "it has a race on the shared array tile, between the read at @ and",
    "syncs_the_wrong_lanes": "it has a race on the shared array tile",
    "adds_without_an_atomic": "thread 0 of block 1 reads element 0 of 128, which thread 0 of "
    "block 0 writes, and blocks run in any order",
    "writes_two_values": "it has a race on a1, between the write at @ and the write at @;",
    "clears_while_others_add": "between the atomic update at @ and the write at",
    "reads_while_others_add": "it has a race on the shared array count",
    "races_on_half_of_a_word": "it has a race on a1, between the write at @ and",
    "overwrites_what_was_read": "it has a race on a1, between the write at @ and the read",
    "lacks_a_fence": "it has a race on a1, between the read at @ and the write",
    "adds_between_two_atomics": "it has a race on a1, between the read at @ and the write at @",
    "waits_for_its_copy_after_the_barrier": "it has a race on the shared array tile",
    "has_a_barrier_in_each_branch": "it has a divergent barrier at @;",
    "goes_round_a_barrier": "thread 0 of block 0 waits there, and thread 40 has gone round it",
    "loops_unevenly_over_a_barrier": "it has a divergent barrier at @;",
    "is_not_in_its_mask": "thread 16 of block 0 is not in its own mask 0xffff",
    "names_lanes_that_never_come": "waits with the mask 0xffffffff for thread 16, which is held up",
    "waits_for_nobody": "it waits for ever at @;",
}
UNWRITTEN = {
    "reads_unwritten_shared_memory": "a part of the shared array tile that was never written",
    "does_not_wait_for_its_copy": "before it has waited for its cp.async",
    "shuffles_from_a_lane_that_has_ended": "thread 36 of block 0 reads lane 8, which has ended",
}
SUMS = re.findall(r"KERNEL\((sums_\w+)", SOURCE.read_text())


@pytest.fixture(autouse=True)
def watch(monkeypatch):
    monkeypatch.setattr(Watch, "current", Watch())
    return Watch.current


def run(name, grid=2, block=64, shared_bytes=64):
    out = np.zeros(128, np.float32)
    on_emulator(compiled(SOURCE), name, grid, block, X.copy(), out, shared_bytes=shared_bytes)
    return out


def line_of(name):
    (number,) = (n for n, text in enumerate(SOURCE.open(), 1) if text.endswith(f"// {name}\n"))
    return f"faults.cu:{number}"


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_with_its_line(name):
    with pytest.raises(Fault) as caught:
        run(name)
    assert FAULTS[name].replace("@", line_of(name)) in str(caught.value)
    assert re.search(rf"{line_of(name)}\b", str(caught.value))


@pytest.mark.parametrize("name", [name for name in FAULTS if not name.startswith("waits")])
def test_a_fault_is_found_in_either_order(name, watch):
    watch.is_reversed = True
    with pytest.raises(Fault):
        run(name)


@pytest.mark.parametrize("name", UNWRITTEN)
def test_a_read_of_what_was_never_written_is_noted_and_can_be_filled(name, watch):
    poisoned = run(name)
    ((line, message),) = watch.unwritten_reads.items()
    assert str(line) == line_of(name)
    assert UNWRITTEN[name] in message
    watch.filler, watch.filled_line = 0x7B, line
    assert run(name).max() > 1e36 > np.nan_to_num(poisoned).max()


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize("name", SUMS)
def test_a_right_sum_raises_no_alarm(name, is_reversed, watch):
    watch.is_reversed = is_reversed
    assert np.array_equal(run(name), X.reshape(2, 64).sum(1).repeat(64))
    assert not watch.unwritten_reads


@pytest.mark.parametrize("is_reversed", [False, True])
def test_what_only_seems_wrong_raises_no_alarm(is_reversed, watch):
    watch.is_reversed = is_reversed
    assert run("has_a_fence").sum() == X.sum() + X[64 * is_reversed :][:64].sum()
    assert run("returns_early")[:64].tolist() == [*range(39, -1, -1), *[0] * 24]
    assert run("moves_down_in_place")[:3].tolist() == [7, 7, 0]
    assert set(run("loads_three_as_four")) == {10}
    assert run("writes_neighbouring_bytes").view(np.uint8)[:128].tolist() == [*range(1, 129)]
    assert run("sets_a_flag_from_every_thread")[0] == 1
    assert run("tests_before_an_atomic").view(np.int32)[0] == 127
    assert set(run("aggregates_in_the_active_lanes")[:64:3]) == {11}


def test_writes_may_be_allowed_to_race_with_each_other_but_not_with_reads(watch):
    watch.races = Races.READS
    assert run("writes_two_values")[0] == 64
    watch.is_reversed = True
    assert run("writes_two_values")[0] == 0
    with pytest.raises(Fault, match="race"):
        run("adds_without_an_atomic")


def test_a_kernel_can_stop_itself():
    with pytest.raises(Trap, match=rf"{line_of('asserts')};.* thread 36 of block 1 says: x\["):
        run("asserts")
    with pytest.raises(Trap, match=line_of("traps")):
        run("traps")


def test_waiting_for_a_later_block_is_our_limit():
    with pytest.raises(Unsupported, match=line_of("waits_for_a_later_block")):
        run("waits_for_a_later_block")


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"grid": 0}, r"its grid is \(0, 1, 1\)"),
        ({"grid": (1, 65536)}, "its grid is"),
        ({"block": 1025}, "its block is"),
        ({"block": (1, 1, 65)}, "its block is"),
        ({"block": (32, 33)}, "1,056 threads"),
        ({"shared_bytes": 48 * 1024 - 255}, "may have 48,896"),
    ],
)
def test_a_launch_that_a_gpu_would_refuse(sizes, reason):
    with pytest.raises(Fault, match=f"a GPU would refuse the launch of sums_in_a_tree; .*{reason}"):
        run("sums_in_a_tree", **sizes)
