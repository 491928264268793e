"""Views, other types, inf, NaN and invalid input, and what a failure on them counts for."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import answer, box_case, judge, standard

import roicheck
from roicheck.checks.verify import verify
from roicheck.commands.selftest import score
from roicheck.core import views
from roicheck.core.request import Request
from roicheck.core.tensors import Spec
from roicheck.core.variants import ORDINARY, VARIANTS, parse_accepts
from roicheck.errors import InputError
from roicheck.fixtures.write import write_cases
from roicheck.mutants.input_variants import input_faults
from roicheck.ops import REGISTRY, TARGETS
from roicheck.runtime import bundled
from roicheck.runtime.guards import Arena, Guarded
from roicheck.runtime.harness import Harness
from roicheck.runtime.memory import memory_for

pytestmark = pytest.mark.usefixtures("in_process")

F32 = np.float32
AWKWARD = standard("roi_align/awkward")


def tried(kind, kernel, name="roi_align", case=AWKWARD):
    """The message of a kind's check, for a kernel that takes its inputs by name."""
    impl = Harness(SimpleNamespace(**{name: kernel}), "test", "cpu")
    (check,) = verify(Request(checks=(kind,)), impl, TARGETS[name], case).checks
    assert check.status == ("fail" if check.message else "pass")
    return check.message


def misreading(input, how, name="roi_align"):
    def kernel(call, **given):
        return answer(name, call.case.with_inputs(**{input: how(given[input])}))

    return kernel


def as_if_dense(array):
    strides = [stride * array.itemsize for stride in views.dense(array.shape).strides]
    return np.lib.stride_tricks.as_strided(array, strides=strides)


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
@pytest.mark.parametrize("view", [*views.STRIDED.values(), views.unaligned])
@pytest.mark.parametrize("shape", [(), (3,), (2, 4), (2, 0, 3), (2, 3, 4, 5)])
def test_a_view_holds_the_same_values_inside_its_guard_bands(arrays, view, shape):
    pytest.importorskip(arrays)
    memory, values = memory_for(arrays, "cpu"), np.random.default_rng(0).random(shape, F32)
    buffer = Guarded("x", Spec(shape, values.dtype), "nan", values, view=view(shape))
    arena = Arena(memory, [buffer])
    seen = memory.download(buffer.array)
    np.testing.assert_array_equal(seen, values)
    assert not list(buffer.corruption(arena.download()))
    if len(shape) == 4:
        assert seen.flags.c_contiguous == bool(seen.ctypes.data % 16) == (view is views.unaligned)


def test_ignored_strides_are_named_with_their_tensor():
    x = np.array([[[[1, 3], [2, 4]]]], F32)
    case = box_case("roi_align", x, [(0, 0, 2, 2)], (2, 2), aligned=True)
    message = tried("strided", misreading("x", as_if_dense), case=case)
    assert "ignores the strides of x, given as a transposed view" in message
    assert not tried("strided", misreading("x", np.ascontiguousarray))


@pytest.mark.parametrize(
    "how, form",
    [
        (as_if_dense, "channels_last"),
        (lambda g: as_if_dense(g) if 0 in g.strides else g, "broadcast"),
    ],
)
def test_ignored_strides_of_grad_out(how, form):
    message = tried("strided", misreading("grad_out", how, "roi_align_grad"), "roi_align_grad")
    assert "ignores the strides of grad_out" in message and form in message


def test_int64_indices_read_as_int32():
    kernel = misreading("batch_index", lambda index: index.view(np.int32)[: len(index)])
    assert "misreads batch_index, given as int64" in tried("int64", kernel)


def test_coordinates_that_are_rounded_in_float16_alone():
    def kernel(call, x, rois, **_):
        return answer("roi_align", call.case.with_inputs(rois=rois.astype(x.dtype).astype(F32)))

    assert "wrong in float16" in tried("float16", kernel, case=standard("roi_align/wide_plane"))


def test_inf_may_not_reach_a_box_outside_the_map():
    def kernel(call, x, **_):
        with np.errstate(invalid="ignore"):
            out = answer("roi_align", call.case)
            return np.where(out == 0, 0 * x[0, 0, 0, 0], out)

    message = tried("nonfinite", kernel, case=standard("roi_align/far_away"))
    assert "inf at the start" in message and "is nan, not 0" in message


def test_the_maximum_of_minus_inf_is_not_the_least_float():
    def kernel(call, **_):
        return np.maximum(answer("roi_pool", call.case), np.finfo(F32).min)

    message = tried("nonfinite", kernel, "roi_pool", standard("roi_pool/awkward"))
    assert "is -3.40282347e+38, not -inf" in message


@pytest.mark.parametrize("name", ["roi_align/awkward", "roi_pool/awkward", "psroi_pool/awkward"])
def test_a_fixture_from_a_diverged_model_is_judged(tmp_path, name):
    case = standard(name)
    case.inputs["x"][0, 0, 2:4], case.inputs["x"][2, 1, 3, 4] = np.nan, np.inf
    case.inputs["grad_out"][0, 0, 0, 0] = -np.inf
    write_cases(tmp_path / "diverged.h5", [case])
    (loaded,) = roicheck.cases(fixtures=tmp_path / "diverged.h5")
    for target in case.op.targets:
        for plugin in (bundled.builtin("cpu"), bundled.reference("cpu")):
            result = verify(Request(), Harness(plugin, "right", "cpu"), target, loaded)
            assert result.status == "pass", result.diagnosis
        right = answer(target.name, loaded)
        for wrong in (np.full_like(right, np.nan), 2 * right):
            # Diagnosis is slow beside inf and NaN, so only one operator has to survive it.
            options = {"checks": ("reference",), "diagnose": name == "psroi_pool/awkward"}
            assert judge(target.name, loaded, wrong, **options).failed


def test_invalid_input_may_raise_or_give_any_value_but_not_stray():
    def refusing(call, rois, batch_index, **_):
        if not (np.abs(rois) < 1e9).all() or not np.isin(batch_index, range(3)).all():
            raise ValueError("invalid")
        return answer("roi_align", call.case)

    def idle(call, into, **_):
        if not call.overrides:
            into[...] = answer("roi_align", call.case)

    def careless(call, x, batch_index, **_):
        out = answer("roi_align", call.case)
        if batch_index[0] == len(x):
            out[0] = np.lib.stride_tricks.as_strided(x, (4, *x.shape[1:]))[3, 0, 0, 0]
        return out

    assert not tried("invalid", refusing)
    assert not tried("invalid", idle)
    assert tried("invalid", careless) == "with the index 3 in batch_index, it reads outside x"


@pytest.mark.parametrize("op", REGISTRY.builtin, ids=str)
def test_selftest_catches_a_fault_of_each_kind(op):
    cases = roicheck.cases(op.name, cases="*awkward")
    for target in op.targets:
        for fault in (fault for fault in input_faults(target) if fault.kind not in ORDINARY):
            assert score(Request(), target, fault, cases).checks == (fault.kind,), fault.name
    assert {fault.kind for fault in input_faults(TARGETS["roi_align"])} == set(VARIANTS)


def test_selftest_plants_a_narrow_offset_in_the_huge_suite(cli):
    ran = cli("selftest unpool_grad --suite huge")
    assert (ran.status, [score["fault"] for score in ran.results]) == (0, ["offset_in_a_float"])


def test_accepts_is_words_or_a_mapping():
    assert parse_accepts("strided, no-int64") == {"strided": True, "int64": False}
    assert parse_accepts(["int64"]) == parse_accepts({"int64": True}) == {"int64": True}
    assert parse_accepts("no-invalid all") == dict.fromkeys(VARIANTS, True) | {"invalid": False}
    with pytest.raises(InputError, match="did you mean 'strided'"):
        parse_accepts("strides")


IGNORES_STRIDES = """
    def temporal_shift(x, **attributes):
        dense = np.empty(x.shape, x.dtype).strides
        x = np.lib.stride_tricks.as_strided(x, strides=dense)
        return right("temporal_shift", x=x, **attributes)
"""


@pytest.mark.parametrize(
    "accepts, flags, status, where",
    [
        ("", "", 1, "results"),
        ("", "--strict", 1, "results"),
        ("strided", "", 1, "results"),
        ("no-strided", "--strict", 0, "omissions"),
        ("no-strided", "--checks strided", 1, "results"),
        ("", "--strict --checks reference,memory", 0, None),
    ],
)
def test_what_a_failure_counts_for(cli, plugin, accepts, flags, status, where):
    kernels = plugin(f"    ACCEPTS = {accepts!r}\n{IGNORES_STRIDES}")
    ran = cli(f"run --case nchw_awkward {flags} --impl", kernels)
    assert ran.status == status
    parts = ("warnings", "results", "omissions")
    assert [p for p in parts if "stride" in str(ran.report[p]).replace(str(kernels), "")] == (
        [where] if where else []
    )
    if where == "results":
        assert cli(ran.results[0]["replay"].removeprefix("roicheck ")).status == 1


def test_the_gate_fails_when_a_kind_that_was_not_spoken_of_goes_wrong(cli, plugin):
    gate = "gate --case nchw_awkward --baseline base.json --impl"
    right = plugin("def temporal_shift(**given): return right('temporal_shift', **given)")
    assert cli(gate, right, "--update").status == 0
    ran = cli(gate, plugin(IGNORES_STRIDES))
    assert (ran.status, "strided; it was 'pass' before" in ran.text) == (1, True)


def test_a_failure_gives_the_line_that_opts_out(cli, plugin):
    ran = cli("run --case nchw_awkward --impl", plugin(f"    ACCEPTS = 'int64'\n{IGNORES_STRIDES}"))
    line = ran.results[0]["diagnosis"][-1].partition("say so: ")[2]
    assert line == 'ACCEPTS = "int64, no-strided"'
    assert (
        cli("run --case nchw_awkward --impl", plugin(f"    {line}\n{IGNORES_STRIDES}")).status == 0
    )


def test_the_python_api_fails_on_a_kind_that_was_not_spoken_of(plugin):
    (case,) = roicheck.cases("temporal_shift", cases="nchw_awkward")
    with pytest.raises(AssertionError, match=r"(?s)ignores the strides of x.*no-strided"):
        roicheck.assert_correct(plugin(IGNORES_STRIDES), "temporal_shift", case)


@pytest.mark.parametrize(
    ("error", "accepts", "flags", "status"),
    [
        ("ValueError", "", "", 0),
        ("ValueError", "", "--strict", 1),
        ("ValueError", "strided", "", 1),
        ("NotImplementedError", "", "", 0),
        ("NotImplementedError", "", "--strict", 3),
    ],
)
def test_a_clean_refusal_is_left_out_unless_claimed(cli, plugin, error, accepts, flags, status):
    kernels = plugin(f"""
        ACCEPTS = "{accepts}"
        def temporal_shift(x, **attributes):
            if not x.flags.c_contiguous:
                raise {error}("dense input only")
            return right("temporal_shift", x=x, **attributes)
    """)
    ran = cli(f"run --case nchw_awkward {flags} --impl", kernels)
    assert ran.status == status
    assert "dense input only" in str(ran.results if status == 1 else ran.report["omissions"])


def test_refusing_one_view_does_not_hide_misreading_another(cli, plugin):
    kernels = plugin("""
        def unpool(x, indices, **attributes):
            assert x.flags.c_contiguous
            dense = np.empty(indices.shape, indices.dtype).strides
            indices = np.lib.stride_tricks.as_strided(indices, strides=dense)
            last = np.prod(attributes["output_size"]) - 1
            return right("unpool", x=x, indices=indices.clip(0, last), **attributes)
    """)
    ran = cli("run --case awkward --impl", kernels)
    assert ran.status == 1 and "ignores the strides of indices" in ran.text


def test_a_fixture_of_real_size_after_an_empty_one_gets_other_kinds(cli, plugin):
    assert cli("generate temporal_shift --case nchw_no_clips --out mine/a.h5").status == 0
    large = "--attr seg_num=2 --shape 2,256,50,68 --name b"
    assert cli(f"generate temporal_shift {large} --out mine").status == 0
    ran = cli("run temporal_shift --fixtures mine --impl", plugin(IGNORES_STRIDES))
    assert ran.status == 1 and "ignores the strides of x" in ran.text


@pytest.mark.worker
def test_slowness_on_a_size_that_we_chose_is_no_hang(cli, plugin):
    kernels = plugin("""
        def unpool(x, **rest):
            time.sleep(len(x) / 500)
            return right("unpool", x=x, **rest)
    """)
    ran = cli("run --case simple --timeout 1 --impl", kernels)
    assert ran.status == 0 and "too slow" in ran.text
    assert cli("run --case simple --timeout 1 --strict --impl", kernels).status == 3


@pytest.mark.worker
def test_a_kernel_that_other_input_corrupts_fails_no_later_case_for_it(cli, plugin):
    kernels = plugin("""
        corrupt = False
        def temporal_shift(x, **attributes):
            global corrupt
            corrupt |= not x.flags.c_contiguous
            return right("temporal_shift", x=x, **attributes) + corrupt
    """)
    ran = cli("run --case *awkward --case nhwc_one_frame --impl", kernels)
    failed = [[c["name"] for c in r["checks"] if c["status"] == "fail"] for r in ran.results]
    assert sorted(failed) == [[], ["strided"], ["strided"]]


C_UNPOOL = """
#include <string.h>
#include "roicheck.h"
ROICHECK_PLUGIN;
ROICHECK_ACCEPTS("invalid, no-all");
ROICHECK_KERNEL(unpool) {
    const int64_t *from = in[0].shape, *to = out[0].shape;
    int64_t count = from[2] * from[3], size = to[2] * to[3];
    memset(out[0].data, 0, 4 * to[0] * to[1] * size);
    for (int64_t i = 0; i < from[0] * from[1] * count; i++) {
        int32_t at = ((const int32_t *)in[1].data)[i];
        GUARD;
        ((float *)out[0].data)[i / count * size + at] = ((const float *)in[0].data)[i];
    }
    return ROICHECK_OK;
}
"""


@pytest.mark.parametrize(
    "guard, problem",
    [
        ('if (at < 0 || at >= size) return roicheck_refuse(attrs, "bad index")', ""),
        ("", "with the index 80 in indices, it wrote past the end of out"),
        ("if (at >= size) continue; if (at < 0) __builtin_trap()", "it crashes on the index -1"),
        ("for (volatile int spin = at >= size; spin;)", "it hangs on the index 80"),
    ],
)
@pytest.mark.worker
def test_a_c_kernel_on_indices_out_of_range(cli, tmp_path, guard, problem):
    (tmp_path / "unpool.c").write_text(C_UNPOOL.replace("GUARD", guard))
    ran = cli("run --impl unpool.c --case awkward")
    assert ran.status == bool(problem) and problem in ran.text


def test_a_c_kernel_gives_generate_its_reason_for_a_skip(cli, tmp_path):
    refusal = 'return roicheck_refuse(attrs, "only on Sundays")'
    (tmp_path / "unpool.c").write_text(C_UNPOOL.replace("GUARD", refusal))
    assert "only on Sundays" in cli("generate unpool --case simple --from unpool.c --out made").text
