"""AUTOGRAD, JAX arrays, registered torch ops and vendors' back ends, on the real packages."""

import textwrap
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from roicheck import InputError
from roicheck.checks.verify import verify
from roicheck.commands.session import open_account
from roicheck.core.request import Request
from roicheck.core.validation import make_case
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

pytestmark = pytest.mark.frameworks


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")


def write(name, source):
    Path(name).write_text(textwrap.dedent(source))
    return name


def statuses(ran):
    return {(result["op"], result["status"]) for result in ran.results}


@needs("torchvision")
def test_autograd_gives_every_gradient_of_a_torch_forward(cli):
    kernels = write(
        "kernels.py",
        """
        import torch
        ARRAYS, AUTOGRAD = "torch", True

        def grid_sample(x, grid, *, mode, padding_mode, align_corners):
            return torch.nn.functional.grid_sample(x, grid, mode, padding_mode, align_corners)

        def unpool(x, indices, *, output_size):
            x = x.detach() + (x - x.detach()) / 2
            return torch.nn.functional.max_unpool2d(x, indices.long(), 2, output_size=output_size)
        """,
    )
    ran = cli("run --case simple --checks reference,finite_difference --impl", kernels)
    passing = {(op, "pass") for op in ("grid_sample", "grid_sample_grad", "unpool")}
    assert statuses(ran) == passing | {("unpool_grad", "fail")}
    assert "0.5 times the right value" in ran.text
    outputs = {check["output"] for check in ran.results[-1]["checks"]}
    assert outputs == {"grad_x", "grad_grid"}


@needs("jax")
def test_a_jax_forward_and_its_convention_at_duplicates(cli):
    source = """
        import jax.numpy as jnp
        ARRAYS, AUTOGRAD = "jax", True

        def unpool(x, indices, *, output_size):
            planes = x.shape[0] * x.shape[1]
            out = jnp.zeros((planes, output_size[0] * output_size[1]), x.dtype)
            at = out.at[jnp.arange(planes)[:, None], indices.reshape(planes, -1)]
            return at.set(x.reshape(planes, -1)).reshape(*x.shape[:2], *output_size)
    """
    command = f"run --case simple --case float64 --case duplicates --impl {write('k.py', source)}"
    ran = cli(command)
    assert [r["case"] for r in ran.results if r["status"] != "pass"] == ["unpool/duplicates"]
    assert "matches the jax convention" in ran.text
    assert cli(f"{command} --convention jax").status == 0


def test_autograd_needs_an_array_library_that_has_one(cli, plugin):
    ran = cli("run --impl", plugin("AUTOGRAD = True\ndef unpool(x): ..."))
    assert (ran.status, 'needs ARRAYS = "torch" or "jax"' in ran.err) == (2, True)


@needs("torchvision")
def test_torchvisions_own_namespace(cli):
    ran = cli("run --impl torch.ops.torchvision --case simple --checks reference")
    ops = ("roi_align", "roi_pool", "psroi_pool", "ps_roi_align", "deform_conv2d")
    expected = {(op + suffix, "pass") for op in ops for suffix in ("", "_grad")}
    assert statuses(ran) >= expected | {("nms", "pass")}
    assert ran.status == 0


@needs("torchvision")
def test_a_registered_op_that_ignores_an_argument(cli):
    ops = write(
        "my_ops.py",
        """
        import torch, torchvision

        @torch.library.custom_op("vendor::roi_align", mutates_args=())
        def roi_align(input: torch.Tensor, rois: torch.Tensor, spatial_scale: float,
                      pooled_height: int, pooled_width: int, sampling_ratio: int,
                      aligned: bool) -> torch.Tensor:
            size = pooled_height, pooled_width
            return torchvision.ops.roi_align(input, rois, size, spatial_scale, sampling_ratio)
        """,
    )
    ran = cli(f"run --impl torch.ops.vendor:{ops} --case awkward --case simple --case border")
    assert statuses(ran) == {
        ("roi_align", "pass"),
        ("roi_align", "fail"),
        ("roi_align_grad", "skip"),
    }
    assert "matches aligned=False" in ran.text
    assert "has no autograd formula" in ran.text


@needs("torch")
def test_an_overload_is_tested_or_the_status_is_3():
    import torch

    from roicheck.runtime import torch_ops

    library = torch.library.Library("overloaded", "DEF")
    for overload, kept in (("", [0, 2]), (".fast", [0, 1])):
        library.define(f"nms{overload}(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
        library.impl(f"nms{overload}", lambda *_, kept=kept: torch.tensor(kept), "CPU")
    inputs = {"boxes": np.float32([[0, 0, 4, 4], [0, 0, 4, 4], [8, 8, 9, 9]])}
    inputs |= {"scores": np.float32([3, 2, 1]), "groups": np.zeros(3)}
    case = make_case("test/case", TARGETS["nms"].op, {"iou_threshold": 0.5}, inputs)

    def status(overload):
        impl = Harness(torch_ops.plugin("overloaded", overload), "ops", "cpu")
        account = open_account(Request(), impl.capabilities)
        account.add(verify(Request(checks=("reference",)), impl, TARGETS["nms"], case))
        return account.exit_status

    assert [status(overload) for overload in ("", "default", "fast")] == [3, 0, 1]
    library.define("roi_align_forward(Tensor x) -> Tensor")
    with pytest.raises(InputError, match="did you mean 'roi_align'"):
        status("default")


@needs("onnxruntime")
@pytest.mark.parametrize(
    ("provider", "status", "said"),
    [
        ("CPU", 0, "1 passed"),
        # It is in every build, and runs no operator itself.
        ("Azure", 3, "RoiAlign"),
        ("Tensorrt", 3, "this onnxruntime has no Tensorrt"),
        ("CUDDA", 2, "did you mean 'CUDA'"),
    ],
)
def test_an_execution_provider_runs_the_node_or_gives_no_verdict(cli, provider, status, said):
    ran = cli(f"run roi_align --case simple --impl onnxruntime:{provider}")
    assert (ran.status, said in ran.text) == (status, True), ran.text


@needs("openvino")
@pytest.mark.parametrize(("device", "status"), [("CPU", 0), ("AUTO", 3), ("HETERO:NPU,CPU", 3)])
def test_an_openvino_device_is_a_single_real_one(cli, device, status):
    assert cli(f"run roi_align --case simple --impl openvino:{device}").status == status
