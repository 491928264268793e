"""The syntax of PTX: a module's variables, and each function as a list of instructions."""

import re
import struct
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from roicheck.emulator.errors import Unsupported
from roicheck.emulator.source_lines import LineTable, SourceLine, without_lines_of_inline_asm


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    size: int  # 0 for dynamic shared memory
    align: int
    initial: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Register:
    bits: int


@dataclass(eq=False)
class Label:
    # set if the label names a table of branch targets
    targets: list[Any] = field(default_factory=list)


class Address(NamedTuple):
    base: Any
    offset: int


class Negated(NamedTuple):
    predicate: Any


class Instruction(NamedTuple):
    """A PTX instruction.

    An operand is one of the classes above, a list for `{a, b}` or `a|b`, or else its text.
    """

    opcode: str
    modifiers: list[str]
    operands: list[Any]
    guard: Any
    line: SourceLine

    @property
    def name(self) -> str:
        return ".".join([self.opcode, *self.modifiers])


class Statement(NamedTuple):
    kind: str  # a group of _STATEMENT
    text: str
    line: SourceLine


@dataclass
class Function:
    parameters: list[Variable]
    results: list[Variable]
    attributes: str
    body: list[Statement]


Code = list[Instruction | Label]

_COMMENT = re.compile(r'("[^"\n]*")|//[^\n]*|/\*.*?\*/', re.S)
_TOP_LEVEL = re.compile(
    r"""\s*(?: \.(?:version|target|address_size|file|pragma|alias)[^\n]*
    | \.section[^{]*\{[^}]*\}
    | (?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*
      (?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?(?P<attributes>[^{;]*)(?P<end>[{;])
    | (?P<variable>\.[^;]*); )""",
    re.X,
)
_STATEMENT = re.compile(
    r"""\s*(?: (?P<open>\{) | (?P<close>\}) | \.loc\s+(?P<loc>[^\n]*)
    | (?P<label>[\w$]+)\s*:(?!:) | (?P<declaration>\.[^;]*); | (?P<instruction>[^;]*); )""",
    re.X,
)
_INSTRUCTION = re.compile(r"(?:@\s*(!?[\w%$]+)\s+)?([\w.:]*)\s*(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_TYPE = re.compile(r"\.(pred|b?f16x2|bf16|[bsuf]\d+)\b")
_SPACE = re.compile(r"\.(global|const|shared|local|param)\b")


def bits_of(type: str) -> int:
    if type == "pred":
        return 1
    return 32 if type.endswith("x2") else int(type.lstrip("bsuft"))


def literal(text: str, type: str) -> int:
    """The bits of a number when it is used as this type."""
    float_code = {"f32": "f", "f64": "d"}.get(type)
    if text[:2].lower() in ("0f", "0d"):
        bits, code = int(text[2:], 16), text[1].lower()
        if float_code in (None, code):
            return bits
        number = struct.unpack(code, bits.to_bytes(struct.calcsize(code), "little"))[0]
    elif float_code and re.search(r"^[^x]*[.e]", text):
        number = float(text)
    else:
        number = int(re.sub(r"^0(?=\d)", "0o", text.rstrip("U")), 0)
    if float_code:
        return int.from_bytes(struct.pack(float_code, number), "little")
    return int(bool(number)) if type == "pred" else int(number) % 2 ** bits_of(type)


class Module:
    def __init__(self, text: str) -> None:
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Function] = {}
        text = without_lines_of_inline_asm(text)
        text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text).rstrip()
        self._lines, at = LineTable(text), 0
        while at < len(text):
            if not (found := _TOP_LEVEL.match(text, at)):
                raise Unsupported(f"the PTX {text[at : at + 60].strip()!r}")
            at = found.end()
            if found["variable"] and _TYPE.search(found["variable"]):  # a texture has no type
                variable = _variable(found["variable"])
                if self.variables.get(variable.name, variable).initial not in (
                    [],
                    variable.initial,
                ):
                    raise Unsupported(f"two linked parts that both define {variable.name}")
                self.variables[variable.name] = variable
            elif found["end"] == "{":
                body, at = self._body(text, at)
                signature = _variables(found["parameters"]), _variables(found["results"])
                self.functions[found["name"]] = Function(*signature, found["attributes"], body)

    def _body(self, text: str, at: int) -> tuple[list[Statement], int]:
        body, depth, number, source = [], 1, text.count("\n", 0, at) + 1, None
        while depth:
            if not ((found := _STATEMENT.match(text, at)) and (kind := found.lastgroup)):
                raise Unsupported(f"the PTX {text[at : at + 60].strip()!r}")
            number, at = number + found[0].count("\n"), found.end()
            depth += (kind == "open") - (kind == "close")
            if kind == "loc":
                source = self._lines.resolve(found[kind]) or source
            elif depth:
                body.append(Statement(kind, found[kind].strip(), source or SourceLine("", number)))
        return body, at

    def code(self, kernel: str) -> Code:
        """A kernel's instructions, with every call inlined that can be."""
        parameters = {variable.name: variable for variable in self.functions[kernel].parameters}
        return self._inlined(kernel, parameters, ())

    def _inlined(
        self, name: str, arguments: dict[str, Any], calls: tuple[Instruction, ...]
    ) -> Code:
        end, code = Label(), Code()
        for item in self._resolved(self.functions[name], arguments):
            if isinstance(item, Label):
                code.append(item)
                continue
            if calls and not item.line.is_users:
                item = item._replace(line=calls[-1].line)
            if item.opcode == "call":
                code += self._call(item, calls)
            elif item.opcode == "ret" and calls:
                code.append(item._replace(opcode="bra", operands=[end]))
            else:
                code.append(item)
        return [*code, end]

    def _call(self, call: Instruction, calls: tuple[Instruction, ...]) -> Code:
        name = callee(call)
        if name not in self.functions or name in map(callee, calls):
            return [call]
        given = [each for operand in call.operands if isinstance(operand, list) for each in operand]
        formal = self.functions[name].results + self.functions[name].parameters
        arguments = {variable.name: each for variable, each in zip(formal, given, strict=True)}
        body = self._inlined(name, arguments, (*calls, call))
        if not call.guard:
            return body
        return [Instruction("bra", [], [body[-1]], Negated(call.guard), call.line), *body]

    def _resolved(self, function: Function, arguments: dict[str, Any]) -> Code:
        """A function's code, with each name replaced by what it means in its scope."""
        scope = ChainMap(arguments, self.variables)
        scoped: list[Label | tuple[Statement, ChainMap]] = []
        tables = []
        for statement in function.body:
            kind, text, _ = statement
            if kind in ("open", "close"):
                scope = scope.new_child() if kind == "open" else scope.parents
            elif kind == "label":
                scope[text] = label = Label()
                scoped.append(label)
            elif text.startswith(".branchtargets"):
                tables.append((label, re.findall(r"[\w$]+", text)[1:], scope))
            elif kind == "declaration":
                self._declare(text, scope)
            elif text:
                scoped.append((statement, scope))
        # A label may be used before it is defined, so names are looked up only now.
        for table, names, scope in tables:
            table.targets = [scope[name] for name in names]
        return [item if isinstance(item, Label) else _instruction(*item) for item in scoped]

    def _declare(self, text: str, scope: ChainMap) -> None:
        if text.startswith(".reg") and (type := _TYPE.search(text)):
            for name, count in re.findall(r"([\w%$]+)(?:<(\d+)>)?", text[type.end() :]):
                for suffix in range(int(count)) if count else [""]:
                    scope[f"{name}{suffix}"] = Register(bits_of(type[1]))
        elif not text.startswith((".pragma", ".callprototype", ".calltargets")):
            variable = _variable(text)
            if variable.space == "shared":  # a block has one copy, however often it is inlined
                variable = self.variables.setdefault(variable.name, variable)
            scope[variable.name] = variable


def names_in(operands: Iterable[Any]) -> Iterator[Register | Variable]:
    """The registers and variables among some operands, and within their vectors and addresses."""
    for operand in operands:
        if isinstance(operand, Address | list):
            yield from names_in(operand)
        elif isinstance(operand, Register | Variable):
            yield operand


def names_read(code: Code) -> set[Register | Variable]:
    """The names that may be read. The first operand of a load, an atomic or a move is not."""
    found: set[Register | Variable] = set()
    for item in code:
        if isinstance(item, Instruction):
            found.update(names_in(item.operands[item.opcode in ("ld", "atom", "mov") :]))
    return found


def callee(call: Instruction) -> Any:
    return next(operand for operand in call.operands if not isinstance(operand, list))


def _variable(text: str) -> Variable:
    head, _, initial = text.partition("=")
    space, type = _SPACE.search(head), _TYPE.search(head)
    name = re.search(r"([\w$%]+)\s*((?:\[\s*\d*\s*\])*)\s*$", head)
    if not (space and type and name):
        raise Unsupported(f"the declaration {text.strip()}")
    values, item = re.findall(r"[^\s,{}]+", initial), bits_of(type[1]) // 8
    if lanes := re.search(r"\.v(\d)", head):
        item *= int(lanes[1])
    is_unsized = re.search(r"\[\s*\]", name[2])
    length = len(values) if is_unsized else prod(map(int, re.findall(r"\d+", name[2])))
    # After `.ptr`, the alignment is that of what is pointed to.
    align = re.search(r"\.align\s+(\d+)", head.partition(".ptr")[0])
    return Variable(
        name[1], space[1], type[1], item * length, int(align[1]) if align else item, values
    )


def _variables(text: str | None) -> list[Variable]:
    return [_variable(part) for part in (text or "").split(",") if part.strip()]


def _instruction(statement: Statement, scope: ChainMap) -> Instruction:
    def operand(word: str) -> Any:
        word = word.strip()
        if word in scope:
            return scope[word]
        if word[0] in "{(":
            return [operand(part) for part in word[1:-1].split(",") if part.strip()]
        if found := re.fullmatch(r"\[\s*([\w%$]+)\s*(?:\+\s*(-?\w+)\s*)?\]", word):
            return Address(operand(found[1]), int(found[2] or "0", 0))
        if found := re.fullmatch(r"([\w%$]+)\s*\+\s*(-?\w+)", word):
            return Address(operand(found[1]), int(found[2], 0))
        if "|" in word:
            return [operand(part) for part in word.split("|")]
        return Negated(operand(word[1:])) if word[0] == "!" else word

    guard, name, rest = _INSTRUCTION.findall(statement.text)[0]
    opcode, *modifiers = name.split(".")
    operands = [operand(word) for word in _OPERAND.findall(rest)]
    return Instruction(
        opcode, modifiers, operands, operand(guard) if guard else None, statement.line
    )
