"""Each instruction against the PTX manual and, where there is one, against a GPU."""

import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import matrix_kernels
import numpy as np
import pytest
from instruction_kernels import FLOATS, kernel_text, random_bits, results, table_of, to_bits
from launching import HEADER, on_emulator, on_gpu
from ptx_examples import EXAMPLES, Example

from roicheck.emulator.errors import Unsupported
from roicheck.emulator.instructions.operation import HANDLERS
from roicheck.runtime.compiling import find_nvcc

LAUNCHES = [on_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)]
# Any input is valid for these, and has one right result. A divisor of 0 has none.
ON_ANY_INPUT = [
    example
    for example in EXAMPLES
    if example.is_exact and not re.search(r"sync|brx|cp\.|(div|rem)\.[su]|fns|bf[ei]", example.code)
]


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_an_instruction_gives_what_the_manual_says(example, launch):
    inputs, right = table_of(example)
    got = results(launch, example, inputs)
    if launch is on_gpu and not example.is_exact:
        assert np.abs(got.astype(np.int64) - right.astype(np.int64)).max() <= 4
    else:
        assert list(map(hex, got)) == list(map(hex, right))


@pytest.mark.parametrize("launch", LAUNCHES)
@pytest.mark.parametrize("form", matrix_kernels.FORMS, ids=str)
def test_mma_follows_the_manuals_fragments(form, launch):
    np.testing.assert_array_equal(*matrix_kernels.product(launch, form))


def compare_with_the_driver(example):
    rng = np.random.default_rng(0)
    columns = [random_bits(rng, type, 1024) for type in example.types[1:]]
    inputs = np.array(columns, np.uint64).reshape(-1, 1024).T
    ours, theirs = (results(launch, example, inputs) for launch in (on_emulator, on_gpu))
    differing = [
        [*map(hex, (*inputs[i], ours[i], theirs[i]))] for i in np.flatnonzero(ours != theirs)
    ]
    assert not differing[:5], "the inputs, the emulator's result and the GPU's"


@pytest.mark.gpu
@pytest.mark.parametrize("example", ON_ANY_INPUT, ids=str)
def test_the_emulator_has_a_gpus_bits(example):
    compare_with_the_driver(example)


def test_that_comparison_runs_through_a_driver():
    """The stand-in takes the GPU's place, so this shows only that the comparison itself works."""
    script = (
        "from roicheck.emulator import stand_in; stand_in.load(); import test_instructions as t;"
        "list(map(t.compare_with_the_driver, t.ON_ANY_INPUT[::10]))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, check=True)


def test_the_examples_are_valid_for_sm_80(tmp_path):
    texts = [kernel_text(each, f"example{i}") for i, each in enumerate(EXAMPLES)]
    texts += [matrix_kernels.kernel_text(f, f"mma{i}") for i, f in enumerate(matrix_kernels.FORMS)]
    (tmp_path / "all.ptx").write_text(HEADER + "\n".join(texts))
    subprocess.run([find_nvcc(), "-cubin", "-arch=sm_80", "all.ptx"], cwd=tmp_path, check=True)


def test_every_opcode_has_an_example():
    shown = {word for each in EXAMPLES for word in re.findall(r"([a-z]\w*)[. ;]", each.code)}
    # test_cuda_c.py has these, since they need more than a few lines of PTX.
    elsewhere = {"mma", "wmma", "call", "ret", "trap"}
    assert {opcode for opcode, _ in HANDLERS} - shown == elsewhere


def rounded(exact, type, mode):
    """A fraction in a type, found by stepping from the nearest value to its neighbours."""
    kind = FLOATS[type]
    near = kind(float(exact))
    around = [np.nextafter(near, kind(-np.inf)), near, np.nextafter(near, kind(np.inf))]
    low = max(each for each in around if Fraction(float(each)) <= exact)
    high = min(each for each in around if Fraction(float(each)) >= exact)
    nearest = min(low, high, key=lambda x: (abs(Fraction(float(x)) - exact), to_bits(x, type) % 2))
    return {"rn": nearest, "rm": low, "rp": high, "rz": low if exact > 0 else high}[mode]


@pytest.mark.parametrize(
    "code",
    [
        *(
            f"{name}.{mode}.f32"
            for name in ("add", "mul", "div", "fma")
            for mode in ("rz", "rm", "rp")
        ),
        *("fma.rm.f64", "div.rp.f64", "fma.rn.f16", "fma.rn.bf16"),
        *(f"cvt.{mode}.{type}.f64" for mode in ("rn", "rz", "rm", "rp") for type in ("f16", "f32")),
        *("cvt.rn.bf16.f32", "cvt.rz.bf16.f32"),
    ],
)
def test_rounding_agrees_with_exact_fractions(code):
    name, mode, *types = code.split(".")
    exact = {"add": lambda a, b: a + b, "mul": lambda a, b: a * b, "div": lambda a, b: a / b}
    exact = (exact | {"fma": lambda a, b, c: a * b + c, "cvt": lambda a: a})[name]
    count, rng = exact.__code__.co_argcount, np.random.default_rng(1)
    numbers = rng.uniform(1, 2, (256, count)) * rng.choice([-1, 1], (256, count))
    numbers = (numbers * 2.0 ** rng.integers(-22, 6, numbers.shape)).astype(FLOATS[types[-1]])
    rows = [
        (*row, rounded(exact(*map(Fraction, map(float, row))), types[0], mode)) for row in numbers
    ]
    operands = ", ".join("dabc"[: 1 + count])
    example = Example(f"{code} {operands}", [types[0], *[types[-1]] * count], rows, True)
    inputs, right = table_of(example)
    magnitude = np.uint64(2 ** (np.dtype(FLOATS[types[0]]).itemsize * 8 - 1) - 1)
    got = results(on_emulator, example, inputs)
    np.testing.assert_array_equal(*(np.where(bits & magnitude, bits, 0) for bits in (got, right)))


@pytest.mark.parametrize(
    "code",
    [
        "tex.1d.v4.s32.s32 {d, t, u, r}, [g, {t}]",
        "vabsdiff4.u32.u32.u32 d, t, t, t",
        "prmt.b32.f4e d, t, t, t",
        "cvt.rn.satfinite.e4m3x2.f32 d, t, t",
        "mbarrier.init.shared.b64 [s], 1",
        "bar.arrive 1, 64",
        "add.s16x2 d, t, t",
        "wgmma.fence.sync.aligned",
    ],
)
def test_an_unknown_instruction_is_named_once_it_is_reached(code):
    example = Example(f"mov.u32 d, 7; @a {code}", ["u32", "pred"], [], True)
    assert results(on_emulator, example, [[0]]) == [7]
    with pytest.raises(Unsupported, match=f"the instruction {code.split()[0]}, at PTX:"):
        results(on_emulator, example, [[1]])
