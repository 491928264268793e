"""Writing files so that a failure midway loses nothing."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from roicheck.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def write_text(path: Path, text: str) -> None:
    # A device or a pipe, such as /dev/stdout, is written to rather than replaced.
    with (
        nullcontext(path)
        if path.exists() and not path.is_file()
        else replacing(path.resolve()) as file
    ):
        file.write_text(text, encoding="utf-8", errors="backslashreplace")


def require_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (os.access(path, os.W_OK) or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists; pass --force to replace it")


def slug(name: str) -> str:
    """A name from a fixture, made safe as a file name."""
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip(".-")[:120]
