"""A kernel as one LLVM function, which runs one thread from start to end.

Registers become LLVM variables. Every access to memory, and all that involves other threads, is a
call of the machine. `instructions` says what each instruction does.
"""

import re
from math import prod
from typing import Any

from roicheck.emulator import instructions, machine
from roicheck.emulator.barriers import barriers_behind, is_barrier
from roicheck.emulator.errors import Unsupported
from roicheck.emulator.ir import Builder, Value, integer
from roicheck.emulator.layout import Layout, Window
from roicheck.emulator.provenance import written_parameters
from roicheck.emulator.ptx import (
    Address,
    Code,
    Instruction,
    Label,
    Module,
    Negated,
    Register,
    Variable,
    bits_of,
    literal,
    names_read,
)
from roicheck.emulator.source_lines import SourceLine

_THREAD, _PARAMETERS, _SYMBOLS = (Value("ptr", name) for name in ("%t", "%parameters", "%symbols"))
_SPECIAL = re.compile(
    r"%(n?tid|n?ctaid|laneid|warpid|lanemask_(?:eq|l[te]|g[te])|dynamic_smem_size"
    r"|clock|clock64|globaltimer)(?:\.([xyz]))?"
)
_CONSTANTS = {"WARP_SZ": 32, "%smid": 0, "%nsmid": 1, "%nwarpid": 64}


def translate(module: Module, kernel: str, symbol: str) -> tuple[str, Layout]:
    """The kernel as a module of LLVM IR with one function, which is called `symbol`."""
    translator = Translator(module, kernel)
    return translator.ir.text(symbol, (_THREAD, _PARAMETERS, _SYMBOLS)), translator.layout


class Translator:
    """Translates a kernel's instructions. Every operand is an integer as wide as its type."""

    thread = _THREAD
    site: int  # the number of the current instruction's source line
    barriers_behind: int  # a bit for each barrier that the current instruction lies behind

    def __init__(self, module: Module, kernel: str) -> None:
        function, code = module.functions[kernel], module.code(kernel)
        self.ir, self.layout = Builder(), _launch_bounds(function.attributes)
        self.carry, self.barrier_count = Register(1), 0
        self.used = names_read(code)
        self._storage: dict[Register | Variable, Value] = {}
        self._labels: dict[Label, str] = {}
        self._windows: dict[Variable | None, int] = {}
        self._sites: dict[SourceLine, int] = {}
        self._parameters: dict[Variable, Window] = {}
        self._pointed_to = _variables_whose_address_is_taken(code)
        offset = 0
        for variable in function.parameters:
            offset += -offset % variable.align
            self._parameters[variable] = Window(variable.name, "param", variable.size, offset)
            offset += variable.size
        for item, self.barriers_behind in zip(code, barriers_behind(code), strict=True):
            if isinstance(item, Label):
                self.ir.start_block(self.label(item))
            else:
                self._translate(item)
            self.barrier_count += is_barrier(item)
        self.ir.emit("ret void")
        self.layout.parameters, self.layout.sites = [*self._parameters.values()], [*self._sites]
        if (written := written_parameters(code)) is not None:
            self.layout.written = [self._parameters[each] for each in written & {*self._parameters}]
        if len(self._sites) > machine.MOST_SITES or len(self._windows) > machine.MOST_WINDOWS:
            raise Unsupported("a kernel with so many lines or variables")

    def _translate(self, instruction: Instruction) -> None:
        self.site = self._sites.setdefault(instruction.line, len(self._sites))
        if instruction.guard:
            body, after = self.ir.label(), self.ir.label()
            test = self.get(instruction.guard, "pred")
            self.ir.emit(f"br {test}, label %{body}, label %{after}\n{body}:")
        mark = self.ir.mark()
        try:
            instructions.translate(self, instruction)
        except Unsupported as unknown:
            self.ir.undo(mark)
            self.call("void", "unsupported", len(self.layout.unsupported), self.site)
            self.layout.unsupported.append(str(unknown))
        if instruction.guard:
            self.ir.start_block(after)

    def label(self, label: Label) -> str:
        if label not in self._labels:
            self._labels[label] = self.ir.label()
        return self._labels[label]

    def call(self, result: str, name: str, *arguments: Value | int) -> Value:
        """Call one of the machine's functions that take the thread first."""
        return self.ir.call(result, f"ptx_{name}", _THREAD, *arguments)

    def get(self, operand: Any, type: str) -> Value:
        ir, bits = self.ir, bits_of(type)
        if isinstance(operand, Register):
            return ir.resize(ir.load(operand.bits, self._register(operand)), bits)
        if isinstance(operand, Negated):
            return ir.apply("xor", self.get(operand.predicate, type), 1)
        if isinstance(operand, Address):
            return ir.apply("add", self.get(operand.base, type), operand.offset)
        if isinstance(operand, Variable):
            return self._address_of(operand, bits)
        if special := _SPECIAL.fullmatch(operand):
            axis = "xyz".index(special[2] or "x")
            return ir.resize(self.call("i64", f"special_{special[1]}", axis), bits)
        if operand[0] not in "-0123456789" and operand not in _CONSTANTS:
            raise Unsupported(f"the operand {operand}")
        return integer(
            _CONSTANTS[operand] if operand in _CONSTANTS else literal(operand, type), bits
        )

    def put(self, operand: Any, value: Value, signed: bool = False) -> None:
        if operand != "_":
            self.ir.store(self.ir.resize(value, operand.bits, signed), self._register(operand))

    def address(self, operand: Address) -> Value:
        bits = operand.base.bits if isinstance(operand.base, Register) else 64
        return self.ir.resize(self.get(operand, f"u{bits}"), 64)

    def named_parameter(self, operand: Address) -> Value | None:
        """A host pointer to a parameter that is reached by its name, which needs no check."""
        variable = operand.base
        if variable in self._parameters:
            return self.ir.offset(_PARAMETERS, self._parameters[variable].offset + operand.offset)
        if getattr(variable, "space", "") != "param" or variable in self._pointed_to:
            return None
        if variable not in self._storage:
            self._storage[variable] = self.ir.variable(f"[{variable.size} x i8]", "zeroinitializer")
        return self.ir.offset(self._storage[variable], operand.offset)

    def _register(self, register: Register) -> Value:
        if register not in self._storage:
            # A register that is read before it is written gives NaN or -1, and never a lucky zero.
            self._storage[register] = self.ir.variable(f"i{register.bits}", "-1")
        return self._storage[register]

    def _address_of(self, variable: Variable, bits: int) -> Value:
        symbols, windows = self.layout.symbols, self.layout.windows
        if variable.space in ("global", "const"):
            if bits < 64:
                raise Unsupported(f"a 32-bit address of {variable.name}")
            if variable.name not in symbols:
                symbols.append(variable.name)
            return self.ir.load(64, self.ir.offset(_SYMBOLS, 8 * symbols.index(variable.name)))
        key = variable if variable.size else None  # all dynamic shared arrays are the same memory
        if key not in self._windows:
            self._windows[key] = len(windows)
            space = "shared" if variable.space == "shared" else "local"
            windows.append(
                self._parameters.get(variable, Window(variable.name, space, variable.size))
            )
        return integer(machine.window_start(self._windows[key]), bits)


def _launch_bounds(attributes: str) -> Layout:
    layout = Layout()
    for kind, sizes in re.findall(r"\.(max|req)ntid\s+([\d, ]+)", attributes):
        shape = (*map(int, sizes.split(",")), 1, 1)[:3]
        layout.most_threads = min(prod(shape), layout.most_threads)
        layout.required_block = shape if kind == "req" else ()
    return layout


def _variables_whose_address_is_taken(code: Code) -> set[Variable]:
    moves = (
        item for item in code if isinstance(item, Instruction) and item.opcode in ("mov", "cvta")
    )
    sources = (getattr(move.operands[-1], "base", move.operands[-1]) for move in moves)
    return {source for source in sources if isinstance(source, Variable)}
