"""Finding the accesses that lie behind each barrier, to catch a thread that skips one.

A thread may end before a barrier, and a GPU then stops waiting for it. But a thread that skips the
barrier, and goes on to the code behind it, makes the barrier divergent.
"""

from collections import Counter
from collections.abc import Iterator

from roicheck.emulator.ptx import Code, Instruction, Label, Register, names_in

_TRACKED = 64  # a thread has one 64-bit word, with a bit per barrier


def is_barrier(item: Instruction | Label) -> bool:
    if not isinstance(item, Instruction):
        return False
    return item.opcode in ("bar", "barrier") and "warp" not in item.modifiers


def barriers_behind(code: Code) -> list[int]:
    """For each item, a bit for each barrier that leads to it and cannot be reached from it."""
    edges, own = list(_edges(code)), [0] * len(code)
    barriers = [index for index, item in enumerate(code) if is_barrier(item)]
    for number, index in enumerate(barriers[:_TRACKED]):
        own[index] = 1 << number
    passed, ahead = _spread(own, edges), _spread(own, [(b, a) for a, b in reversed(edges)])
    merged = _set_on_several_paths(code)
    # A compiler merges `out[i] = 0; return;` with a later `out[i] = sum;`, which skips no barrier.
    return [
        behind & ~still_ahead if merged.isdisjoint(names_in(getattr(item, "operands", []))) else 0
        for item, behind, still_ahead in zip(code, passed, ahead, strict=True)
    ]


def _set_on_several_paths(code: Code) -> set[Register]:
    targets = (item.operands[0] for item in code if isinstance(item, Instruction) and item.operands)
    counts = Counter(target for target in targets if isinstance(target, Register))
    return {register for register, count in counts.items() if count > 1}


def _edges(code: Code) -> Iterator[tuple[int, int]]:
    places = {item: index for index, item in enumerate(code) if isinstance(item, Label)}
    for index, item in enumerate(code[:-1]):
        if isinstance(item, Instruction) and item.opcode in ("bra", "brx", "ret", "exit", "trap"):
            labels = (each for each in item.operands if isinstance(each, Label))
            targets = (target for label in labels for target in label.targets or [label])
            yield from ((index, places[target]) for target in targets)
            if not item.guard:
                continue
        yield index, index + 1


def _spread(bits: list[int], edges: list[tuple[int, int]]) -> list[int]:
    bits, before = bits.copy(), None
    while bits != before:
        before = bits.copy()
        for source, target in edges:
            bits[target] |= bits[source]
    return bits
