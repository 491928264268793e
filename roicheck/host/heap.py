"""Changing for a while how glibc hands out memory. Under another C library, nothing changes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _PERTURB = -1, -3, -4, -6
# glibc's own settings, once a process has freed a large block.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}
_LIBC = ctypes.CDLL(None)


def _function(name: str) -> Any:
    return getattr(_LIBC, name, lambda *_: 0)


@contextmanager
def dirty_heap() -> Iterator[None]:
    """Hand out poisoned memory, for kernels that allocate their own output."""
    _function("mallopt")(_PERTURB, 0x81)  # fills with the complement, 0x7E: huge in any type
    try:
        yield
    finally:
        _function("mallopt")(_PERTURB, 0)


@contextmanager
def kept_pages() -> Iterator[None]:
    """Reuse the pages of freed arrays, and give them back to the system only at the end.

    Otherwise each large temporary is mapped anew, and its page faults cost more than its sums.
    """
    mallopt = _function("mallopt")
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        for option, value in _USUAL.items():
            mallopt(option, value)
        _function("malloc_trim")(0)
