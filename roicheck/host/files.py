"""Listing files, and writing them so that nothing is lost."""

import fcntl
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from roicheck.errors import InputError

_STREAMS = (Path("/dev"), Path("/dev/fd"))
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")


def cache_folder() -> Path:
    """The folder for what can be made again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "roicheck")


def under(folder: Path) -> list[Path]:
    """The files in a folder and its sub-folders, in order. Hidden ones are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = [f for f in folders if f[0] != "." and Path(parent, f).resolve() not in seen]
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(found)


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
    """Replace a file, or append to it if other programs write to it too."""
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
    """True for streams such as /dev/stdout, and for the summary file of a GitHub step."""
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


def refuse_read_only(path: Path) -> None:
    """Refuse a read-only file, which a rename, or any write by root, would still replace."""
    if path.is_file() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise InputError(f"{path} is read-only; pass --force to replace it")


def refuse_all_but_reports(path: Path, is_report: Callable[[bytes], bool]) -> None:
    """Refuse to replace a file, unless it is empty or begins as a report does."""
    if path.is_file() and not _is_shared(path):
        with _writing(path), path.open("rb") as file:
            start = file.read(1024)
        if start and not is_report(start):
            raise InputError(f"{path} is not a report of roicheck's; pass --force to replace it")
        refuse_read_only(path)


def refuse_inputs(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Refuse to replace what a command reads, even with --force."""
    read = {Path(path).resolve() for path in inputs if isinstance(path, str | Path)}
    for path in outputs:
        is_fixture = path.suffix.lower() in HDF5_SUFFIXES and path.exists()
        if path.resolve() in read or (is_fixture and read.intersection(path.resolve().parents)):
            raise InputError(f"{path} is one of the inputs, so it will not be overwritten")


def slug(name: str) -> str:
    """Turn a name from a fixture into a file name that no other name shares."""
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-")[:60]
    is_plain = safe == name.replace("/", "-", 1) and "-" not in name
    return safe if is_plain else f"{safe}-{zlib.crc32(ascii(name).encode()):08x}"
