"""`--device cudasim` with Numba."""

from pathlib import Path

import pytest
from sources import failures, line_of, written

NUMBA = """
import numpy as np
from numba import cuda
import helper

ACCEPTS = "no-all"

@cuda.jit(cache=True)
def gather(indices, grad_out, grad_x):
    places = cuda.shared.array(64, np.int32)
    plane, own = cuda.blockIdx.x, cuda.threadIdx.x
    if own < grad_x.shape[1]:
        places[own] = indices[plane, own]
    BARRIER
    if 63 - own < grad_x.shape[1]:
        grad_x[plane, 63 - own] = helper.scaled(grad_out[plane, places[63 - own]])  # RACE

def unpool_grad(indices, grad_out):
    planes = indices.shape[0] * indices.shape[1]
    grad_x = cuda.device_array((planes, indices.size // planes), grad_out.dtype)
    gather[planes, 64](indices.reshape(planes, -1), grad_out.reshape(planes, -1), grad_x)
    return grad_x.reshape(indices.shape)
"""
HELPER = """
from numba import cuda

@cuda.jit(device=True)
def scaled(value):
    return value * {}
"""


def test_numba(cli):
    def run(barrier, gain):
        written("helper.py", HELPER.format(gain))
        source = Path("k.py")
        if not source.exists() or barrier not in source.read_text():
            written("k.py", NUMBA.replace("BARRIER", barrier))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run("cuda.syncthreads()", 1).status == 0
    assert "2 times the right value" in run("cuda.syncthreads()", 2).text
    (check,) = failures(run("pass", 1))
    assert check["message"].startswith("it has a race on the shared array places")
    assert line_of(Path("k.py"), "RACE") in check["message"]


FLOAT16 = """
import numpy as np
from numba import cuda

@cuda.jit(OPTIONS)
def double(halves):
    halves[cuda.threadIdx.x] += halves[cuda.threadIdx.x]  # HARMLESS_READ

def unpool(x):
    halves = cuda.to_device(np.ones(4, np.float16))
    double[1, 4](halves)
    assert halves.copy_to_host().tolist() == [2] * 4
    double[1, 5](halves)
"""


@pytest.mark.parametrize("options", ["", "debug=True, opt=False"])
def test_numbas_float16_is_linked_in_and_keeps_its_lines(cli, options):
    source = written("k.py", FLOAT16.replace("OPTIONS", options))
    (check,) = failures(cli("run --device cudasim --case simple --impl", source))
    assert f"a scratch array at {line_of(source, 'HARMLESS_READ')};" in check["message"]


def test_a_sync_of_numbas_whole_grid_is_our_limit(cli):
    written("helper.py", HELPER.format(1))
    source = written("k.py", NUMBA.replace("BARRIER", "cuda.cg.this_grid().sync()"))
    ran = cli("run --device cudasim --case awkward --impl", source)
    assert ran.status == 3
    assert "syncs its grid" in ran.text
