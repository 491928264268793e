"""What each PTX instruction does, as NVIDIA's manual defines it for sm_80."""

from typing import TYPE_CHECKING

from roicheck.emulator.errors import Unsupported
from roicheck.emulator.instructions import (  # noqa: F401 (each registers its handlers)
    accesses,
    comparisons,
    control,
    conversions,
    floating,
    integers,
    matrices,
    warps,
)
from roicheck.emulator.instructions.operation import HANDLERS, Operation
from roicheck.emulator.ptx import Instruction

if TYPE_CHECKING:
    from roicheck.emulator.translate import Translator


def translate(translator: "Translator", instruction: Instruction) -> None:
    """Emit an instruction's code, or raise Unsupported. Nothing is ever skipped or guessed."""
    unknown = Unsupported(f"the instruction {instruction.name}")
    try:
        operation = Operation(translator, instruction)
        HANDLERS[instruction.opcode, operation.is_float](operation)
    except (LookupError, ValueError, TypeError, AttributeError):  # a form that no handler expects
        raise unknown from None
    if operation.unused_modifiers:
        raise unknown
