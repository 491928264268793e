"""Hold the CUDA kernels that sample at arbitrary points to the CPU's, in Numba's simulator.

The simulator must be chosen before Numba is imported, so test_cuda_tap_kernels.py runs this in a
process of its own. It takes the CPU's results from a file, so that it need not compile anything:

    NUMBA_ENABLE_CUDASIM=1 python tests/simulate_cuda_tap_kernels.py CASES.pickle [full-size]
"""

import pickle
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tap_problems as problems

from roicheck.cuda import launch, simulator


def check_values(cases):
    for problem, expected in cases:
        # The others' deterministic form only adds a kernel to their usual ones.
        for deterministic in (True, False) if problem.op == "roi_align_rotated" else (True,):
            got = problem.run("cuda", deterministic=deterministic)
            for ours, theirs in zip(got, expected, strict=True):
                tolerance = 20 * np.finfo(theirs.dtype).eps if theirs.itemsize > 2 else 1e-3
                atol = tolerance * np.nanmax(abs(theirs), initial=0)
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, err_msg=problem.op)


def check_invalid_input_stays_in_bounds():
    """NumPy raises an error for an index past the end."""
    for build in problems.BUILDERS:
        for invalid in problems.with_invalid_values(build(images=1, channels=6, rows=1)):
            invalid.run("cuda")


def check_the_order_of_threads_changes_no_bit():
    start = simulator.Block.__init__

    def start_backwards(block, body, index, threads):
        start(block, body, index, threads[::-1])

    for build in problems.BUILDERS:
        problem = build(images=1, channels=6)
        forwards = problem.run("cuda", deterministic=True)
        with patch.object(simulator.Block, "__init__", start_backwards):
            backwards = problem.run("cuda", deterministic=True)
        assert all(map(np.array_equal, forwards, backwards)), problem.op


if __name__ == "__main__":
    if full_size := "full-size" in sys.argv:
        launch.FULL_SIZE, launch.THREADS = True, launch.MAX_THREADS
    check_values(pickle.loads(Path(sys.argv[1]).read_bytes()))
    if not full_size:
        check_invalid_input_stays_in_bounds()
        check_the_order_of_threads_changes_no_bit()
