"""Compiling a user's C, C++ or CUDA C file into a library."""

import os
import shlex
import subprocess
from pathlib import Path

from roicheck.errors import InputError, Unavailable

INCLUDE = Path(__file__).parent.parent / "include"

# By suffix: the variables that name the compiler and its flags, and the usual compiler.
COMPILERS = {
    ".c": ("CC", "CFLAGS", "cc"),
    ".cc": ("CXX", "CXXFLAGS", "c++"),
    ".cpp": ("CXX", "CXXFLAGS", "c++"),
    ".cu": ("NVCC", "NVCCFLAGS", "nvcc"),
}
_GPU_FLAGS = ("-arch", "--gpu-architecture", "-gencode", "--generate-code")


def build(source: Path, folder: Path, compiler: str | None, flags: str | None) -> Path:
    compiler_variable, flags_variable, usual = COMPILERS[source.suffix]
    library = folder / "kernel.so"
    shared = ["-shared", *(["-Xcompiler"] if source.suffix == ".cu" else []), "-fPIC"]
    try:
        command = shlex.split(compiler or os.environ.get(compiler_variable) or usual)
        own_flags = shlex.split(os.environ.get(flags_variable, "") if flags is None else flags)
    except ValueError as error:
        raise InputError(f"the compiler or its flags cannot be split into words: {error}") from None
    if source.suffix == ".cu" and not _names_a_gpu(command + own_flags):
        # Left alone, nvcc builds for its oldest GPU, and so without a kernel's fast path.
        command.append("-arch=native")
    # The user's flags come last, so that they override ours and can name libraries.
    command += [*shared, "-O2", f"-I{INCLUDE}", str(source), "-o", str(library), *own_flags, "-lm"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        raise Unavailable(
            f"the compiler {command[0]} was not found; name one with --compiler"
        ) from None
    if done.returncode:
        raise InputError(f"{source} does not compile:", done.stdout + done.stderr)
    return library


def _names_a_gpu(words: list[str]) -> bool:
    """Among these words, or those that nvcc itself takes from the environment."""
    for variable in ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"):
        words = words + os.environ.get(variable, "").split()
    return any(word.partition("=")[0] in _GPU_FLAGS for word in words)
