"""roicheck init, and the files that it writes."""

import functools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from roicheck.cli.init import init
from roicheck.commands.session import open_session
from roicheck.commands.starters import starter
from roicheck.commands.starters.signature import signature_of
from roicheck.core.request import Request
from roicheck.errors import InputError
from roicheck.ops import TARGETS
from roicheck.runtime.compiling import INCLUDE

pytestmark = pytest.mark.usefixtures("in_process")

WARNINGS = "-Wall -Wextra -Wpedantic -Werror"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(INCLUDE.parents[1]))
    monkeypatch.chdir(tmp_path)


def run_init(*words):
    return CliRunner().invoke(init, words, catch_exceptions=False).output


def results_of(file, source, **request):
    Path(file).write_text(source)
    with open_session(Request(impl=file, **request)) as session:
        return list(session.results())


@functools.cache
def every_starter(language):
    """All in one file, which is much quicker to try than one for each."""
    sources = [
        starter(target, language).replace("Problem", f"{name}_problem")
        for name, target in TARGETS.items()
    ]
    repeated = r"ROICHECK_(PLUGIN|ACCEPTS|TAKES(?=(?s:.*)ROICHECK_TAKES)).*"
    return sources[0] + re.sub(repeated, "", "".join(sources[1:]))


@pytest.mark.parametrize(
    ("language", "file", "reason"),
    [("python", "all.py", "not written yet"), ("c", "all.c", "ROICHECK_UNSUPPORTED")],
    ids=["python", "c"],
)
def test_every_case_is_skipped_at_first(language, file, reason):
    results = results_of(file, every_starter(language), cflags=WARNINGS)
    assert {result.op for result in results} == set(TARGETS)
    assert all(result.status == "skip" for result in results)
    assert all(reason in r.notes[0] or "it needs" in r.notes[0] for r in results)
    assert any(reason in result.notes[0] for result in results)


@pytest.mark.parametrize(
    ("language", "file", "compiler"),
    [
        ("c", "all.cpp", f"c++ {WARNINGS}"),
        ("cuda", "all.cu", "nvcc -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror"),
    ],
    ids=["c++", "cuda"],
)
def test_it_compiles_without_a_warning(language, file, compiler):
    command = compiler.split()
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    Path(file).write_text(every_starter(language))
    subprocess.run([*command, f"-I{INCLUDE}", "-c", file], check=True)


@pytest.mark.gpu
def test_every_cuda_case_is_skipped_at_first():
    results = results_of("all.cu", every_starter("cuda"), device="cuda")
    assert {result.status for result in results} == {"skip"}


@pytest.mark.parametrize(
    ("language", "file", "unwritten", "written"),
    [
        (
            "python",
            "mine.py",
            'raise NotImplementedError("not written yet")',
            """for n in range(images):
        for c in range(channels):
            grad_x[n, c] = grad_out[n, c].ravel()[indices[n, c]]""",
        ),
        (
            "c",
            "mine.c",
            "return ROICHECK_UNSUPPORTED;  // not written yet",
            """for (int64_t i = 0; i < images * channels * rows * columns; i++) {
                int64_t plane = i / (rows * columns);
                grad_x[i] = grad_out[plane * grad_out_rows * grad_out_columns + indices[i]];
            }
            return ROICHECK_OK;""",
        ),
    ],
    ids=["python", "c"],
)
@pytest.mark.worker
def test_it_passes_once_filled_in(language, file, unwritten, written):
    source = starter(TARGETS["unpool_grad"], language).replace(unwritten, written)
    results = results_of(file, source)
    assert not any(result.failed for result in results)
    assert any(result.status == "pass" for result in results)


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("roi_align", "boxes channels pooled_height pooled_width"),
        ("psroi_pool", "boxes output_channels pooled_height pooled_width"),
        ("unpool", "images channels out_rows out_columns"),
        ("temporal_shift_grad", "frames channels rows columns"),
        ("distribute_fpn_proposals", "levels num_images"),
        ("nms", "num_boxes"),
        ("ms_deform_attn", "images queries channels"),
    ],
)
def test_shapes_are_named(op, shape):
    assert signature_of(TARGETS[op]).outputs[-1].shape == tuple(shape.split())


def test_the_next_command_works():
    command = run_init("unpool", "--out", "my kernels/first.py").splitlines()[-1]
    done = subprocess.run([sys.executable, "-m", *shlex.split(command)], capture_output=True)
    assert done.returncode == 3
    assert b"not written yet" in done.stdout


def test_cuda_is_run_on_the_gpu():
    assert "run --impl unpool.cu --device cuda" in run_init("unpool", "--lang", "cuda")


def test_only_force_replaces_a_file():
    file = Path("unpool.c")
    file.write_text("my work")
    with pytest.raises(InputError, match="--force"):
        run_init("unpool", "--lang", "c")
    assert file.read_text() == "my work"
    run_init("unpool", "--lang", "c", "--force")
    assert "ROICHECK_KERNEL(unpool)" in file.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [("roialign", "did you mean 'roi_align'"), ("unpool --out mine.c", "must end in .py")],
)
def test_a_wrong_command_writes_nothing(words, message):
    with pytest.raises(InputError, match=message):
        run_init(*words.split())
    assert not list(Path().iterdir())


KEYWORDS = """
from roicheck import Tensor, operator

@operator(
    inputs={"stream": Tensor("batch class"), "new": Tensor("in")},
    attributes={"default": [1.0, 2.0], "mode": ["a", "b\\nc"]},
    arrays="numpy",
)
def keyed(stream, new, *, default, mode):
    return stream * default + new.sum()
"""


@pytest.mark.parametrize(("language", "file"), [("python", "k.py"), ("c", "k.cpp")])
def test_names_that_are_keywords_still_compile(cli, language, file):
    Path("ops.py").write_text(KEYWORDS)
    assert cli(f"init keyed --operators ops.py --lang {language} --out {file}").status == 0
    ran = cli(f"run keyed --operators ops.py --case simple --impl {file}")
    assert (ran.status, [result["status"] for result in ran.results]) == (3, ["skip"])
