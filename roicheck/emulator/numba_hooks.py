"""Every change that the emulator makes to numba-cuda."""

import functools
import os
import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from roicheck.emulator import cache
from roicheck.emulator.source_lines import joined
from roicheck.emulator.stand_in import driver
from roicheck.emulator.watch import refuse
from roicheck.errors import Unavailable

_FITS = "0.30"


def use_own_cache() -> None:
    """Give Numba a separate cache, since it holds PTX here and machine code on a GPU."""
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
    """Make Numba give the driver PTX instead of machine code."""
    from cuda.core import ObjectCode

    _Linker = import_module("numba.cuda.cudadrv.driver")._Linker
    CUDACodeLibrary = import_module("numba.cuda.codegen").CUDACodeLibrary
    linked_ptx = _Linker.get_linked_ptx

    @functools.wraps(_Linker.complete)
    def complete(linker: Any) -> Any:
        if {part.code_type for part in linker._object_codes} != {"ltoir" if linker.lto else "ptx"}:
            refuse("a Numba kernel that syncs its grid, or is linked to compiled code")
        if linker.lto:
            linker.lineinfo = True
            return ObjectCode.from_ptx(linked_ptx(linker))
        linker.linker, linker._complete, linker._info_log = True, True, ""
        parts = [bytes(part.code).rstrip(b"\0").decode() for part in linker._object_codes]
        return ObjectCode.from_ptx(joined(parts).encode())

    _Linker.complete = complete
    # NVIDIA's compilers ask the driver for its private functions, though they need none of them.
    CUDACodeLibrary.get_cubin = driver.hidden()(CUDACodeLibrary.get_cubin)


def _keep_source_lines() -> None:
    """Compile every kernel and device function as with lineinfo=True, which changes no code."""
    from numba.cuda import dispatcher
    from numba.cuda.cgutils import get_or_insert_named_metadata
    from numba.cuda.debuginfo import CUDADIBuilder

    compile_cuda = dispatcher.compile_cuda

    def with_lines(*arguments: Any, **options: Any) -> Any:
        return compile_cuda(*arguments, **options | {"lineinfo": not options.get("debug")})

    @functools.wraps(CUDADIBuilder._set_module_flags)
    def flags_as_nvrtc_sets_them(builder: Any) -> None:
        """Set NVRTC's flags, since Numba's conflict with the C++ that it links for float16."""
        must_agree, version = map(builder._const_int, (1, builder.DEBUG_INFO_VERSION))
        flags = get_or_insert_named_metadata(builder.module, "llvm.module.flags")
        flag = builder.module.add_metadata([must_agree, "Debug Info Version", version])
        if flag not in flags.operands:
            flags.add(flag)

    dispatcher.compile_cuda, CUDADIBuilder._set_module_flags = with_lines, flags_as_nvrtc_sets_them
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
