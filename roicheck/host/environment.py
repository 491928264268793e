"""What a run happened on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from roicheck import __version__


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    fields = (
        re.search(rf"^{key}\s*: (.+)$", text, re.M) for key in ("model name", "cpu family", "model")
    )
    return " / ".join(found[1] for found in fields if found) or platform.machine()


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
