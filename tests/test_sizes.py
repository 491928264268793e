"""Sizes past the usual caps, and offsets past 2^24 and 2^31."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, answer, standard

import roicheck
from roicheck import kernels
from roicheck.checks.verify import verify
from roicheck.core.account import Account
from roicheck.core.padding import tail
from roicheck.core.request import Request
from roicheck.core.strategies import build_case
from roicheck.core.tensors import Spec
from roicheck.core.validation import revalidate
from roicheck.host import environment
from roicheck.ops import OPERATORS, REGISTRY, TARGETS
from roicheck.runtime import bundled
from roicheck.runtime.guards import Arena, Guarded, Padded
from roicheck.runtime.harness import Harness
from roicheck.runtime.memory import Memory

SIMPLE = standard("roi_align/simple")


def huge(op, name="sparse"):
    return build_case(f"{op}/{name}", OPERATORS[op], OPERATORS[op].samples.huge[name], seed=0)


def verdict(kernel, case=SIMPLE, name="roi_align", accepts="", **options):
    """The result, without the search for a cause, which is slow on millions of elements."""
    impl = Harness(SimpleNamespace(ACCEPTS=accepts, **{name: kernel}), "test", "cpu")
    return verify(Request(**options), impl, TARGETS[name], case, diagnose=False)


@pytest.mark.parametrize("op", REGISTRY.builtin, ids=str)
def test_padding_leaves_the_answer_for_a_cases_own_entries(op):
    case = standard(f"{op.name}/{'nhwc_' * (op.name == 'temporal_shift')}awkward")
    paddings = list(op.samples.paddings(case))
    assert paddings or op.name in ("nms", "distribute_fpn_proposals")
    for padding in paddings:
        longer = revalidate(case.padded(replace(padding, count=3 * padding.step)))
        for target in op.targets:
            padded = target.compute(longer, op.reference.default_convention)
            for name, own in target.compute(case, op.reference.default_convention).items():
                np.testing.assert_allclose(tail(padded[name], own.shape), own, atol=1e-6)


@pytest.mark.parametrize(("cap", "named"), [(4096, "4,096"), (65535, "65,536"), (2**20, None)])
def test_a_cap_on_boxes_fails_without_being_asked_for(cap, named):
    def capped(**given):
        out = kernels.roi_align(**given)
        out[cap:] = 0
        return out

    result = verdict(capped)
    assert result.failures == (["many"] if named else [])
    assert not named or f"more than {named} along the box axis" in result.diagnosis[0]
    assert verdict(capped, accepts="no-many").status == "pass"


def test_a_cap_on_the_boxes_of_a_gradient():
    def capped(x, rois, batch_index, grad_out, **attributes):
        first = slice(65535)
        return kernels.roi_align_grad(
            x, rois[first], batch_index[first], grad_out[first], **attributes
        )

    assert verdict(capped, name="roi_align_grad", checks=("many",)).failures == ["many"]


@pytest.mark.parametrize("layout", ["NHWC", "C4NHW4"])
def test_padding_reaches_a_c_kernel_in_its_layout(layout):
    example = ROOT / "examples/roi_align.c"
    results = roicheck.run(impl=example, cases="simple", checks="many", layout=layout)
    assert [result.status for result in results] == ["pass", "pass"]


def test_an_unpool_that_counts_a_planes_inputs_in_16_bits():
    def wrapping(x, indices, output_size, **_):
        out, first = np.zeros(np.prod(output_size), x.dtype), slice(np.uint16(x.size & 0xFFFF))
        out[indices.ravel()[first]] = x.ravel()[first]
        return out.reshape(1, 1, *output_size)

    assert (
        verdict(wrapping, standard("unpool/simple"), "unpool", checks=("reference",)).status
        == "pass"
    )
    assert verdict(wrapping, standard("unpool/inputs_past_16_bits"), "unpool").failed


def test_an_offset_in_a_plane_that_is_kept_in_a_float():
    case = huge("roi_pool", "plane_past_24_bits")
    right = answer("roi_pool_grad", case)
    (offset,) = np.flatnonzero(right)
    assert offset > 2**24 and int(np.float32(offset)) != offset
    moved = np.roll(right, int(np.float32(offset)) - offset)
    assert verdict(lambda **_: moved, case, "roi_pool_grad", checks=("reference",)).failed


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(environment, "free_memory", lambda: 10**9)


def test_the_huge_suite_says_what_it_needs_and_is_then_incomplete(little_memory):
    request, impl = Request(suite="huge"), Harness(bundled.builtin("cpu"), "numba", "cpu")
    account = Account(request)
    account.add(verify(request, impl, TARGETS["unpool"], huge("unpool")))
    assert account.exit_status == 3
    assert "it needs 10.3 GB of memory, and 1.0 GB is free" in str(account.omissions[0])


def test_arrays_that_are_only_read_may_be_larger_than_the_memory():
    own = Guarded("x", Spec((2, 8), np.dtype(np.float32)), "nan", np.ones((2, 8), np.float32))
    padded = Padded(own, (2**35, 8), "nan")
    arena = Arena(Memory(), [padded])
    assert padded.array.nbytes == 2**40
    assert padded.array[[0, -3, -2, -1], 0].tolist() == [0, 0, 1, 1]
    assert not list(padded.corruption(arena.download()))


@pytest.mark.parametrize(("narrowed", "bits"), [(np.float32, 24), (np.int32, 31), (np.int64, None)])
def test_offsets_into_x_are_tried_past_24_and_31_bits(monkeypatch, narrowed, bits):
    """The kernel reads only the image that it needs, so x takes no memory."""
    case = huge("roi_align")
    on_images = [padding for padding in case.op.samples.paddings(case) if padding.axis == "image"]
    monkeypatch.setattr(type(case.op.samples), "paddings", lambda _, case: on_images)

    def gathering(x, rois, batch_index, **attributes):
        size = x[0].size
        offsets = batch_index.astype(np.int64)[:, None] * size + np.arange(size)
        images = x.reshape(-1).take(offsets.astype(narrowed).astype(np.int64), mode="clip")
        own = images.reshape(len(rois), *x.shape[1:])
        return kernels.roi_align(own, rois, np.arange(len(rois)), **attributes)

    result = verdict(gathering, case, suite="huge", checks=("reference",))
    assert result.failures == (["huge"] if bits else [])
    assert not bits or f"offsets past 2^{bits} in x" in result.diagnosis[0]


def test_a_declared_operator_is_padded_only_where_its_entries_are_apart(tmp_path):
    (file := tmp_path / "declared.py").write_text(
        "import numpy as np\n"
        "from roicheck import Size, Tensor, operator\n"
        "x = {'x': Tensor('rows width', grad=False)}\n"
        "def declare(name, function, inputs=x, **more):\n"
        "    operator(name=name, inputs=inputs, arrays='numpy', **more)(function)\n"
        "declare('by_row', lambda x: x - x.sum(1, keepdims=True))\n"
        "declare('by_column', lambda x: x - x.mean(0))\n"
        "declare('by_position', lambda x: x + (np.arange(len(x)) > 99)[:, None])\n"
        "declare('limited', lambda x: -x, sizes={'rows': Size(most=4000)})\n"
        "declare('positive', lambda x: 1 / x, {'x': Tensor('rows', values=(1, 2), grad=False)})\n"
    )
    names = ("by_row", "by_column", "by_position", "limited", "positive")
    cases = roicheck.cases(*names, operators=file, cases="simple")
    assert [case.op.name for case in cases if list(case.op.samples.paddings(case))] == ["by_row"]
