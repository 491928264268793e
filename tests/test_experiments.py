"""Conditions and causes that come from changing one thing at a time."""

import math
from types import SimpleNamespace

import pytest
import torch

from roicheck import Mismatch, assert_matches
from roicheck.checks.diagnosis import search
from roicheck.checks.diagnosis.conclusion import conclude
from roicheck.checks.verify import verify
from roicheck.core.request import Request
from roicheck.core.strategies import build_case
from roicheck.ops import declared, target_named
from roicheck.runtime.harness import Harness


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    """These findings do not come from the search for hypotheses, which takes most of the time."""
    monkeypatch.setattr(search.Search, "run", lambda *_: [])


def rand(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(math.prod(shape)))


def found(kernel, reference, *inputs, **options):
    with pytest.raises(Mismatch) as failure:
        assert_matches(kernel, reference, *inputs, **options)
    return [*failure.value.result.causes, *failure.value.result.conditions]


def product(a, b):
    return a @ b


def shifted(x, by=0, twice=False):
    return x.roll(by, -1) * (1 + twice)


def test_a_probe_names_the_one_input_that_matters():
    (line,) = found(lambda a, b: a * b.abs(), lambda a, b: a * b, rand(3, 9), rand(3, 9))
    assert line.endswith("but not on values of either sign in b")


def test_values_that_only_bring_an_error_out_are_no_condition():
    def rounded(a, b):
        return (a @ b) * (1 + 1e-3 * (a.min() < 0) * torch.arange(4).sin())

    assert found(rounded, product, rand(4, 9), rand(9, 4)) == []


def test_the_end_of_a_sum_that_is_left_out():
    lines = found(lambda a, b: a[:, :32] @ b[:32], product, rand(3, 37), rand(37, 4))
    assert lines == ["it uses only the first 32 of the 37 along a.shape[1]"]


def test_an_overflow_is_not_taken_for_an_unused_input():
    (line,) = found(lambda x: x.exp().log1p(), lambda x: x.logaddexp(0 * x), rand(4, 50))
    assert line.startswith("it is right on the given inputs, but not on values that rise")


def test_an_attribute_that_is_off_by_one():
    lines = found(lambda x, by: x.roll(by + 1, -1), shifted, rand(3, 9), by=4)
    assert lines == ["behaves as if it uses by + 1"]


def test_an_attribute_that_the_fault_needs():
    lines = found(lambda x, twice: x + twice * x * x, shifted, rand(3, 9), twice=True)
    assert lines == ["it is wrong with twice=True but right with twice=False"]


def test_a_value_that_switches_an_input_off_is_no_condition():
    def kernel(a, b, scale):
        return a + scale * b.sin()

    assert not found(kernel, lambda a, b, scale: a + scale * b, rand(3, 9), rand(9), scale=0.5)


def test_masked_lanes_that_count():
    def kernel(x):
        return torch.nn.functional.pad(x, (0, 7)).softmax(-1)[:, :25]

    (line,) = found(kernel, lambda x: x.softmax(-1), rand(3, 25))
    assert line == "behaves as if x.shape[1] is padded to 32 with zeros, and those count"


def test_without_probes_the_kernel_gets_only_the_callers_arguments():
    x = rand(3, 40)

    def kernel(given, twice):
        seen.append(twice and torch.equal(given, x))
        return 2 * given + (torch.arange(40) >= 32)

    seen = []
    lines = found(kernel, shifted, x, twice=True, probes=False)
    assert all(seen)
    assert lines == ["wrong only from index 32 on along x.shape[1]"]


OPERATORS = """
from roicheck import Tensor, operator

@operator(inputs={"q": Tensor("heads width"), "k": Tensor("kv_heads width")}, arrays="numpy")
def scores(q, k):
    return q @ k.T
"""


def conditions(tmp_path, is_wrong, *cases):
    """Of a kernel that is wrong where `is_wrong(q, k)`, on cases with these settings."""
    (path := tmp_path / "operators.py").write_text(OPERATORS)
    declared.use((path,))
    target = target_named("scores")

    def scores(q, k):
        return q @ k.T * (1 + int(is_wrong(q, k)))

    plugin = SimpleNamespace(scores=scores, ACCEPTS="no-all")
    impl, request = Harness(plugin, "test", "cpu"), Request(checks=("reference",))
    suite = target.op.samples.suite
    samplers = (
        suite.sampler(dict(zip(suite.axes, sizes, strict=True)), {}, values)
        for *sizes, values in cases
    )
    built = (build_case(f"scores/{at}", target.op, s, seed=0) for at, s in enumerate(samplers))
    results = [verify(request, impl, target, case, alone=False) for case in built]
    conclude(results, impl)
    declared.use(())
    return next(result for result in results if result.failed).conditions


SIZES = [(h, w, kv, "ordinary") for h in (2, 3, 5, 8) for kv in (2, 3, 5, 8) for w in (4,)]


def test_one_axis_that_exceeds_another(tmp_path):
    assert conditions(tmp_path, lambda q, k: len(q) > len(k), *SIZES) == [
        "fails only when heads > kv_heads: 6 of 6 such cases fail, and none of the 10 without that"
    ]


def test_a_lone_failure_is_traced_to_the_input_that_matters(tmp_path):
    (line,) = conditions(tmp_path, lambda q, k: abs(k).max() > 10, *SIZES, (5, 4, 3, "large"))
    assert line.startswith("fails only when the largest magnitude in k is 10 or more")
    assert " q " not in line


def test_a_lone_failure_is_traced_to_the_size_at_which_it_begins(tmp_path):
    (line,) = conditions(tmp_path, lambda q, k: q.shape[1] > 64, *SIZES, (3, 300, 5, "ordinary"))
    assert line.startswith("fails only when width > 64")
