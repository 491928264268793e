"""What a run happened on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from roicheck import __version__

# Keys of /proc/cpuinfo: x86's, then those of arm64, which gives no model name.
_IDENTIFYING = ("model name", "cpu family", "model", "CPU implementer", "CPU part", "CPU variant")
_MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # cgroups 2 and 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """In bytes, within the limit of a container."""
    found = re.search(r"MemAvailable: +(\d+) kB", _read("/proc/meminfo"))
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (_read(f"/sys/fs/cgroup/{name}").strip() for name in _MEMORY_LIMITS)
    return min(
        int(found[1]) * 1024 if found else whole, whole, *map(int, filter(str.isdigit, limits))
    )


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def processor() -> str:
    text = _read("/proc/cpuinfo")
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
