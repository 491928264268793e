"""One LLVM function, written as text, which is several times as fast as llvmlite's builder."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

_SUFFIXES = {"float": "f32", "double": "f64"}


class Value(NamedTuple):
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def bits(self) -> int:
        return int(_SUFFIXES.get(self.type, self.type)[1:])


# A plain number takes the type of the Value that it is combined with.
Operand = Value | int | float


def integer(number: int, bits: int = 32) -> Value:
    return Value(f"i{bits}", str(int(number)))


def _like(model: Value, operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else Value(model.type, str(operand))


class Builder:
    def __init__(self) -> None:
        self._numbers = count()
        self._declarations: set[str] = set()
        self._entry: list[str] = []
        self._lines: list[str] = []

    def text(self, name: str, parameters: Sequence[Value]) -> str:
        header = f"define void @{name}({', '.join(map(str, parameters))}) nounwind {{"
        return "\n".join([*sorted(self._declarations), header, *self._entry, *self._lines, "}"])

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def mark(self) -> int:
        return len(self._lines)

    def undo(self, mark: int) -> None:
        """Take back what has been emitted since `mark`."""
        del self._lines[mark:]

    def value(self, type: str, expression: str) -> Value:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return Value(type, name)

    # Control flow

    def label(self) -> str:
        return f"L{next(self._numbers)}"

    def start_block(self, label: str) -> None:
        self.emit(f"br label %{label}\n{label}:")

    def leave(self, terminator: str) -> None:
        """End the block. What is emitted next cannot be reached until a block is started."""
        self.emit(f"{terminator}\n{self.label()}:")

    def call(self, result: str, function: str, *arguments: Value | int) -> Value:
        """Call a function of the machine or of LLVM. A plain number is an i32."""
        values = [each if isinstance(each, Value) else integer(each) for each in arguments]
        self._declarations.add(f"declare {result} @{function}({', '.join(v.type for v in values)})")
        text = f"call {result} @{function}({', '.join(map(str, values))})"
        if result != "void":
            return self.value(result, text)
        self.emit(text)
        return Value(result, "")

    def intrinsic(self, name: str, first: Value, *others: Operand) -> Value:
        function = f"llvm.{name}.{_SUFFIXES.get(first.type, first.type)}"
        return self.call(first.type, function, first, *(_like(first, each) for each in others))

    # Memory

    def variable(self, type: str, initial: str) -> Value:
        name = f"%r{next(self._numbers)}"
        self._entry += f"{name} = alloca {type}, align 16", f"store {type} {initial}, ptr {name}"
        return Value("ptr", name)

    def offset(self, pointer: Value, size: int) -> Value:
        return self.value("ptr", f"getelementptr i8, {pointer}, i64 {size}") if size else pointer

    def load(self, bits: int, pointer: Value) -> Value:
        return self.value(f"i{bits}", f"load i{bits}, {pointer}, align 1")

    def store(self, value: Value, pointer: Value) -> None:
        self.emit(f"store {value}, {pointer}, align 1")

    # Arithmetic

    def apply(self, operation: str, a: Value, b: Operand) -> Value:
        return self.value(a.type, f"{operation} {a}, {_like(a, b).text}")

    def compare(self, relation: str, a: Value, b: Operand) -> Value:
        family = "fcmp" if a.type in _SUFFIXES else "icmp"
        return self.value("i1", f"{family} {relation} {a}, {_like(a, b).text}")

    def select(self, test: Value, a: Value, b: Operand) -> Value:
        return self.value(a.type, f"select {test}, {a}, {_like(a, b)}")

    def unless(self, test: Value, value: Value, replacement: Operand) -> Value:
        """The value, or the replacement where the test holds."""
        return self.select(test, _like(value, replacement), value)

    def cast(self, how: str, value: Value, type: str) -> Value:
        return value if value.type == type else self.value(type, f"{how} {value} to {type}")

    def resize(self, value: Value, bits: int, signed: bool = False) -> Value:
        how = "trunc" if bits < value.bits else "sext" if signed else "zext"
        return self.cast(how, value, f"i{bits}")

    def split(self, value: Value, parts: int) -> list[Value]:
        """Equal parts of an integer, the lowest first."""
        width = value.bits // parts
        shifted = (self.apply("lshr", value, i * width) if i else value for i in range(parts))
        return [self.resize(each, width) for each in shifted]

    def join(self, parts: Sequence[Value]) -> Value:
        width = parts[0].bits
        total, *others = (self.resize(part, width * len(parts)) for part in parts)
        for i, part in enumerate(others, 1):
            total = self.apply("or", total, self.apply("shl", part, i * width))
        return total
