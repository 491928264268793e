"""Fixtures as people save them, and as nobody should."""

import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
from helpers import ROOT, answer, standard
from processes import ENVIRONMENT

import roicheck
from roicheck.core import layouts
from roicheck.core.implementation import digest
from roicheck.ops import OPERATORS, TARGETS
from roicheck.references.compare import compare

pytestmark = pytest.mark.usefixtures("in_process")

X = np.arange(2 * 5 * 3 * 4, dtype=np.float32).reshape(2, 5, 3, 4)
ROIS = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [0.5, 1, 2, 2]], np.float32)
IMAGES = np.array([0, 0, 1], np.int32)
ATTRS = {"op": "roi_align", "pooled_height": 2, "pooled_width": 3, "aligned": True, "mode": "max"}
UNPOOL = {
    "attrs": dict.fromkeys(ATTRS) | {"op": "unpool", "output_size": [6, 8]},
    "rois": None,
    "batch_index": None,
}


def save(path, attrs=None, edit=None, **inputs):
    """The clean case, with some attributes and inputs replaced; None leaves one out."""
    with h5py.File(path, "w") as file:
        group = file.create_group("case")
        group.attrs.update({k: v for k, v in (ATTRS | (attrs or {})).items() if v is not None})
        for name, value in ({"x": X, "rois": ROIS, "batch_index": IMAGES} | inputs).items():
            if isinstance(value, dict):
                options = dict(value)
                about = options.pop("attrs", {})
                group.create_dataset(f"inputs/{name}", **options).attrs.update(about)
            elif value is not None:
                group[f"inputs/{name}"] = value
        if edit:
            edit(file)
    return path


def laid_out(name):
    return {"data": layouts.named(name).pack(X), "attrs": {"layout": name.lower(), "channels": 5}}


def labelled(place, **attrs):
    return {"edit": lambda file: file[place].attrs.update(attrs)}


def as_netcdf(file):
    """With a dimension that has the name of an input, and one that has coordinates."""
    inputs = file["case/inputs"]
    file["case"].attrs.update(_NCProperties="version=2", history="made")
    inputs.move("x", "_nc4_non_coord_x")
    inputs.create_dataset("x", (4,), "f4").make_scale(
        "This is a netCDF dimension but not a netCDF variable.         4"
    )
    file.create_dataset("case/box", data=[0, 1, 2]).make_scale("box")
    inputs["rois"].dims[0].attach_scale(file["case/box"])
    inputs["batch_index"].make_scale("batch_index")


def as_matlab(file):
    for place in ("case", "case/inputs", "case/inputs/x"):
        file[place].attrs.update(MATLAB_class=np.bytes_("struct"), H5PATH="/case")
    file.create_group("case/#refs#")


AS_SAVED = {
    "by netCDF": {"edit": as_netcdf},
    "by MATLAB": {"edit": as_matlab},
    "remarks on the root": labelled("/", source="mine", layout="NCHW", author="me", aligned=1),
    "five columns": {"rois": np.column_stack([IMAGES, ROIS]), "batch_index": None},
    "as in Caffe": {"rois": np.column_stack([IMAGES, ROIS])[..., None, None], "batch_index": None},
    "counts": {"batch_index": None, "rois_num": [2, 1]},
    "offsets": {"batch_index": None, "lod": np.array([[0, 2, 3]], np.uint64)},
    "a column of float images": {"batch_index": IMAGES[:, None].astype(float)},
    "narrow integers": {
        "batch_index": IMAGES.astype(np.uint8),
        "attrs": {"pooled_width": np.int8(3)},
    },
    "boxes in another type": {"rois": ROIS.astype(np.float16)},
    "bytes in capitals": {"attrs": {"op": b"ROI_ALIGN", "mode": np.array(b"Max", "S8")}},
    "one-element arrays": {"attrs": {"pooled_height": [2.0], "aligned": [[1]], "mode": ["max"]}},
    "truth as text": {"attrs": {"aligned": "True"}},
    "the gradient's name": {"attrs": {"op": "roi_align_grad"}},
    "big-endian": {
        "x": X.astype(">f4"),
        "rois": ROIS.astype(">f8"),
        "batch_index": IMAGES.astype(">i8"),
    },
    "compressed": {
        "x": {"data": X, "chunks": (1, 2, 2, 2), "compression": "gzip", "shuffle": True}
    },
    **{name: {"x": laid_out(name)} for name in ("NHWC", "NC4HW4", "C4NHW4", "NC8HW8", "C16NHW16")},
}


@pytest.mark.parametrize("variant", AS_SAVED)
def test_a_file_as_saved_reads_as_the_clean_one(tmp_path, variant):
    (clean,) = roicheck.cases(fixtures=save(tmp_path / "clean.h5"))
    (case,) = roicheck.cases(fixtures=save(tmp_path / "saved.h5", **AS_SAVED[variant]))
    assert repr(case.attrs) == repr(clean.attrs)
    assert case.inputs.keys() == clean.inputs.keys()
    for name, array in clean.inputs.items():
        np.testing.assert_array_equal(case.inputs[name], array, strict=True)


def test_packed_layouts_have_the_documented_order():
    assert layouts.named("NC4HW4").pack(X)[1, 1, 2, 3].tolist() == [X[1, 4, 2, 3], 0, 0, 0]
    assert layouts.named("C4NHW4").pack(X)[0, 1, 2, 3].tolist() == X[1, :4, 2, 3].tolist()


def test_the_root_can_be_a_case_and_one_image_needs_no_index(tmp_path):
    with h5py.File(tmp_path / "solo.h5", "w") as file:
        file.attrs.update(ATTRS | {"format": "roicheck"})
        file["inputs/x"], file["inputs/rois"] = X[:1], ROIS
    (case,) = roicheck.cases(fixtures=tmp_path)
    assert (case.id, case.inputs["batch_index"].tolist()) == ("solo", [0, 0, 0])


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("locking", [None, True, False, "best-effort"])
def test_a_file_that_the_caller_has_open_is_read_as_it_is_now(tmp_path, mode, locking):
    with h5py.File(save(tmp_path / "open.h5"), mode, locking=locking) as file:
        if mode == "r+":
            file["case"].attrs["pooled_height"] = 5
        (case,) = roicheck.cases(fixtures=tmp_path)
        assert case.attrs["pooled_height"] == file["case"].attrs["pooled_height"]


@pytest.mark.parametrize("order", ["IEEE_F32LE", "IEEE_F32BE"])
def test_hdf5s_own_bfloat16_is_read_as_bfloat16(tmp_path, order):
    bfloat16 = getattr(h5py.h5t, order).copy()
    bfloat16.set_fields(15, 7, 8, 0, 7)
    bfloat16.set_precision(16)
    bfloat16.set_size(2)

    def add_x(file):
        made = h5py.h5d.create(file.id, b"case/inputs/x", bfloat16, h5py.h5s.create_simple(X.shape))
        h5py.Dataset(made)[...] = X

    (case,) = roicheck.cases(fixtures=save(tmp_path / "narrow.h5", x=None, edit=add_x))
    assert case.dtype.name == "bfloat16"
    np.testing.assert_array_equal(case.inputs["x"].astype(np.float32), X)


def test_a_filter_that_h5py_lacks_names_its_package(cli, tmp_path, monkeypatch):
    def add_x(file):
        zstandard = {"chunks": X.shape, "compression": 32015, "allow_unknown_filter": True}
        data = file.create_dataset("case/inputs/x", X.shape, X.dtype, **zstandard)
        data.id.write_direct_chunk((0, 0, 0, 0), b"packed")

    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    ran = cli("list --fixtures", save(tmp_path / "packed.h5", x=None, edit=add_x))
    assert (ran.status, ran.err.count("\n")) == (3, 1)
    assert "case case: x: it is compressed with filter 32015" in ran.err
    assert "pip install hdf5plugin" in ran.err


def test_a_full_disk_is_one_line_and_leaves_the_old_file(tmp_path):
    (tmp_path / "roi_align.h5").write_text("old")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "roicheck", "generate", "roi_align", "--force", "--out", "."],
        cwd=tmp_path,
        env=ENVIRONMENT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (
        2,
        "error: cannot write roi_align.h5: File too large\n",
    )
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"roi_align.h5": "old"}


def virtual(file):
    layout = h5py.VirtualLayout(X.shape, X.dtype)
    layout[...] = h5py.VirtualSource("other.h5", "x", X.shape)
    file.create_virtual_dataset("case/inputs/x", layout)


def with_box(*box):
    return np.vstack([ROIS[:2], box])


BAD = {
    "newer than 1": {"edit": lambda file: file.attrs.update(version=2)},
    "the input x is missing": {"x": None},
    "the attribute op is missing": {"attrs": {"op": None}},
    "did you mean 'roi_align'": {"attrs": {"op": "roialign"}},
    "did you mean 'aligned'": {"attrs": {"alinged": 1}},
    "pooled_width is missing": {"attrs": {"pooled_width": None}},
    "must be a whole number": {"attrs": {"pooled_width": 2.5}},
    "must be at least 1": {"attrs": {"pooled_width": 0}},
    "must be true or false": {"attrs": {"aligned": 2}},
    "must be above 0": {"attrs": {"spatial_scale": 0}},
    "did you mean 'paddle'": {"attrs": {"convention": "padle"}},
    "x has shape (5, 3, 4)": {"x": X[0], "batch_index": [0, 0, 0]},
    "x is int64": {"x": X.astype(int)},
    "must hold real numbers": {"x": ["a"]},
    "grad_out has shape (2, 5, 3, 4)": {"grad_out": X},
    "expected/out has shape": {
        "edit": lambda file: file.create_dataset("case/expected/out", data=X)
    },
    "needs the inputs/grad_out": {
        "edit": lambda file: file.create_dataset("case/expected/grad_x", data=X)
    },
    "rois[2, 1] is nan": {"rois": with_box(0, np.nan, 1, 1)},
    "batch_index[2] is 2": {"batch_index": [0, 1, 2]},
    "batch_index[1] is 4294967296": {"batch_index": [0, 2**32, 1]},
    "rois_num counts 4 boxes": {"batch_index": None, "rois_num": [2, 2]},
    "disagree about the images": {"rois_num": [1, 2]},
    "rois needs one of": {"batch_index": None},
    "box 2 is inverted": {"rois": with_box(9, 0, 1, 1)},
    "needs the attribute channels": {"x": laid_out("NC4HW4") | {"attrs": {"layout": "NC4HW4"}}},
    "indices[0, 0, 0, 0] is -1": UNPOOL | {"indices": X % 48 - 1},
    "indices[0, 4, 0, 0] is 48; it must be at least 0 and below 48": UNPOOL | {"indices": X},
    "seg_num 3 does not divide": UNPOOL
    | {"attrs": dict.fromkeys(ATTRS) | {"op": "temporal_shift", "seg_num": 3}},
    "a link to another file": {"x": h5py.ExternalLink("other.h5", "x")},
    "member of a case 'outputs'": {
        "edit": lambda file: file.create_dataset("case/outputs/out", data=X)
    },
    "did you mean 'layout'": {"x": {"data": X, "attrs": {"Layout": "NHWC"}}},
    "aligned is on the root; it belongs on the case's own group, /case": labelled("/", aligned=0),
    "Spatial_Scale is on /case/inputs; it belongs": labelled("case/inputs", Spatial_Scale=0.5),
    "sampling_ratio is on /case/inputs/rois": labelled("case/inputs/rois", sampling_ratio=2),
    "convention is on the root": labelled("/", convention="torchvision"),
    "data_format is on /case/inputs/x; the order": labelled("case/inputs/x", data_format="NHWC"),
    "data_format is on /case/inputs/x; it belongs on the case": UNPOOL
    | labelled("case/inputs/x", data_format="NHWC")
    | {"attrs": dict.fromkeys(ATTRS) | {"op": "temporal_shift", "seg_num": 2}},
    "layout is on the root; the order": labelled("/", layout="NHWC"),
    "layout is on the case; the order": labelled("case", layout="NHWC"),
    "dtype is on /case/inputs": labelled("case/inputs", dtype="bfloat16"),
    "is not UTF-8": {"edit": lambda file: file.create_group(b"case/caf\xe9")},
    "is not a dataset": {"x": h5py.SoftLink("/nowhere")},
    "x keeps its values in another file": {"x": None, "edit": virtual},
    "rois keeps its values in another": {
        "rois": {"shape": (3, 4), "dtype": "f4", "external": "raw.bin"}
    },
    "--max-bytes": {"x": {"shape": (2, 5, 10**5, 10**6), "dtype": "f4", "chunks": (1, 1, 8, 8)}},
    "the case needs 1.2e+11 bytes": {"attrs": {"pooled_height": 10**6, "pooled_width": 2000}},
    "--max-work": {"rois": with_box(0, 0, 1e9, 1e9)},
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_in_one_line_before_any_kernel_runs(cli, plugin, tmp_path, cause):
    kernels = plugin("open('loaded', 'w')")
    ran = cli("run --impl", kernels, "--fixtures", save(tmp_path / "bad.h5", **BAD[cause]))
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert cause in ran.err
    assert "bad.h5" in ran.err
    assert "case" in ran.err.partition("bad.h5")[2] or cause == "newer than 1"
    assert not (tmp_path / "loaded").exists()


def test_damage_anywhere_in_a_file_is_an_error_or_harmless(cli, tmp_path):
    whole, rng = save(tmp_path / "good.h5").read_bytes(), np.random.default_rng(0)
    for damaged in (b"", b"text", *(whole[:cut] for cut in rng.integers(1, len(whole), 10))):
        (tmp_path / "bad.h5").write_bytes(damaged)
        ran = cli("list --fixtures bad.h5")
        assert (ran.status, ran.err.count("\n")) == (2, 1)


def test_limits_can_be_adjusted(cli, tmp_path):
    save(tmp_path / "small.h5")
    assert cli("list --fixtures small.h5 --max-bytes 100").status == 2
    assert cli("list --fixtures small.h5 --max-bytes 1e4").status == 0


@pytest.mark.parametrize("op", OPERATORS)
def test_the_quick_reader_of_the_standard_suite_agrees_with_the_careful_one(op):
    def facts(case):
        arrays = digest(case.inputs), digest(case.expected)
        return arrays, repr(case.attrs), case.op, case.convention, case.source, case.trusted

    quick = {case.id: case for case in roicheck.cases(op)}
    for case in roicheck.cases(op, fixtures=ROOT / "fixtures" / f"{op}.h5"):
        assert facts(quick[case.id]) == facts(case)


@pytest.mark.parametrize("op", OPERATORS)
def test_the_committed_suite_is_what_generate_writes(op):
    stored = roicheck.cases(op, fixtures=ROOT / "fixtures" / f"{op}.h5")
    assert sorted(case.id for case in stored) == sorted(
        f"{op}/{name}" for name in OPERATORS[op].samples.cases
    )
    for case in stored:
        fresh = standard(case.id)
        assert (case.attrs, case.inputs.keys()) == (fresh.attrs, fresh.inputs.keys())
        for name, array in fresh.inputs.items():
            np.testing.assert_array_equal(case.inputs[name], array, strict=True)
        # The last bit of a float64 sum depends on the BLAS.
        for target in (
            TARGETS[op],
            *([TARGETS[f"{op}_grad"]] if "grad_out" in case.inputs else []),
        ):
            for name, expected in target.answer(fresh, target.rules(case.convention)).items():
                assert not compare(case.expected, name, expected).failed


def test_the_committed_suite_is_small():
    assert sum(path.stat().st_size for path in (ROOT / "fixtures").iterdir()) < 4_500_000


def test_generate_is_seeded_and_overwrites_only_when_forced(cli, tmp_path):
    command = "generate psroi_pool --shape 2,12,5,7 --boxes 3"
    command += " --attr pooled_height=2 --attr pooled_width=3"
    for folder, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert cli(f"{command} --out {folder} --seed {seed}").status == 0
    (a,), (b,), (c,) = (roicheck.cases(fixtures=folder) for folder in "abc")
    assert (a.inputs["x"] == b.inputs["x"]).all()
    assert (a.inputs["x"] != c.inputs["x"]).any()
    assert (a.expected["grad_x"] == answer("psroi_pool_grad", a)).all()
    before = (tmp_path / "a/psroi_pool.h5").read_bytes()
    assert cli(f"{command} --out a").status == 2
    assert (tmp_path / "a/psroi_pool.h5").read_bytes() == before
    assert cli(f"{command} --out a --force").status == 0
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["psroi_pool.h5"]


@pytest.mark.parametrize(
    "options", ["--layout C4NHW4", "--dtype bfloat16", "--convention torchvision"]
)
def test_generated_files_read_back(cli, options):
    assert cli(f"generate psroi_pool --case awkward --out made {options}").status == 0
    ran = cli("run --impl reference --fixtures made --checks recorded")
    assert [result["status"] for result in ran.results] == ["pass", "pass"]


def test_generate_records_any_implementation(cli, plugin):
    old = plugin("def roi_align(**given): return right('roi_align', **given) + 1")
    assert cli("generate --case simple --out golden --from", old).status == 0
    assert cli("run --fixtures golden --checks recorded --impl", old).status == 0
    assert cli("run --fixtures golden --checks recorded --impl reference").status == 1
