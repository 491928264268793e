"""Which stores lie behind which barriers, so that a thread that goes round one can be found.

A thread may end before a barrier: a GPU then stops waiting for it. But a thread that skips the
barrier, and goes on to the code behind it, makes the barrier divergent.
"""

from collections.abc import Iterator

from roicheck.emulator.ptx import Code, Instruction, Label

_TRACKED = 64  # a thread has one word for them


def is_barrier(item: Instruction | Label) -> bool:
    is_named_so = isinstance(item, Instruction) and item.opcode in ("bar", "barrier")
    return is_named_so and "warp" not in getattr(item, "modifiers", ())


def barriers_behind(code: Code) -> list[int]:
    """For each item, a bit for each barrier that leads to it and cannot be reached from it."""
    edges = list(_edges(code))
    own = [0] * len(code)
    for number, index in enumerate(
        [i for i, item in enumerate(code) if is_barrier(item)][:_TRACKED]
    ):
        own[index] = 1 << number
    passed, ahead = _spread(own, edges), _spread(own, [(b, a) for a, b in reversed(edges)])
    return [behind & ~still_ahead for behind, still_ahead in zip(passed, ahead, strict=True)]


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
