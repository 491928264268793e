"""The cores, memory and software of the machine that a run happens on."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from roicheck import __version__

# Keys of /proc/cpuinfo: x86's, then those of arm64, which gives no model name.
_IDENTIFYING = ("model name", "cpu family", "model", "CPU implementer", "CPU part", "CPU variant")
_MEMORY_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # cgroups 2 and 1
_TORCH_HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_memory() -> int:
    """The available memory in bytes, within the limit of a container."""
    found = re.search(r"MemAvailable: +(\d+) kB", _read("/proc/meminfo"))
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = (_read(f"/sys/fs/cgroup/{name}").strip() for name in _MEMORY_LIMITS)
    return min(
        int(found[1]) * 1024 if found else whole, whole, *map(int, filter(str.isdigit, limits))
    )


def give_torch_huge_pages() -> None:
    """Spare a reference the page faults of its large temporaries, as NumPy does unasked.

    torch reads the variable at its first allocation. It stays out of `os.environ`, which is what
    workers get, so a user's kernel is timed with the allocator that the user chose.
    """
    if _TORCH_HUGE_PAGES not in os.environ and Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.putenv(_TORCH_HUGE_PAGES, "1")


def shorten_spinning() -> None:
    """Have OpenBLAS's idle threads sleep after a millisecond, here and in the workers.

    By default they spin for a tenth of a second, on the core that another of our processes needs.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")  # a power of two, in cycles


def _read(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def processor() -> str:
    text = _read("/proc/cpuinfo")
    # Keep every distinct value, since one chip can have cores of several models.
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
