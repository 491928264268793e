"""What a run happened on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from roicheck import __version__

# Keys of /proc/cpuinfo: x86's, then those of arm64, which gives no model name.
_IDENTIFYING = ("model name", "cpu family", "model", "CPU implementer", "CPU part", "CPU variant")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    # Every distinct value, since one chip can have cores of several kinds.
    fields = (sorted(set(re.findall(rf"^{key}\s*: (.+)$", text, re.M))) for key in _IDENTIFYING)
    return " / ".join("+".join(values) for values in fields if values) or platform.machine()


def describe() -> dict[str, str | int]:
    return {
        "roicheck": __version__,
        "python": platform.python_version(),
        "numpy": version("numpy"),
        "numba": version("numba"),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor(),
        "cores": cores(),
    }
