"""Hold the CUDA kernels that sample at arbitrary points to the CPU's, on the emulator.

test_cuda_tap_kernels.py runs this in a process of its own, and gives it the CPU's results:

    python tests/emulate_tap_kernels.py CASES.pickle
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tap_problems as problems
from emulated_calls import emulate


def run(problem, deterministic=False, **how):
    return problem.run("cuda", partial(emulate, **how), deterministic=deterministic)


def check_values(cases):
    for problem, expected in cases:
        for deterministic in True, False:
            for ours, theirs in zip(run(problem, deterministic), expected, strict=True):
                tolerance = 20 * np.finfo(theirs.dtype).eps if theirs.itemsize > 2 else 1e-3
                atol = tolerance * np.nanmax(abs(theirs), initial=0)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, err_msg=problem.op)


def check_invalid_input_stays_in_bounds():
    for build in problems.BUILDERS:
        for invalid in problems.with_invalid_values(build(images=1, channels=6, rows=1)):
            run(invalid, is_valid=False)


def check_the_order_of_threads_changes_no_bit():
    for build in problems.BUILDERS:
        problem = build(images=1, channels=6)
        forwards, backwards = (run(problem, True, is_reversed=each) for each in (False, True))
        assert all(map(np.array_equal, forwards, backwards)), problem.op


if __name__ == "__main__":
    check_values(pickle.loads(Path(sys.argv[1]).read_bytes()))
    check_invalid_input_stays_in_bounds()
    check_the_order_of_threads_changes_no_bit()
