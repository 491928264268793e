"""Telling whether the code in a worker is still the code on the disk."""

import hashlib
import os
import pickle
import re
import site
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import source_from_cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from roicheck.runtime.dependencies import C_SUFFIXES, quoted_includes

INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)

# FAT's file times are the coarsest. A second edit within one tick leaves them as they were.
_TICK_SECONDS = 2
# These files change by themselves: the system's state, and Numba's cache.
_NOT_CODE = re.compile(r"^/(proc|sys)/|\.nb[ic]$")


class Stamp(NamedTuple):
    """A file as it was at one moment."""

    status: tuple[int, ...] | None  # None if there was no such file
    digest: bytes | None = None  # only if it was too new for its times to be trusted

    @staticmethod
    def of(path: str) -> "Stamp":
        status = _status(path)
        is_new = status and time.time() - status[0] / 1e9 < _TICK_SECONDS
        return Stamp(status, digest_of(path) if is_new else None)

    def still_fits(self, path: str) -> bool:
        return self.status == _status(path) and (not self.digest or self.digest == digest_of(path))


def _status(path: str) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        if S_ISREG((found := os.stat(path)).st_mode):
            return found.st_ctime_ns, found.st_mtime_ns, found.st_size, found.st_ino
    return None


def digest_of(path: str | Path) -> bytes | None:
    """The hash of a file, or None if it cannot be read."""
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
    return None


def recorded(record: Path) -> dict[str, Stamp]:
    """The files that a worker's Recorder has seen so far."""
    return pickle.loads(record.read_bytes())


class Recorder:
    """Stamps each file that this process imports, reads, links or hands to a compiler."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._stamps: dict[str, Stamp] = {}
        self._unsaved: dict[str, Stamp] = {}
        self._ignored = {str(record), *_libraries()}
        self._may_have_linked = True
        self._listeners: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "import": self._linked,
            "ctypes.dlopen": self._linked,
            "subprocess.Popen": lambda _, words, folder, __: self._ran(words, folder),
            "os.system": lambda line: self._ran([line], None),
        }
        sys.addaudithook(self._hear)

    def save(self) -> None:
        """Bring the record up to date, for `recorded` to read."""
        if not (self._unsaved or self._may_have_linked):
            return
        self._may_have_linked = False
        self._note(_libraries())
        unsaved, self._unsaved = self._unsaved, {}
        # A file that has come and gone within one call was temporary.
        self._stamps |= {
            path: stamp for path, stamp in unsaved.items() if not stamp.status or _status(path)
        }
        try:
            self._record.write_bytes(pickle.dumps(self._stamps))
        except OSError:
            self._record.unlink(missing_ok=True)  # a worker without a record is not used again

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if listener := self._listeners.get(event):
            listener(*arguments)

    def _opened(self, file: Any, _: object, flags: int) -> None:
        if isinstance(file, int):
            return
        path = os.path.abspath(os.fsdecode(file))
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._ignored.add(path)  # the kernel's own log, say
            self._unsaved.pop(path, None)
        elif path.endswith(".pyc"):
            with suppress(ValueError):
                self._note([source_from_cache(path)])
        else:
            self._note([path])

    def _linked(self, name: object, *_: object) -> None:
        self._may_have_linked = True
        if isinstance(name, str | Path) and os.sep in str(name):
            self._note([os.path.abspath(name)])

    def _ran(self, arguments: Iterable[Any], folder: Any) -> None:
        """Stamp the C files that a command names, since what the command reads cannot be seen."""
        here = Path(os.fsdecode(folder or ".")).absolute()
        texts = [os.fsdecode(argument) for argument in arguments]
        named = [here / word for text in texts for word in (text, *text.split())]
        beside = here.glob("*") if os.path.isfile(here / "Makefile") else ()
        self._note(str(path) for path in (*named, *beside) if path.suffix in C_SUFFIXES)

    def _note(self, paths: Iterable[str]) -> None:
        for path in paths:
            known = path in self._stamps or path in self._unsaved or path in self._ignored
            if known or _NOT_CODE.search(path):
                continue
            self._unsaved[path] = Stamp(None)  # stamping opens the file, which leads back here
            self._unsaved[path] = Stamp.of(path)
            if path.endswith(C_SUFFIXES):
                self._note(quoted_includes(path))


def _libraries() -> set[str]:
    """The shared libraries in this process, with those that they brought in. Linux only."""
    with suppress(OSError):
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        return set(re.findall(r"^\S+ r-xp \S+ \S+ \S+ +(/.*)$", maps, re.MULTILINE))
    return set()


def distrust_old_bytecode() -> None:
    """Make imports ignore a .pyc file that was written before its source last changed.

    Python compares only the size and the whole second, so it misses a quick edit of one character.
    """
    read = SourceFileLoader.get_data

    def get_data(loader: SourceFileLoader, path: str) -> bytes:
        is_users_bytecode = str(path).endswith(".pyc") and not loader.path.startswith(INSTALLED)
        if is_users_bytecode and os.stat(path).st_mtime_ns <= os.stat(loader.path).st_ctime_ns:
            raise FileNotFoundError(path)
        return read(loader, path)

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign, assignment]
