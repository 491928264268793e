"""`generate --inputs`, on files as people save them, and `--impl recorded`."""

import argparse
import pickle
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import ROOT, answer, standard
from safetensors.numpy import save_file

import roicheck
from roicheck import kernels
from roicheck.core.layouts import LAYOUTS

pytestmark = pytest.mark.usefixtures("in_process")

CASE = standard("roi_align/awkward").with_attrs(aligned=False)
ORDER = np.argsort(CASE.inputs["batch_index"], kind="stable")
CASE = CASE.with_inputs(**{k: CASE.inputs[k][ORDER] for k in ("rois", "batch_index")})
X, ROIS, OWNERS, GRAD = (CASE.inputs[k] for k in ("x", "rois", "batch_index", "grad_out"))
COUNTS = np.bincount(OWNERS, minlength=len(X))
WITH_IMAGES = np.column_stack([OWNERS, ROIS]).astype(np.float32)
OUT = answer("roi_align", CASE)
ATTRS = " ".join(f"--attr {name}={value}" for name, value in CASE.attrs.items())


def generated(cli, inputs):
    ran = cli(f"generate roi_align --inputs {inputs} {ATTRS} --out case.h5 --force")
    assert ran.status == 0, ran.text
    (case,) = roicheck.cases(fixtures="case.h5")
    return case


def assert_is_the_case(case):
    assert case.attrs == CASE.attrs
    for name in CASE.signature.inputs:
        np.testing.assert_array_equal(case.inputs[name], CASE.inputs[name], strict=True)
    np.testing.assert_array_equal(case.expected["out"], OUT)


@pytest.mark.parametrize(
    "boxes",
    [
        {"rois": WITH_IMAGES},
        {"rois": ROIS.astype(">f8"), "batch_indices": OWNERS.astype(np.int64)},
        {"boxes": np.asfortranarray(ROIS), "boxes_num": COUNTS},
        {"head/ROIs": ROIS, "lod": np.cumsum([0, *COUNTS]), "notes": np.array({}, object)},
    ],
    ids=lambda boxes: "+".join(boxes),
)
def test_each_form_of_boxes_gives_the_same_case(cli, boxes):
    np.savez_compressed("dump.npz", x=X, **boxes)
    assert_is_the_case(generated(cli, "dump.npz"))


def test_each_way_to_name_an_array_gives_the_same_case(cli):
    Path("dump").mkdir()
    np.save("dump/x.npy", X)
    np.save("dump/rois.npy", WITH_IMAGES)
    np.save("step=3:feat.npy", X)
    np.savez("unnamed.npz", X, WITH_IMAGES)
    save_file({"input": X, "rois": WITH_IMAGES}, "dump.safetensors", {"format": "pt"})
    for inputs in (
        "dump",
        "dump/x.npy dump/rois.npy",
        "x=step=3:feat.npy --inputs dump/rois.npy",
        "x=unnamed.npz:arr_0 rois=unnamed.npz:arr_1",
        "dump.safetensors",
        "rois=dump.safetensors x=dump",
    ):
        assert_is_the_case(generated(cli, inputs))


def test_what_torch_saves(cli):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X).to(memory_format=torch.channels_last).requires_grad_()
    per_image = list(torch.tensor(ROIS).split(COUNTS.tolist()))
    torch.save({"step": 3, "call": {"input": x, "boxes": per_image, "bias": None}}, "nested.pt")
    torch.save((x, per_image), "tuple.pth", _use_new_zipfile_serialization=False)
    torch.save(per_image, "boxes.pt")
    torch.save(x.bfloat16(), "half.pt")
    for inputs in ("nested.pt", "x=tuple.pth:0 rois=tuple.pth:1", "x=nested.pt rois=boxes.pt"):
        assert_is_the_case(generated(cli, inputs))
    narrow = generated(cli, "x=half.pt rois=boxes.pt").inputs["x"]
    assert narrow.tobytes() == X.astype(ml_dtypes.bfloat16).tobytes()


def test_bfloat16_keeps_its_type_and_its_outputs(cli):
    x, out = X.astype(ml_dtypes.bfloat16), OUT.astype(ml_dtypes.bfloat16)
    arrays = {"x": x, "rois": WITH_IMAGES, "out": out}
    np.savez("raw.npz", **arrays)
    np.savez("widened.npz", **{name: array.astype(np.float32) for name, array in arrays.items()})
    save_file(arrays, "dump.safetensors")
    for inputs in ("raw.npz", "dump.safetensors", "widened.npz --dtype bfloat16"):
        case = generated(cli, inputs)
        assert case.inputs["x"].tobytes() == x.tobytes()
        assert case.expected["out"].tobytes() == out.tobytes()


@pytest.mark.parametrize("name", ["NHWC", "NC4HW4", "C8NHW8"])
def test_a_dump_in_another_layout(cli, name):
    pack, grad_x = LAYOUTS[name].pack, answer("roi_align_grad", CASE)
    np.savez("dump.npz", x=pack(X), rois=WITH_IMAGES, y=pack(OUT), dy=pack(GRAD), dx=pack(grad_x))
    case = generated(cli, f"dump.npz --layout {name} --channels {X.shape[1]}")
    assert_is_the_case(case)
    np.testing.assert_array_equal(case.expected["grad_x"], grad_x)


def test_a_wrong_dumped_output_is_diagnosed_without_a_kernel(cli):
    wrong = answer("roi_align", CASE.with_attrs(aligned=True))
    np.savez("dump.npz", x=X, rois=WITH_IMAGES, output=wrong, **CASE.attrs)
    ran = cli("generate roi_align --inputs dump.npz")
    assert "the dumped outputs are wrong" in ran.text
    assert "roicheck run --fixtures roi_align.h5 --impl recorded" in ran.text
    ran = cli("run --fixtures roi_align.h5 --impl recorded")
    assert (ran.status, "matches aligned=True" in ran.text) == (1, True)
    ran = cli("run roi_align --fixtures roi_align.h5 --impl reference")
    assert (ran.status, "known to be wrong" in ran.text) == (0, True)

    ran = cli("generate roi_align --inputs dump.npz --attr aligned=true --force")
    assert "wrong" not in ran.text
    assert cli("run --fixtures roi_align.h5 --impl recorded").status == 0
    assert cli("run roi_align_grad --fixtures roi_align.h5 --impl recorded").status == 3


def test_a_declared_operator(cli):
    pytest.importorskip("torch")
    np.savez("dump.npz", x=X[0, 0], weight=np.abs(X[0, 0, 0]), out=X[0, 0])
    operators = ("--operators", ROOT / "examples/declared/operators.py")
    ran = cli("generate rms_norm --inputs dump.npz --attr eps=0.01 --out mine", *operators)
    assert "the dumped outputs are wrong" in ran.text
    assert cli("run --fixtures mine --impl recorded", *operators).status == 1


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled(cli):
    torch = pytest.importorskip("torch")
    np.save("object.npy", np.array([Trap()]))
    np.savez("object.npz", x=np.array([Trap()]))
    torch.save({"x": Trap()}, "object.pt")
    for name in ("pickle.npy", "pickle.npz", "pickle.pt"):
        Path(name).write_bytes(pickle.dumps(Trap(), protocol=2))
    for path in sorted(Path().iterdir()):
        ran = cli(f"generate roi_align --inputs x={path} {ATTRS}")
        assert ran.status == 2, ran.text
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("unnamed.npz", "no array is named x (not used: unnamed.npz:arr_0, unnamed.npz:arr_1)"),
        ("x=unnamed.npz", "pick one, as in x=unnamed.npz:arr_0"),
        ("x=unnamed.npz:arr_0", "rois is missing (not used: unnamed.npz:arr_1)"),
        ("x=unnamed.npz:arr0", "did you mean 'arr_0'"),
        ("roi=dump.npz", "did you mean 'rois'"),
        ("dump.npz x.npy", "x could be dump.npz:x or x.npy"),
        ("dump.npz --dtype float16", "not those that gave the dumped outputs"),
        ("dump.npz --layout NC4HW4", "too few axes for NC4HW4"),
        ("dump.npz --max-bytes 100", "--max-bytes"),
        ("short.npy", "no array is named x"),
        ("x=short.npy", "short.npy cannot be read"),
        ("x=short.safetensors", "short.safetensors cannot be read"),
        ("x=short.npz", "short.npz: it is cut short"),
        ("absent.npz", "absent.npz: no such file"),
    ],
)
def test_a_dump_that_cannot_be_used_says_why(cli, inputs, message):
    np.savez("dump.npz", x=X, rois=WITH_IMAGES, out=OUT)
    np.savez("unnamed.npz", X, WITH_IMAGES)
    np.save("x.npy", X)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-9])
    Path("short.npz").write_bytes(Path("dump.npz").read_bytes()[:-99])
    Path("short.safetensors").write_bytes(b"\x40")
    ran = cli(f"generate roi_align --inputs {inputs} {ATTRS}")
    assert (ran.status, message in ran.text) == (2, True), ran.text
    assert not list(Path().glob("*.h5"))


def test_a_dump_given_as_fixtures_prints_the_command(cli):
    np.savez("dump.npz", x=X, rois=WITH_IMAGES)
    ran = cli("run roi_align --fixtures dump.npz")
    command = "generate roi_align --inputs dump.npz --attr pooled_height=... --attr pooled_width="
    assert (ran.status, command in ran.text) == (2, True)
    assert "roicheck generate OP --inputs ." in cli("list --fixtures .").text


def test_an_output_of_another_name_does_not_pass_as_the_references(cli):
    np.savez("dump.npz", x=X, rois=WITH_IMAGES, pooled=OUT + 1)
    ran = cli(f"generate roi_align --inputs dump.npz {ATTRS} --out case.h5")
    assert "--inputs out=dump.npz:pooled" in ran.text
    ran = cli("run --fixtures case.h5 --impl recorded")
    assert (ran.status, "the reference's own output" in ran.text) == (3, True)


def test_a_forgotten_spatial_scale_is_named(cli):
    attrs = "--attr pooled_height=2 --attr pooled_width=3"
    out = kernels.roi_align(X, ROIS, OWNERS, pooled_height=2, pooled_width=3, spatial_scale=1 / 16)
    np.savez("dump.npz", x=X, rois=WITH_IMAGES, out=out)
    cli(f"generate roi_align --inputs dump.npz {attrs} --out case.h5")
    (result,) = cli("run --fixtures case.h5 --impl recorded").results
    assert "matches spatial_scale=0.0625" in result["diagnosis"]


def verdict(cli, op, words):
    """The status of generate and what it said, or else that of judging the fixture."""
    ran = cli(f"generate {op} --inputs {words} --out case.h5 --force")
    if ran.status:
        assert "wrong" not in ran.text
        return ran.status, ran.text
    return cli("run --fixtures case.h5 --impl recorded").status, ran.text


def roi_align_verdict(cli, words="", **arrays):
    np.savez("dump.npz", **{"x": X, "rois": WITH_IMAGES, "out": OUT} | arrays)
    return verdict(cli, "roi_align", f"dump.npz {ATTRS} {words}")


GRAD_X = answer("roi_align_grad", CASE)


@pytest.mark.parametrize("name", ["grad_in", "x.grad", "layer.input.grad", "dX"])
def test_a_gradient_under_a_usual_name_is_judged(cli, name):
    assert roi_align_verdict(cli, **{"out.grad": GRAD, name: GRAD_X})[0] == 0
    assert roi_align_verdict(cli, **{"out.grad": GRAD, name: 2 * GRAD_X})[0] == 1


@pytest.mark.parametrize("array", [GRAD_X, GRAD_X.ravel(), OUT.astype(np.float16)])
def test_an_unused_array_that_may_be_an_output_is_refused_until_it_is_ignored(cli, array):
    status, said = roi_align_verdict(cli, grad_out=GRAD, from_device=2 * array)
    assert (status, "dump.npz:from_device has the size of an output" in said) == (2, True)
    assert roi_align_verdict(cli, "--ignore from_*", from_device=2 * array)[0] == 0


def test_outputs_are_not_called_wrong_while_an_array_is_unused(cli):
    shift = np.arange(X.shape[1], dtype=np.float32)
    arrays = {"out": OUT + shift[:, None, None], "shift": shift}
    status, said = roi_align_verdict(cli, **arrays)
    assert (status, "dump.npz:shift went unused" in said) == (2, True)
    assert roi_align_verdict(cli, "--ignore *", **arrays)[0] == 1
    picked = f"x=dump.npz rois=dump.npz:rois out=dump.npz:out {ATTRS}"
    assert "dump.npz:shift went unused" in verdict(cli, "roi_align", picked)[1]


def test_a_right_deform_conv2d_with_a_bias_is_not_called_wrong(cli):
    case = standard("deform_conv2d/simple")
    out = answer("deform_conv2d", case)
    bias = np.full(out.shape[1], 3, np.float32)
    inputs = {name: case.inputs[name] for name in ("x", "offset", "mask", "weight")}
    np.savez("dump.npz", **inputs, **case.attrs, bias=bias, out=out + bias[:, None, None])
    status, said = verdict(cli, "deform_conv2d", "dump.npz")
    assert (status, "bias" in said) == (0, True)


def test_an_output_saved_in_a_narrower_type_is_judged_with_that_rounding(cli):
    for factor, is_right in ((1, True), (1.01, False)):
        narrow = (factor * GRAD_X).astype(np.float16)
        status, said = roi_align_verdict(cli, grad_out=GRAD, grad_x=narrow)
        assert (status, "are wrong" not in said) == (3, is_right)
        run = "run --fixtures case.h5 --impl recorded"
        assert "--rtol 0.001 --atol 6e-08" in cli(run).text
        assert cli(f"{run} --rtol 0.001 --atol 6e-08").status == (0 if is_right else 1)
        assert cli("run --fixtures case.h5 --impl reference").status == 0


@pytest.mark.parametrize("name", ["bfloat16", "float16"])
def test_the_bits_of_a_16_bit_type_saved_as_integers(cli, name):
    x = X.astype(name)
    out = answer("roi_align", CASE.with_inputs(x=x)).view(np.uint16)
    assert roi_align_verdict(cli, x=x, out=out)[0] == 0
    for saved in (x.view(np.int16), x.astype(np.float32)):
        status, said = roi_align_verdict(cli, x=saved, out=out)
        assert (status, f"--dtype {name}" in said) == (2, True)
        assert roi_align_verdict(cli, f"--dtype {name}", x=saved, out=out)[0] == 0


@pytest.mark.parametrize(
    ("computed", "saved"), [("float32", "float64"), ("float16", "float32"), ("bfloat16", "float32")]
)
def test_results_saved_in_a_wider_type_need_the_programs_type(cli, computed, saved):
    x = (X.astype(np.float64) / 3).astype(saved)
    out = answer("roi_align", CASE.with_inputs(x=x.astype(computed))).astype(saved)
    for given in (x, x.astype(computed).astype(saved)):
        status, said = roi_align_verdict(cli, x=given, out=out)
        assert (status, f"--dtype {computed} or --dtype {saved}" in said) == (2, True)
        assert roi_align_verdict(cli, f"--dtype {computed}", x=given, out=out)[0] == 0
    assert roi_align_verdict(cli, f"--dtype {saved}", x=x, out=out)[0] == 1
    assert roi_align_verdict(cli, x=x, out=2 * out)[0] == 1


def test_a_flattened_output_is_judged_and_a_transposed_one_refused(cli):
    for out in (OUT.ravel(), OUT.reshape(len(OUT), -1), OUT[None]):
        assert roi_align_verdict(cli, out=out)[0] == 0
    assert roi_align_verdict(cli, out=OUT.reshape(len(OUT), -1).T)[0] == 2


BOXES = np.float32([[0, 0, 4, 4], [0, 1, 4, 4], [1, 0, 4, 4], [8, 8, 9, 9]])
SCORES, LABELS = np.float32([0.5, 0.9, 0.7, 0.6]), np.int64([1, 1, 2, 1])


@pytest.mark.parametrize(
    ("arrays", "words", "status"),
    [
        ({"out": [1, 3]}, "", 0),
        ({"out": [3, 1]}, "", 1),
        ({"keep": [[1], [3]], "scores": SCORES[:, None], "boxes": BOXES[None]}, "", 0),
        ({"keep": [False, True, False, True]}, "", 0),
        ({"keep": np.uint8([0, 1, 0, 1])}, "", 0),
        ({"keep": [True, False, False, True]}, "", 1),
        ({"keep": [1, 2, 3], "labels": LABELS}, "", 0),
        ({"keep": [1, 3], "labels": LABELS}, "", 2),
        ({"keep": [1, 3], "labels": LABELS}, "--ignore labels", 0),
        ({"keep": [1, 3], "labels": LABELS}, "--inputs groups=dump.npz:labels", 1),
        ({"survivors": [3, 1]}, "", 3),
        ({"keep": [1, 3], "keep_gpu": [3]}, "", 2),
        ({"keep": [1, 3], "boxes": BOXES.astype(np.float64) + 2**30}, "", 0),
    ],
)
def test_nms_as_programs_save_it(cli, arrays, words, status):
    np.savez("dump.npz", **{"boxes": BOXES, "scores": SCORES} | arrays)
    assert verdict(cli, "nms", f"dump.npz --attr iou_threshold=0.5 {words}")[0] == status


def test_flat_hdf5_and_onnx_test_data_give_the_same_case(cli):
    with h5py.File("flat.h5", "w") as file:
        file.update({"x": X, "rois": WITH_IMAGES, "results/out": OUT})
        file.attrs.update(CASE.attrs)
    assert verdict(cli, "roi_align", "flat.h5")[0] == 0
    assert "generate roi_align --inputs flat.h5" in cli("run roi_align --fixtures flat.h5").text
    assert cli("generate roi_align --inputs flat.h5 --out flat.h5 --force").status == 2
    Path("test/test_data_set_0").mkdir(parents=True)
    for number, pair in enumerate(
        {"X": X, "rois": ROIS, "batch_indices": OWNERS, "Y": OUT}.items()
    ):
        tensor = onnx.numpy_helper.from_array(pair[1], pair[0])
        onnx.save_tensor(tensor, f"test/test_data_set_0/{number}.pb")
    for inputs in ("flat.h5", "test"):
        assert_is_the_case(generated(cli, inputs))


def test_an_output_in_a_format_that_is_not_read_is_refused(cli):
    Path("dump").mkdir()
    np.savez("dump/inputs.npz", x=X, rois=WITH_IMAGES)
    OUT.tofile("dump/output.bin")
    status, said = verdict(cli, "roi_align", f"dump {ATTRS}")
    assert (status, "dump/output.bin: tensors are read from" in said) == (2, True)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_torch_files_with_numpy_values_objects_and_views(cli, protocol, is_zip):
    torch = pytest.importorskip("torch")
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": is_zip}
    x = torch.tensor(np.stack([X + 1, X], -1))[..., 1]
    x.remark = "an attribute changes how a tensor is pickled"
    saved = {
        "x": x,
        "rois": np.asfortranarray(WITH_IMAGES),
        "out": torch.nn.Parameter(torch.tensor(OUT)),
        "settings": argparse.Namespace(**{k: np.array(v)[()] for k, v in CASE.attrs.items()}),
        "others": [torch.eye(2).to_sparse(), torch.empty(0, 3), np.empty(0), torch.float16],
    }
    Path("dump").mkdir()
    torch.save(saved, "dump/call.pt", **options)
    torch.save(torch.nn.Sequential(torch.nn.Linear(2, 2)), "dump/model.pt", **options)
    assert verdict(cli, "roi_align", "dump")[0] == 0
    assert_is_the_case(roicheck.cases(fixtures="case.h5")[0])


@pytest.mark.parametrize("length", [0, 8])
def test_a_tensor_that_reaches_past_its_storage_is_refused(cli, length):
    torch = pytest.importorskip("torch")
    torch.save(torch.tensor(X), "whole.pt")
    with zipfile.ZipFile("whole.pt") as whole, zipfile.ZipFile("cut.pt", "w") as cut:
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: length if name.endswith("data/0") else None])
    status, said = verdict(cli, "roi_align", f"x=cut.pt {ATTRS}")
    assert (status, "cut.pt" in said) == (2, True)


def test_generate_writes_the_file_that_out_names(cli):
    assert cli("generate roi_align --case simple --out one.h5").status == 0
    assert [case.id for case in roicheck.cases(fixtures="one.h5")] == ["one/simple"]
    assert cli("generate roi_align nms --case simple --out two.h5").status == 0
    assert {case.id for case in roicheck.cases(fixtures="two.h5")} == {
        "two/roi_align/simple",
        "two/nms/simple",
    }


def test_every_fixture_under_a_folder_is_run_and_no_dump_there_is_passed_over(cli):
    for path in ("all/a.h5", "all/deep/a.hdf", "all/deep/er/a.h5", "all/.hidden/a.h5"):
        cli(f"generate nms --case simple --out {path}")
    Path("all/deep/er/a.h5").rename("all/deep/er/a.dat")
    Path("all/deep/loop").symlink_to("..")
    Path("all/README.md").write_text("notes")
    run = "run --fixtures all --impl reference --checks reference"
    ids = [result["case"] for result in cli(run).results]
    assert ids == ["a/simple", "deep/a/simple", "deep/er/a/simple"]
    np.savez("all/deep/dump.npz", x=X, rois=WITH_IMAGES)
    ran = cli(run)
    assert (ran.status, "all/deep/dump.npz is among the fixtures" in ran.text) == (3, True)
    cli(f"generate roi_align --inputs all/deep/dump.npz {ATTRS} --out all")
    assert cli(run).status == 0
