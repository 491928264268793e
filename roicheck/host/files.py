"""Writing files so that a failure midway loses nothing."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from roicheck.errors import InputError

_STREAMS = (Path("/dev"), Path("/dev/fd"))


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
    # /dev/stdout and its like are added to. Replacing them would lose what is already there.
    is_stream = path.parent in _STREAMS or (path.exists() and not path.is_file())
    with (
        nullcontext(path) if is_stream else replacing(path.resolve()) as destination,
        destination.open(
            "a" if is_stream else "w", encoding="utf-8", errors="backslashreplace"
        ) as file,
    ):
        file.write(text)


def require_writable(path: Path) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (os.access(path, os.W_OK) or (folder.is_dir() and os.access(folder, os.W_OK))):
        raise InputError(f"cannot write {path}: {folder} is not a folder that can be written to")


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists; pass --force to replace it")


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
