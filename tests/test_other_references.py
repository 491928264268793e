"""--reference, and the options that loosen a bound."""

import pytest

pytestmark = pytest.mark.usefixtures("in_process")

SOME = "--case simple --case channels_5 --case twin_3_scale"
EDGES = "--case max_simple --case tiny_values --case huge_values --case unit_sizes"

# A convention that is not listed: every box lies a quarter of a pixel further on.
SHIFTED = """
    def roi_align(x, rois, batch_index, **attrs):
        moved = rois + np.asarray(0.25 / attrs["spatial_scale"], rois.dtype)
        return right("roi_align", x=x, rois=moved, batch_index=batch_index, **attrs)
"""
ROUNDED_INPUT = """
    def roi_align(x, **given):
        return right("roi_align", x=x.astype(np.float16).astype(x.dtype), **given)
"""


def test_a_kernel_is_held_to_a_convention_of_the_users(cli, plugin):
    theirs = plugin(SHIFTED, "theirs.py")
    reordered = plugin(SHIFTED.replace("x=x,", "x=3 * x,").rstrip() + " / 3")
    assert cli(f"run roi_align {SOME} --impl", reordered).status == 1
    ran = cli(f"run roi_align {SOME} {EDGES} --impl", reordered, "--reference", theirs)
    assert (ran.status, {result["status"] for result in ran.results}) == (0, {"pass"})
    assert cli(f"run roi_align {SOME} --reference", theirs).status == 1
    slightly = plugin(SHIFTED.replace("x=x,", "x=x * 1.0002,"), "slightly.py")
    ran = cli(f"run roi_align {SOME} --impl", slightly, "--reference", theirs)
    assert {result["status"] for result in ran.results} == {"fail"}
    assert "--reference" in ran.results[0]["replay"]


def test_a_reference_that_fails_is_not_the_kernels_fault(cli, plugin):
    broken = plugin("def roi_align(**given):\n    raise ValueError('no such luck')")
    ran = cli(f"run roi_align {SOME} --reference", broken)
    assert ran.status == 2
    assert "no such luck" in ran.text


def test_an_unknown_convention_points_to_reference(cli):
    ran = cli("run roi_align --convention ours")
    assert ran.status == 2
    assert "--reference" in ran.text


@pytest.mark.parametrize("option", ["--precision tf32", "--atol 1e-3 --rtol 0.01"])
def test_a_loosened_bound_passes_rounding_says_so_and_fails_a_fault(cli, plugin, tmp_path, option):
    reports = "--html r.html --junit r.xml"
    ran = cli(f"run roi_align {SOME} {option} {reports} --impl", plugin(ROUNDED_INPUT))
    assert ran.status == 0, ran.text
    assert all(result["loosened"] for result in ran.results)
    for text in (ran.text, (tmp_path / "r.html").read_text(), (tmp_path / "r.xml").read_text()):
        assert "loosened" in text
    assert cli(f"run roi_align {SOME} {option} --impl", plugin(SHIFTED)).status == 1


def test_a_failure_that_a_precision_explains_says_so(cli, plugin):
    ran = cli(f"run roi_align {SOME} --impl", plugin(ROUNDED_INPUT))
    assert ran.status == 1
    assert "--precision" in ran.text
    ran = cli(
        f"run roi_align {EDGES} --impl", plugin(ROUNDED_INPUT + '\n    PRECISION = "float16"')
    )
    skipped = [result["case"] for result in ran.results if result["status"] == "skip"]
    assert (ran.status, skipped) == (0, ["roi_align/huge_values"])


@pytest.mark.parametrize("command", ["run", "gate", "fuzz", "bench"])
@pytest.mark.parametrize("reference", ["kernels.py", "./kernels.py", "kernels"])
def test_a_kernel_cannot_be_its_own_reference(cli, plugin, command, reference):
    plugin(SHIFTED)
    ran = cli(f"{command} --impl kernels.py --reference {reference}")
    assert (ran.status, "--reference is kernels.py itself" in ran.err) == (2, True)
