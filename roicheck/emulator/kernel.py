"""Compiling a kernel of PTX for the host, and launching it."""

import ctypes
import operator
import pickle
import re
from collections.abc import Sequence
from functools import cache, cached_property
from math import prod
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from roicheck.emulator import cache as disk
from roicheck.emulator import machine, memory
from roicheck.emulator.errors import Fault, Unsupported
from roicheck.emulator.faults import Explainer, readable
from roicheck.emulator.layout import Layout, Window
from roicheck.emulator.ptx import Module, bits_of, literal
from roicheck.emulator.watch import Watch

# The limits of an sm_80 GPU.
CAPABILITY = 8, 0
MOST_GRID, MOST_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)
USUAL_SHARED_BYTES, MOST_SHARED_BYTES = 48 * 1024, 163 * 1024

Shape = tuple[int, ...]


@cache
def _target() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(*_processor(), opt=1, jit=True)


@cache
def _processor() -> tuple[str, str]:
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _engine() -> llvm.ExecutionEngine:
    machine.loaded()  # for its functions, which the kernels call
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target())


@cache
def _compiler_digest() -> str:
    return disk.digest(*sorted(disk.PACKAGE.rglob("*.py")), llvmlite.__version__, _processor())


def _machine_code(text: str) -> bytes:
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as error:
        raise Unsupported(f"a kernel whose translation LLVM refuses: {error}") from None
    module.triple, module.data_layout = _target().triple, str(_target().target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(_target(), llvm.create_pipeline_tuning_options(1)))
    return _target().emit_object(module)


class Program:
    """A module of PTX, with its variables in global memory. The text is parsed only on demand."""

    def __init__(self, ptx: str) -> None:
        self.ptx = ptx
        self._kernels: dict[str, Kernel] = {}
        self._variables: dict[str, memory.Allocation] = {}

    @cached_property
    def module(self) -> Module:
        return Module(self.ptx)

    def has_kernel(self, name: str) -> bool:
        return bool(re.search(rf"\.entry\s+{re.escape(name)}\s*[(\n]", self.ptx))

    def kernel(self, name: str) -> "Kernel":
        if name not in self._kernels:
            self._kernels[name] = Kernel(self, name)
        return self._kernels[name]

    def variable(self, name: str) -> memory.Allocation:
        if name not in self._variables:
            variable = self.module.variables[name]
            allocation = self._variables[name] = memory.allocate(variable.size, readable(name))
            size = bits_of(variable.type) // 8
            values = (self._initial_value(text, variable.type) for text in variable.initial)
            contents = b"".join(value.to_bytes(size, "little") for value in values)
            allocation.data[:] = np.frombuffer(contents.ljust(variable.size, b"\0"), np.uint8)
            allocation.mark(machine.WRITTEN)
        return self._variables[name]

    def _initial_value(self, text: str, type: str) -> int:
        """Parse a number, an address as in `generic(table)+8`, or a byte as in `0xFF00(table)`."""
        if found := re.fullmatch(r"(0xFF(0*))\((.*)\)", text):
            return self._initial_value(found[3], "u64") >> 4 * len(found[2]) & 0xFF
        if not (found := re.fullmatch(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?", text)):
            return literal(text, type)
        if found[1] not in self.module.variables:
            return 0  # a function's address, which only an unsupported call would use
        return self.variable(found[1]).address + int(found[2] or 0)


class Kernel:
    def __init__(self, program: Program, name: str) -> None:
        self.program, self.name = program, name
        self.most_dynamic_bytes: int | None = None  # set if the host has raised the limit
        self.has_replicas = False  # True if several threads may hold one value, as in Triton

    @cached_property
    def _compiled(self) -> tuple[Layout, int]:
        symbol = f"kernel_{disk.digest(self.program.ptx, self.name, _compiler_digest())}"

        def compile_to(path: Path) -> None:
            from roicheck.emulator.translate import translate

            text, layout = translate(self.program.module, self.name, symbol)
            path.write_bytes(pickle.dumps((layout, _machine_code(text))))

        layout, code = pickle.loads(disk.entry(f"kernels/{symbol}", compile_to).read_bytes())
        if not _engine().get_function_address(symbol):
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
            _engine().finalize_object()
        return layout, _engine().get_function_address(symbol)

    @property
    def layout(self) -> Layout:
        return self._compiled[0]

    def launch(
        self, grid: Shape, block: Shape, dynamic_bytes: int, arguments: Sequence[bytes]
    ) -> None:
        """Run every block to its end, or raise Fault or Unsupported."""
        (layout, code), watch = self._compiled, Watch.current
        if reason := self._refusal(grid, block, dynamic_bytes):
            raise Fault(f"a GPU would refuse the launch of {readable(self.name)}; {reason}")
        packed = layout.packed(arguments)
        parameters = ctypes.create_string_buffer(packed)
        symbols = _words([self.program.variable(name).address for name in layout.symbols])
        written = _words(layout.written_addresses(packed))
        windows = _Windows(layout.windows, prod(block), dynamic_bytes, ctypes.addressof(parameters))
        launch = machine.Launch(
            code=code,
            parameters=ctypes.addressof(parameters),
            symbols=ctypes.addressof(symbols),
            written=None if layout.written is None else ctypes.addressof(written),
            written_count=len(written),
            windows=windows.regions,
            window_count=len(layout.windows),
            grid=grid,
            block=block,
            dynamic_bytes=dynamic_bytes,
            races=self._races(watch),
            # A GPU starts blocks in order, and a kernel that waits for earlier ones relies on that.
            reverses_blocks=watch.is_reversed and not layout.may_wait,
            # The replica that stores has to run first, so that the others' reads can be filled.
            reverses_threads=watch.is_reversed and not self.has_replicas,
            has_replicas=self.has_replicas,
            filled_site=self._filled_site(watch),
            filler=watch.filler or 0,
        )
        machine.run(launch)
        watch.launches += 1
        explainer = Explainer(self.name, layout, launch)
        for read in launch.unwritten[: launch.unwritten_count]:
            if (line := layout.sites[read.access.site]) not in watch.unwritten_reads:
                watch.unwritten_reads[line] = explainer.message(read)
        if launch.fault.kind:
            raise explainer.error(launch.fault)

    def _races(self, watch: Watch) -> machine.Races:
        """The races to detect. Filling a replica's late reads needs the detector to find them."""
        if self.has_replicas and watch.filler is not None:
            return max(watch.races, machine.Races.READS)
        return watch.races

    def _filled_site(self, watch: Watch) -> int:
        if watch.filled_line is None:
            return machine.NO_SITE if watch.filler is None else machine.EVERY_SITE
        sites = self.layout.sites
        return sites.index(watch.filled_line) if watch.filled_line in sites else machine.NO_SITE

    def _refusal(self, grid: Shape, block: Shape, dynamic_bytes: int) -> str:
        layout = self.layout
        for what, shape, limits in (("grid", grid, MOST_GRID), ("block", block, MOST_BLOCK)):
            if min(shape) < 1 or any(map(operator.gt, shape, limits)):
                return f"its {what} is {shape}, and must be from (1, 1, 1) to {limits}"
        if prod(block) > layout.most_threads:
            return f"its block has {prod(block):,} threads, and may have {layout.most_threads:,}"
        if layout.required_block not in ((), block):
            return f"its block is {block}, and must be {layout.required_block}"
        usual = USUAL_SHARED_BYTES - layout.static_bytes("shared")
        most = usual if self.most_dynamic_bytes is None else self.most_dynamic_bytes
        if dynamic_bytes > most:
            return f"it asks for {dynamic_bytes:,} bytes of shared memory, and may have {most:,}"
        return ""


def _words(numbers: Sequence[int]) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * len(numbers))(*numbers)


class _Windows:
    """The memory of a block's shared variables, and of each thread's local ones."""

    def __init__(
        self, windows: Sequence[Window], threads: int, dynamic_bytes: int, parameters: int
    ) -> None:
        self.regions = (machine.Region * len(windows))()
        self._arrays = []
        for number, (_, space, size, offset) in enumerate(windows):
            size, start = size or dynamic_bytes, machine.window_start(number)
            pointers: tuple[int, int | None]
            if space == "param":
                pointers, stride = (parameters + offset, None), 0
            else:
                stride = size if space == "local" else 0
                total = stride * threads or size
                self._arrays.append(array := np.empty(2 * total + 1, np.uint8))
                pointers = (pointer := array.ctypes.data), pointer + total
            in_space = machine.SPACES["shared" if space == "shared" else "local"]
            self.regions[number] = machine.Region(*pointers, start, size, in_space, stride)
