"""Comparisons and selections."""

from roicheck.emulator.instructions.floating import decode, lanes_of
from roicheck.emulator.instructions.operation import Operation, handles
from roicheck.emulator.ir import Value, integer
from roicheck.emulator.ptx import bits_of

# LLVM's name for each of PTX's relations.
_ORDERS = ("lt", "le", "gt", "ge")
_OF_FLOATS = {
    **{name: f"o{name}" for name in ("eq", "ne", *_ORDERS)},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", *_ORDERS)},
    "num": "ord",
    "nan": "uno",
}
_OF_INTEGERS = {"eq": "eq", "ne": "ne", "lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_ONE = {"f32": 0x3F80_0000, "f16": 0x3C00, "bf16": 0x3F80}


def _tests(op: Operation) -> list[Value]:
    """The outcome of the comparison, or one for each half of a packed pair."""
    pair = op.source(1), op.source(2)
    if op.is_float:
        relation = _OF_FLOATS[op.take(*_OF_FLOATS)]
        return [op.ir.compare(relation, *numbers) for numbers in lanes_of(op, pair)]
    relations = _OF_INTEGERS | {name: op.type[0] + name for name in _ORDERS}
    return [op.ir.compare(relations[op.take(*relations)], *pair)]


def _combined(op: Operation, tests: list[Value]) -> list[Value]:
    logic = op.take("and", "or", "xor")
    return [op.ir.apply(logic, test, op.source(3, "pred")) if logic else test for test in tests]


@handles("setp")
def set_predicates(op: Operation) -> None:
    first, *second = _tests(op)
    op.results(*_combined(op, [first, *(second or [op.ir.apply("xor", first, 1)])]))


@handles("set")
def set_number(op: Operation) -> None:
    tests, type = _combined(op, _tests(op)), op.types[0]
    true = integer(_ONE.get(type.removesuffix("x2"), -1), bits_of(type) // len(tests))
    op.result(op.ir.join([op.ir.select(test, true, 0) for test in tests]))


@handles("selp")
def select(op: Operation) -> None:
    op.result(op.ir.select(op.source(3, "pred"), op.source(1), op.source(2)))


@handles("slct")
def select_by_sign(op: Operation) -> None:
    ir, c = op.ir, op.source(3)
    test = ir.compare("oge", decode(op, c, "f32"), 0.0) if op.is_float else ir.compare("sge", c, 0)
    op.result(ir.select(test, op.source(1, op.types[0]), op.source(2, op.types[0])))
