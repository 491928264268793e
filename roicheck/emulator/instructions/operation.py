"""One instruction while it is translated, and the table of the functions that translate them."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from roicheck.emulator.ir import Value
from roicheck.emulator.ptx import Instruction, bits_of

if TYPE_CHECKING:
    from roicheck.emulator.translate import Translator

_TYPE = re.compile(r"pred|b?f16(x2)?|tf32|[su]4|[bsu](8|16|32|64)|f(32|64)")
# Modifiers that change nothing on a machine that has no caches and runs one thread at a time.
_HINT = re.compile(r"uni|nc|ca|cg|cs|lu|cv|wb|wt|weak|L[12](::.*)?|cta|gpu|sys|gl|sync|aligned")


class Operation:
    """An instruction that is being translated.

    A handler consumes each modifier that it honours with `take`. Any modifier that is left makes
    the instruction unsupported.
    """

    def __init__(self, translator: "Translator", instruction: Instruction) -> None:
        self.translator, self.ir, self.instruction = translator, translator.ir, instruction
        self.name, self.operands = instruction.opcode, instruction.operands
        self.site = translator.site
        modifiers = [each.removesuffix("::cta") for each in instruction.modifiers]
        self.types = [each for each in modifiers if _TYPE.fullmatch(each)]
        self.unused_modifiers = [
            m for m in modifiers if not (m in self.types or _HINT.fullmatch(m))
        ]
        self.type = self.types[-1] if self.types else "b32"
        self.bits = bits_of(self.type)
        self.is_signed, self.is_float = self.type[0] == "s", "f" in self.type
        self.flushes = bool(self.take("ftz"))

    def take(self, *choices: str) -> str:
        """Consume and return the first modifier among `choices`, or "" if there is none."""
        found = next((each for each in self.unused_modifiers if each in choices), "")
        if found:
            self.unused_modifiers.remove(found)
        return found

    def choose(self, *choices: str) -> int:
        """Consume a required modifier, and return its position in `choices`."""
        return choices.index(self.take(*choices))

    def source(self, index: int, type: str | None = None) -> Value:
        return self.translator.get(self.operands[index], type or self.type)

    def sources(self) -> list[Value]:
        return [self.source(index) for index in range(1, len(self.operands))]

    def result(self, value: Value, signed: bool = False) -> None:
        self.translator.put(self.operands[0], value, signed)

    def results(self, *values: Value) -> None:
        """Write the results of a destination `a|b`, where the instruction may leave out `b`."""
        for target, value in zip(as_list(self.operands[0]), values, strict=False):
            self.translator.put(target, value)

    def call(self, result: str, name: str, *arguments: Value | int) -> Value:
        return self.translator.call(result, name, *arguments)


Handler = Callable[[Operation], None]

# Keyed by the opcode, and by whether the last type is floating.
HANDLERS: dict[tuple[str, bool], Handler] = {}


def handles(opcodes: str, floats: bool | None = None) -> Callable[[Handler], Handler]:
    """Register a handler: for floating types alone, for the others alone, or for all."""

    def register(handler: Handler) -> Handler:
        for is_float in (False, True) if floats is None else (floats,):
            HANDLERS.update({(opcode, is_float): handler for opcode in opcodes.split()})
        return handler

    return register


def as_list(operand: Any) -> list[Any]:
    return operand if isinstance(operand, list) else [operand]
