"""Where modules are looked for, in this process and in a worker."""

import os
import sys
from pathlib import Path

_borrowed: set[str] = set()


def borrow(folder: Path) -> None:
    """Let a file import its neighbours, as a script can."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _borrowed.add(str(folder))


def for_worker() -> str:
    """A PYTHONPATH. A module in a borrowed folder must not stand in for one in the current one."""
    entries = (entry for entry in [*sys.path, ""] if entry not in _borrowed)
    return os.pathsep.join(map(os.path.abspath, entries))
