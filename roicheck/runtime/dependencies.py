"""The files that go into a compiled kernel."""

import os
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

from roicheck.runtime.compiling import COMPILERS, INCLUDE

C_SUFFIXES = (*COMPILERS, ".cxx", ".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")


def compiler_inputs(source: Path, compiler: str | None, flags: str | None) -> set[str] | None:
    """Every file that building a source will read, or None if the compiler does not tell."""
    if source.suffix not in COMPILERS:
        return set()
    compiler_variable, flags_variable, usual = COMPILERS[source.suffix]
    try:
        command = shlex.split(compiler or os.environ.get(compiler_variable) or usual)
        words = shlex.split(os.environ.get(flags_variable, "") if flags is None else flags)
        listing = [*command, "-M", "-O2", f"-I{INCLUDE}", str(source), *words]
        rules = os.fsdecode(subprocess.run(listing, capture_output=True, check=True).stdout)
    except (OSError, ValueError, subprocess.CalledProcessError):
        return None
    # The rules are for make: `kernel.o: kernel.c my\ header.h`.
    names = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", n) for n in re.findall(r"(?:\\ |\S)+", rules)]
    compiled = [name for name in names if os.path.isfile(name)]
    if not compiled:
        return None
    return {os.path.abspath(name) for name in (*compiled, *_named_by([*command, *words]))}


def _named_by(words: list[str]) -> list[str]:
    """The objects, libraries and files of further flags that a command names."""

    def values(flag: str) -> list[str]:
        pairs = zip(words, [*words[1:], ""], strict=True)
        return [word.removeprefix(flag) or after for word, after in pairs if word.startswith(flag)]

    folders = [*values("-L"), *filter(None, os.environ.get("LIBRARY_PATH", "").split(os.pathsep))]
    libraries = [
        f"{folder}/{file}"
        for folder in folders
        for name in values("-l")
        for file in (f"lib{name}.a", f"lib{name}.so", name.removeprefix(":"))
    ]
    parts = [part.removeprefix("@") for word in words for part in word.split(",")]
    return [name for name in (*parts, *libraries) if os.path.isfile(name)]


def quoted_includes(source: str) -> list[str]:
    """The headers that a C file includes from its own folder, for when no compiler can be asked."""
    with suppress(OSError, ValueError):
        names = re.findall(rb'#\s*include\s*"([^"\n]+)"', Path(source).read_bytes())
        return [os.path.normpath(Path(source).parent / os.fsdecode(name)) for name in names]
    return []
