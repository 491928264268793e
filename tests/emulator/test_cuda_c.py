"""What nvcc makes of CUB, wmma, 16-bit types, libm and printf."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from launching import compiled, on_emulator, on_gpu
from matrix_kernels import TYPES

from roicheck.emulator.errors import Unsupported

SOURCE = Path(__file__).with_name("library.cu")
PRODUCTS = re.findall(
    r"^PRODUCT\((\w+), (\d+), (\d+), (\d+), .*, (\w+), (\w+), (\w+)\)", SOURCE.read_text(), re.M
)


@pytest.fixture(params=[on_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)])
def run(request):
    return lambda name, *arguments: request.param(compiled(SOURCE), name, 1, *arguments)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_cubs_block_primitives(run, rng):
    keys = rng.integers(-(10**6), 10**6, 256, np.int32)
    right, scanned, total = np.sort(keys), np.empty_like(keys), np.empty(1, np.int32)
    run("block_primitives", 128, keys, scanned, total)
    assert np.array_equal(keys, right)
    assert np.array_equal(scanned, right.cumsum() - right)
    assert total == right.sum()


def test_cubs_warp_primitives_and_cooperative_groups(run, rng):
    x = rng.integers(-99, 99, (2, 32)).astype("f4")
    scanned, totals, tile_totals = np.empty_like(x), np.empty(2, "f4"), np.empty(64, "f4")
    run("warp_primitives", 64, x, scanned, totals, tile_totals)
    assert np.array_equal(scanned, x.cumsum(1))
    assert np.array_equal(totals, x[:, :7].sum(1))
    assert np.array_equal(tile_totals, x.reshape(8, 8).sum(1).repeat(8))


@pytest.mark.parametrize("words", PRODUCTS, ids="_".join)
def test_wmma(run, rng, words):
    (of_inputs, of_sums), (m, n, k) = words[0].split("_"), map(int, words[1:4])
    stored = [
        rng.integers(-7, 8, (32, 32)).astype(TYPES[t]) for t in (of_inputs, of_inputs, of_sums)
    ]
    a, b, c = (s if order == "row" else s.T for s, order in zip(stored, words[4:], strict=True))
    right = c.astype("f8")
    right[:m, :n] += a[:m, :k].astype("f8") @ b[:k, :n].astype("f8")
    run("_".join(words), 32, *stored)
    assert np.array_equal(c, right)


def test_pairs_of_16_bit_numbers(run, rng):
    a = rng.integers(-4, 5, (32, 2)).astype("f2")
    b = rng.normal(size=(32, 2)).astype(ml_dtypes.bfloat16)
    sums, products = np.zeros(2, "f2"), np.empty_like(b)
    run("narrow_types", 32, a, b, sums, products)
    assert np.array_equal(sums, (a * a + np.maximum(a, 0)).sum(0))
    assert np.array_equal(products, b * (b + b))


def test_libms_functions_are_as_exact_as_nvidia_documents(run, rng):
    x, single, double = (
        rng.uniform(-4, 4, 64).astype("f4"),
        np.empty((64, 7), "f4"),
        np.empty((64, 7)),
    )
    run("functions", 64, x, single, double)
    for got, type, scale in (single, np.float32, 1e6), (double, np.float64, 1e12):
        d, square, angle = (
            each.astype("f8") for each in (x, type(x) * type(x), type(x) * type(scale))
        )
        erf = [math.erf(each) for each in d]
        right = np.exp(d), np.log(square), np.sin(angle), np.tanh(d), erf, 2.5**d, np.fmod(d, 0.75)
        np.testing.assert_array_max_ulp(got, np.transpose(right).astype(type), 4)


def test_printf_and_initialised_variables(capfd):
    on_emulator(compiled(SOURCE), "prints", 1, 2, np.float32(1.5))
    assert capfd.readouterr().out.splitlines() == [
        "first: 2  | 1.50|-1099511627776|0xff|a|100%",
        "second: 3  | 1.50|-1099511627776|0xff|b|100%",
    ]


def test_recursion_is_our_limit():
    with pytest.raises(Unsupported, match=r"recursive or external function .*fibonacci"):
        on_emulator(compiled(SOURCE), "recurses", 1, 1, np.int32([10]))
