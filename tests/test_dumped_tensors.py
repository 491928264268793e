"""`generate --inputs`, on files as people save them, and `--impl recorded`."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from helpers import ROOT, answer, standard
from safetensors.numpy import save_file

import roicheck
from roicheck import kernels
from roicheck.core.layouts import LAYOUTS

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
    for name in CASE.op.inputs:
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
    assert (ran.status, "suspect the record" in ran.text) == (1, True)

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
        assert (ran.status, "loaded" in ran.text) == (2, True), ran.text
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("unnamed.npz", "no array is named x (not used: unnamed.npz:arr_0, unnamed.npz:arr_1)"),
        ("x=unnamed.npz", "pick one, as in x=unnamed.npz:arr_0"),
        ("x=unnamed.npz:arr_0", "no array is named rois"),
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
