"""Finding the parameters that a kernel may write through.

Reads of an array that a launch never writes cannot race, so the race detector need not record
them. That spares it most of its time and its memory.
"""

from collections import defaultdict

from roicheck.emulator.ptx import Address, Code, Instruction, Variable, names_in

_MEMORY = object()  # the source of a pointer that is loaded from memory


def written_parameters(code: Code) -> set[Variable] | None:
    """The variables from which the address of a write may derive, or None if it may be any."""
    sources: defaultdict[object, list[object]] = defaultdict(list)
    pending: list[object] = []
    for item in code:
        if not isinstance(item, Instruction):
            continue
        spaces = {modifier.removesuffix("::cta") for modifier in item.modifiers}
        places = [operand for operand in item.operands if isinstance(operand, Address)]
        writes = item.opcode in ("st", "atom", "red") or "store" in item.modifiers
        if writes and not spaces & {"shared", "local", "param"}:
            pending += names_in(places)
        if item.opcode in ("ld", "ldu", "atom") and "param" not in spaces:
            is_pointer = bool(spaces & {"b64", "u64", "s64"})
            for target in names_in(item.operands[:1]) if is_pointer else ():
                sources[target].append(_MEMORY)
        elif not writes or "param" in spaces:
            for target in names_in(item.operands[:1]):
                sources[target] += names_in(item.operands[1:])
    found: set[object] = set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += sources[name]
    variables = {name for name in found if isinstance(name, Variable)}
    is_any = _MEMORY in found or any(variable.space == "global" for variable in variables)
    return None if is_any else variables
