"""The emulator's disk cache, whose entries are named by a hash of all their inputs."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from roicheck.errors import Unavailable
from roicheck.host import files

PACKAGE = Path(__file__).parent

_FLAGS = (
    *(
        "-shared",
        "-fPIC",
        "-O2",
        "-fno-plt",
        "-fno-semantic-interposition",
        "-fvisibility=hidden",
        "-frounding-math",
        "-fno-strict-aliasing",
    ),
    # Both protections would mistake a jump between coroutines' stacks for an attack.
    *("-U_FORTIFY_SOURCE", "-fcf-protection=none"),
)


@cache
def folder() -> Path:
    """The cache's folder, or a temporary one if the user has none that can be written."""
    path = files.cache_folder() / "emulator"
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="roicheck-"))
    return path.absolute()


def digest(*parts: object) -> str:
    """A short hash of some values. A path stands for the contents of its file."""
    contents = [part.read_bytes() if isinstance(part, Path) else part for part in parts]
    return hashlib.sha256(repr((sys.platform, platform.machine(), contents)).encode()).hexdigest()[
        :24
    ]


def entry(name: str, make: Callable[[Path], object]) -> Path:
    """Return the cached file of this name, calling `make` to write it if missing or corrupt."""
    path, checksum = folder() / name, folder() / f"{name}.sum"
    if not (path.exists() and checksum.exists() and checksum.read_text() == digest(path)):
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
            draft, draft_checksum = Path(drafts, "entry"), Path(drafts, "sum")
            make(draft)
            draft_checksum.write_text(digest(draft))
            draft.replace(path)
            draft_checksum.replace(checksum)
    return path


def library(name: str, sources: Path, *flags: str) -> Path:
    """A shared library, built from the C files in a folder."""

    def build(path: Path) -> None:
        compiler = shlex.split(os.environ.get("CC") or "cc")
        modules = map(str, sorted(sources.glob("*.c")))
        command = [
            *compiler,
            *_FLAGS,
            *flags,
            f"-Wl,-soname,{name}",
            *modules,
            "-o",
            str(path),
            "-lm",
        ]
        try:
            subprocess.run(command, capture_output=True, text=True, check=True)
        except FileNotFoundError:
            raise Unavailable(
                f"the emulator needs a C compiler, and {compiler[0]} was not found: "
                "apt install build-essential, or name one in CC"
            ) from None
        except subprocess.CalledProcessError as error:
            raise Unavailable(f"{compiler[0]} cannot build the emulator:", error.stderr) from None

    return entry(f"{digest(*sorted(sources.glob('*.[ch]')), _FLAGS, flags)}/{name}", build)
