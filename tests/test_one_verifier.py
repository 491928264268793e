"""`run`, `assert_correct` and `assert_matches` give the same kernels the same verdicts."""

import runpy
import sys
import warnings
from functools import cache, partial

import pytest
from helpers import ROOT

import roicheck
from roicheck.ops import declared

torch = pytest.importorskip("torch")

from roicheck.references.estimation.in_torch import from_numpy  # noqa: E402

CALLS = ROOT / "tests" / "calls"
OPERATORS = CALLS / "operators.py"
NAMES = [op.name for op in declared.load(OPERATORS)]
CASE = "all_long"


@cache
def contents(file):
    sys.path.insert(0, str(CALLS))
    try:
        return runpy.run_path(str(CALLS / file))
    finally:
        sys.path.remove(str(CALLS))


@cache
def case_of(name):
    (case,) = roicheck.cases(name, operators=OPERATORS, cases=CASE)
    return case


@cache
def ran(plugin):
    return roicheck.run(operators=OPERATORS, impl=CALLS / plugin, cases=f"*/{CASE}")


def by_run(plugin, name):
    results = [result for result in ran(plugin) if result.operator == name]
    assert len(results) == len(case_of(name).op.targets)
    assert all(result.status in ("pass", "fail") for result in results), results
    return "fail" if any(r.failed for r in results) else "weak" if results[0].weak else "pass"


def by_assert_correct(plugin, name):
    case = case_of(name)
    try:
        results = [roicheck.assert_correct(CALLS / plugin, t.name, case) for t in case.op.targets]
    except AssertionError:
        return "fail"
    return "weak" if results[0].weak else "pass"


def by_assert_matches(plugin, name):
    case, reference = case_of(name), contents("operators.py")[name]
    tensors = {key: from_numpy(case.inputs[key]) for key in case.signature.inputs}
    for key, tensor in case.signature.inputs.items():
        tensors[key] = torch.view_as_complex(tensors[key]) if tensor.is_complex else tensors[key]
        tensors[key].requires_grad_(tensor.has_gradient)
    is_module = isinstance(reference, torch.nn.Module)
    positional, named = (
        ([tensors["x"]], {}) if is_module else ([], case.signature.arguments(tensors))
    )
    scratch = contents(plugin)["SCRATCH"].get(name, ())
    try:
        result = roicheck.assert_matches(
            contents(plugin)[name], reference, *positional, **named, **case.attrs, scratch=scratch
        )
    except AssertionError:
        return "fail"
    return "weak" if result.weak else "pass"


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("plugin", "verdict"), [("right.py", "pass"), ("wrong.py", "fail")])
def test_every_route_gives_the_right_verdict(plugin, verdict, name):
    verdicts = [route(plugin, name) for route in (by_run, by_assert_correct, by_assert_matches)]
    assert verdicts == [verdict] * 3


LOOSE = """
import numpy as np
from roicheck import Tensor, operator

@operator(inputs={"x": Tensor("64", grad=False)}, arrays="numpy")
def cancelling(x):
    return (x + 300000.1) - 300000.1

@operator(inputs={"x": Tensor("64", grad=False)}, arrays="numpy")
def positive(x):
    return x > 0
"""


def mostly_zero(x):
    return x * (abs(x) == abs(x).max())


def inverted(x):
    return x <= 0


@pytest.mark.parametrize(
    ("name", "kernel", "options", "verdict"),
    [("cancelling", mostly_zero, {}, "weak"), ("positive", inverted, {"atol": 1}, "fail")],
)
def test_loose_bounds_count_the_same_on_every_route(tmp_path, name, kernel, options, verdict):
    (file := tmp_path / "loose.py").write_text(LOOSE)
    (case,) = roicheck.cases(name, operators=file, cases="simple")
    reference = runpy.run_path(str(file))[name]

    def judged(route, *arguments, **more):
        try:
            with warnings.catch_warnings(action="ignore"):
                result = route(*arguments, **more, **options)
        except AssertionError:
            return "fail"
        except roicheck.Unavailable:
            return "weak"
        (result,) = result if isinstance(result, list) else [result]
        return "weak" if result.weak and not result.failed else result.status

    # Only the given input is tried: in float64, or on a probe's values, nothing would cancel.
    run = partial(roicheck.run, operators=file, impl=kernel, cases="simple")
    assert judged(run, name, checks="reference") == verdict
    assert judged(roicheck.assert_correct, kernel, name, case, checks="reference") == verdict
    x = case.inputs["x"]
    assert judged(roicheck.assert_matches, kernel, reference, x, probes=False) == verdict


NORMS = """
from torch.nn import functional as F
from roicheck import Tensor, operator

@operator(inputs={"x": Tensor("n c w")})
def group_norm(x):
    return F.group_norm(x, 1)

@operator(inputs={"x": Tensor("n c")})
def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)
"""


def test_a_norm_of_torch_may_refuse_some_drawn_cases(tmp_path):
    (file := tmp_path / "norms.py").write_text(NORMS)
    for op in declared.load(file):
        names = [case.id for case in roicheck.cases(op.name, operators=file)]
        assert "unit_sizes" in op.refused
        assert len(names) == len(op.samples.standard) - len(op.refused) > 25
