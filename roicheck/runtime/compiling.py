"""Compiling a user's C, C++ or CUDA C file into a library."""

import os
import shlex
import shutil
import subprocess
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from roicheck.core.devices import EMULATOR
from roicheck.errors import InputError, Unavailable, install_command

INCLUDE = Path(__file__).parent.parent / "include"

# For each suffix: the variables that name the compiler and its flags, and the default compiler.
COMPILERS = {
    ".c": ("CC", "CFLAGS", "cc"),
    ".cc": ("CXX", "CXXFLAGS", "c++"),
    ".cpp": ("CXX", "CXXFLAGS", "c++"),
    ".cu": ("NVCC", "NVCCFLAGS", "nvcc"),
}
_GPU_FLAGS = ("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


def build(source: Path, folder: Path, compiler: str | None, flags: str | None, device: str) -> Path:
    compiler_variable, flags_variable, usual = COMPILERS[source.suffix]
    library = folder / "kernel.so"
    environment = dict(os.environ)
    is_cuda = source.suffix == ".cu"
    try:
        command = shlex.split(compiler or os.environ.get(compiler_variable) or "")
        own_flags = shlex.split(os.environ.get(flags_variable, "") if flags is None else flags)
    except ValueError as error:
        raise InputError(f"the compiler or its flags cannot be split into words: {error}") from None
    command = command or [find_nvcc() if is_cuda else usual]
    if is_cuda and device == EMULATOR.name:
        from roicheck.emulator import nvcc

        # The emulator is one GPU, whichever the user builds for elsewhere.
        command, own_flags = _without_gpus(command), _without_gpus(own_flags) + nvcc.flags()
        for name in environment.keys() & _NVCC_VARIABLES:
            environment[name] = " ".join(_without_gpus(environment[name].split()))
    elif is_cuda and not _names_a_gpu(command + own_flags):
        # Left alone, nvcc builds for its oldest GPU, and so without a kernel's fast path.
        command.append("-arch=native")
    shared = ["-shared", *["-Xcompiler"] * is_cuda, "-fPIC"]
    # The user's flags come last, so that they override ours and can name libraries.
    command += [*shared, "-O2", f"-I{INCLUDE}", str(source), "-o", str(library), *own_flags, "-lm"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", env=environment
        )
    except OSError:
        raise Unavailable(
            f"the compiler {command[0]} was not found; name one with --compiler"
        ) from None
    if done.returncode:
        raise InputError(f"{source} does not compile:", done.stdout + done.stderr)
    return library


def find_nvcc() -> str:
    """Find nvcc on the PATH, or else where the `nvcc` extra installs it."""
    if not (shutil.which("g++") or os.environ.get("NVCC_CCBIN")):
        raise Unavailable("nvcc needs a C++ compiler, and g++ was not found: apt install g++")
    packages = find_spec("nvidia")
    folders = packages.submodule_search_locations or () if packages else ()
    installed = (str(path) for folder in folders for path in Path(folder).glob("cu*/bin/nvcc"))
    if not (found := shutil.which("nvcc") or next(installed, None)):
        raise Unavailable(
            f"nvcc was not found: {install_command('nvcc')}, or name one with --compiler"
        )
    return found


def _names_a_gpu(words: list[str]) -> bool:
    """True if these flags, or those that nvcc takes from the environment, name a GPU."""
    for variable in _NVCC_VARIABLES:
        words = words + os.environ.get(variable, "").split()
    return words != _without_gpus(words)


def _without_gpus(words: list[str]) -> list[str]:
    return [
        word
        for before, word in pairwise(["", *words])
        if before not in _GPU_FLAGS and word.partition("=")[0] not in _GPU_FLAGS
    ]
