"""Every change that the emulator makes to numba-cuda."""

import functools
import os
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from roicheck.emulator import cache
from roicheck.emulator.errors import Unsupported
from roicheck.emulator.stand_in import driver
from roicheck.errors import Unavailable

_FITS = "0.30"


def use_own_cache() -> None:
    """Numba's cache holds PTX here, and machine code on a GPU, so the two must not share one."""
    os.environ["NUMBA_CACHE_DIR"] = str(cache.folder() / f"numba-{cache.digest(Path(__file__))}")
    os.environ["NUMBA_ENABLE_CUDASIM"] = "0"


def install() -> None:
    try:
        _stop_at_ptx()
        _keep_source_lines()
        _name_shared_arrays()
    except (ImportError, AttributeError) as error:
        raise Unavailable(
            f"the emulator does not fit numba-cuda {version('numba-cuda')} ({error}): "
            f"pip install 'numba-cuda=={_FITS}.*'"
        ) from None


def _stop_at_ptx() -> None:
    """Numba hands the driver machine code. Have it hand over the PTX that it would assemble."""
    from cuda.core import ObjectCode

    _Linker = import_module("numba.cuda.cudadrv.driver")._Linker
    CUDACodeLibrary = import_module("numba.cuda.codegen").CUDACodeLibrary
    linked_ptx = _Linker.get_linked_ptx

    @functools.wraps(_Linker.complete)
    def complete(linker: Any) -> Any:
        if linker.lto:
            linker.lineinfo = True
            return ObjectCode.from_ptx(linked_ptx(linker))
        if len(linker._object_codes) > 1:
            raise Unsupported("a Numba kernel that is linked from several parts without LTO")
        linker.linker, linker._complete, linker._info_log = True, True, ""
        return linker._object_codes[0]

    _Linker.complete = complete
    # NVIDIA's compilers ask the driver for its private functions, though they need none of them.
    CUDACodeLibrary.get_cubin = driver.hidden()(CUDACodeLibrary.get_cubin)


def _keep_source_lines() -> None:
    """Compile every kernel and device function as with lineinfo=True, which changes no code."""
    from numba.cuda import dispatcher
    from numba.cuda.debuginfo import CUDADIBuilder

    compile_cuda = dispatcher.compile_cuda

    def with_lines(*arguments: Any, **options: Any) -> Any:
        return compile_cuda(*arguments, **options | {"lineinfo": not options.get("debug")})

    dispatcher.compile_cuda = with_lines
    # Lines are all that is needed, and NVVM fails on some kernels if it is told of variables too.
    CUDADIBuilder.mark_variable = CUDADIBuilder.update_variable = lambda *_, **__: None


def _name_shared_arrays() -> None:
    """Numba only numbers shared arrays. Give each the name of the variable that it is put in."""
    from numba.cuda import cudaimpl
    from numba.cuda.lowering import Lower

    lower_assign, numbered, target = Lower.lower_assign, cudaimpl._get_unique_smem_id, ""

    def noting_target(lower: Any, type: Any, assignment: Any) -> Any:
        nonlocal target
        target = assignment.target.name
        return lower_assign(lower, type, assignment)

    def named(prefix: str) -> str:
        found = re.match(r"[A-Za-z_]\w*", target, re.ASCII)
        scope, name = numbered(prefix), found[0] if found else "without_a_name"
        return f"_ZN{len(scope)}{scope}{len(name)}{name}E"

    Lower.lower_assign, cudaimpl._get_unique_smem_id = noting_target, named
