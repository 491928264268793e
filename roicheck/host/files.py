"""Writing files so that a failure midway loses nothing."""

import fcntl
import os
import re
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from roicheck.errors import InputError

_STREAMS = (Path("/dev"), Path("/dev/fd"))
_SOURCES = (".py", ".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".so", ".toml")
_OUR_FORMATS = b'"format": "roicheck-'  # how a baseline and a manifest begin


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which takes the place and mode of `path` once it is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a file, or add to what others write to as well."""
    shared = _is_shared(path)
    # A container may be given one file to write, in a folder that it cannot change.
    in_place = shared or (path.exists() and not os.access(path.resolve().parent, os.W_OK))
    with (
        _writing(path),
        suppress(BrokenPipeError),
        nullcontext(path) if in_place else replacing(path.resolve()) as destination,
        destination.open(
            "a" if shared else "w", encoding="utf-8", errors="backslashreplace"
        ) as file,
    ):
        file.write(text)


def _is_shared(path: Path) -> bool:
    """/dev/stdout and its like, and the summary that the commands of a GitHub step all add to."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    is_stream = path.parent in _STREAMS or (path.exists() and not path.is_file())
    return is_stream or bool(summary and path.resolve() == Path(summary).resolve())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs from changing a file. The lock is on its folder, which is never replaced."""
    folder = path.resolve().parent
    with _writing(path):
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def require_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (os.access(path, os.W_OK) or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists; pass --force to replace it")


def refuse_precious(path: Path) -> None:
    """A report never replaces a source, settings or a baseline, which a run may read unnamed."""
    if path.is_file() and not _is_shared(path):
        with _writing(path), path.open("rb") as file:
            start = file.read(64)
        if start and (path.resolve().suffix in _SOURCES or _OUR_FORMATS in start):
            raise InputError(f"{path} is not a report, so it will not be overwritten")


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    read = {Path(path).resolve() for path in inputs if isinstance(path, str | Path)}
    for path in outputs:
        in_folder = (
            path.suffix in (".h5", ".hdf5") and path.exists() and path.resolve().parent in read
        )
        if path.resolve() in read or in_folder:
            raise InputError(f"{path} is one of the inputs, so it will not be overwritten")


def slug(name: str) -> str:
    """A name from a fixture as a file name that no other name shares."""
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60]
    plain = safe == name.replace("/", "-", 1) and "-" not in name
    return safe if plain or safe == name else f"{safe}-{zlib.crc32(ascii(name).encode()):08x}"
