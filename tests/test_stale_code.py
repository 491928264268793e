"""`assert_correct` keeps its worker between calls, and must still run the user's latest code."""

import os
import subprocess
from pathlib import Path

import pytest

import roicheck

(CASE,) = roicheck.cases("temporal_shift", cases="nchw_simple")

# A plug-in whose kernel is right if {gain} is 1.
PYTHON = """
    import ctypes, subprocess
    {setup}
    def temporal_shift(**given):
        {inside}
        return right("temporal_shift", **given) * {gain}
"""
# It need not be right: a status other than 0 says which build ran.
C = """
    #include "roicheck.h"
    {setup}
    ROICHECK_PLUGIN;
    ROICHECK_KERNEL(temporal_shift) {{ return 40 + {value}; }}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


def write(name, text):
    """Always with the same time, as two edits within a second have for a .pyc file."""
    Path(name).write_text(text)
    os.utime(name, (1e9, 1e9))


def shell(line):
    subprocess.run(line, shell=True, check=True)


def check(impl, **options):
    roicheck.assert_correct(impl, "temporal_shift", CASE, checks="reference", **options)


def build_library(value):
    write("gain.c", f"int gain(void) {{ return {value}; }}")
    shell("cc -c -fPIC gain.c && cc -shared gain.o -o libgain.so && ar rcs libstatic.a gain.o")


def write_helper(value):
    write("helper.py", f"GAIN = {value}")


def write_header(value):
    write("my gain.h", f"#define GAIN {value}")
    write("gain.c", '#include "my gain.h"\nint gain(void) { return GAIN; }')


@pytest.mark.parametrize(
    ("edit", "setup", "inside", "gain"),
    [
        (write_helper, "import helper", "", "helper.GAIN"),
        (write_helper, "", "import helper", "helper.GAIN"),
        (write_helper, "exec(open('helper.py').read())", "", "GAIN"),
        (build_library, "lib = ctypes.CDLL('./libgain.so')", "", "lib.gain()"),
        (
            write_header,
            "os.system('cc -shared gain.c -o own.so'); lib = ctypes.CDLL('./own.so')",
            "",
            "lib.gain()",
        ),
    ],
    ids=["module", "late import", "text", "library", "its own build"],
)
def test_an_edit_to_what_a_plugin_loads(plugin, edit, setup, inside, gain):
    kernels = plugin(PYTHON.format(setup=setup, inside=inside, gain=gain))
    edit(1)
    check(kernels)
    edit(2)
    with pytest.raises(AssertionError, match="2 times the right value"):
        check(kernels)


def test_an_edit_to_a_helper_of_a_function_in_numbas_cache(cli, plugin):
    setup = "import helper, numba; gain = numba.njit(cache=True)(lambda: helper.GAIN)"
    kernels = plugin(PYTHON.format(setup=setup, inside="", gain="gain()"))
    for gain, status in ((1, 0), (2, 1)):
        write_helper(gain)
        assert cli("run --case nchw_simple --impl", kernels).status == status


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_truncated_file_in_numbas_cache_is_no_crash(cli, plugin, suffix):
    setup = "import numba; gain = numba.njit(cache=True)(lambda: 1)"
    kernels = plugin(PYTHON.format(setup=setup, inside="", gain="gain()"))
    assert cli("run --case nchw_simple --impl", kernels).status == 0
    (cached,) = Path().rglob(f"*.{suffix}")
    cached.write_bytes(cached.read_bytes()[:40])
    assert cli("run --case nchw_simple --impl", kernels).status == 0


def test_an_edit_to_a_plugin_that_is_named_as_a_module(plugin):
    source = plugin(PYTHON.format(setup="", inside="", gain="GAIN")).read_text()
    write("kernels.py", f"GAIN = 1\n{source}")
    check("kernels")
    write("kernels.py", f"GAIN = 2\n{source}")
    with pytest.raises(AssertionError, match="2 times the right value"):
        check("kernels")


@pytest.mark.parametrize(
    ("edit", "setup", "value", "flags"),
    [
        (write_header, '#include "my gain.h"', "GAIN", ""),
        (write_header, "int gain(void);", "gain()", "gain.c"),
        (build_library, "int gain(void);", "gain()", "-L. -lstatic"),
        (build_library, "int gain(void);", "gain()", "-L. -lgain -Wl,-rpath,."),
    ],
    ids=["header", "second source", "static library", "shared library"],
)
def test_an_edit_to_what_the_compiler_reads(edit, setup, value, flags):
    write("kernel.c", C.format(setup=setup, value=value))
    for version in (1, 2):
        edit(version)
        with pytest.raises(AssertionError, match=f"error status 4{version}"):
            check("kernel.c", cflags=flags)


def test_a_change_to_the_environments_flags(monkeypatch):
    write("kernel.c", C.format(setup="", value="GAIN"))
    for version in (1, 2):
        monkeypatch.setenv("CFLAGS", f"-DGAIN={version}")
        with pytest.raises(AssertionError, match=f"error status 4{version}"):
            check("kernel.c")


def test_a_worker_is_kept_while_nothing_changes(plugin, monkeypatch):
    write_helper(1)
    log = "print(os.getpid(), file=open('log', 'a')); open('log').read()"
    kernels = plugin(PYTHON.format(setup="import helper", inside=log, gain="helper.GAIN"))
    for test in "abc":
        monkeypatch.setenv("PYTEST_CURRENT_TEST", test)
        check(kernels)
    assert len(set(Path("log").read_text().split())) == 1


def test_a_relative_import_gets_a_hint_that_works(cli, plugin):
    Path("package").mkdir()
    write("package/__init__.py", "GAIN = 1")
    source = PYTHON.format(setup="from . import GAIN", inside="", gain="GAIN")
    ran = cli("run --impl", plugin(source, "package/kernels.py"))
    assert ran.status == 2
    assert "--impl package.kernels" in ran.text
    assert cli("run --case nchw_simple --impl package.kernels").status == 0
