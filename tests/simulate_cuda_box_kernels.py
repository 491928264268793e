"""Watch the CUDA kernels of nms and box_iou_rotated for stray accesses and races.

The simulator must be chosen before Numba is imported, so test_box_kernels.py runs this in a process
of its own. "small" has the simulator's block size, and "full" a GPU's:

    NUMBA_ENABLE_CUDASIM=1 python tests/simulate_cuda_box_kernels.py small|full
"""

import sys

import numpy as np
from helpers import accepts, standard
from watched_memory import watching

from roicheck.cuda import launch
from roicheck.impls.bundled import launcher
from roicheck.ops import TARGETS


def simulated(case):
    (spec,) = case.op.outputs(case).values()
    into = np.full(spec.shape, 77, spec.dtype)
    launcher(TARGETS[case.op.name], "cudasim")(**case.inputs, **case.attrs, into=into)
    return into


def with_invalid_values(case):
    inputs = {name: array.copy() for name, array in case.inputs.items()}
    for array in inputs.values():
        odd = [np.nan, np.inf, -np.inf, 3e38] if array.dtype.kind == "f" else [-(2**31), 2**31 - 1]
        array.flat[::3] = odd
    return case.with_inputs(**inputs)


if __name__ == "__main__":
    if sys.argv[1] == "full":
        launch.FULL_SIZE, launch.THREADS = True, launch.MAX_THREADS
    with watching():
        for case in map(standard, ["nms/long_chain", "box_iou_rotated/many_turns"]):
            assert accepts(case.op.name, case, simulated(case)), case.id
        if not launch.FULL_SIZE:
            case = standard("nms/tied_scores")
            assert accepts("nms", case, simulated(case))
            for case in map(standard, ["nms/chain", "box_iou_rotated/awkward"]):
                simulated(with_invalid_values(case))
