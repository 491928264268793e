"""Shuffles, votes and reductions among the lanes of a warp."""

from collections.abc import Iterable

from roicheck.emulator.instructions.operation import Operation, handles
from roicheck.emulator.ir import Value


def post(op: Operation, values: Iterable[Value], first: int = 0) -> None:
    """Put values among the thread's operands, where a collective finds them."""
    for index, value in enumerate(values, first):
        op.ir.store(op.ir.resize(value, 64), op.ir.offset(op.translator.thread, 8 * index))


def fetch(op: Operation, index: int, bits: int = 32) -> Value:
    """Load one of the results that a collective has left in the thread's operands."""
    return op.ir.load(bits, op.ir.offset(op.translator.thread, 8 * index))


def _meet(op: Operation, collective: str, detail: int = 0) -> None:
    op.call("void", collective, op.source(-1, "b32"), detail, op.site)


@handles("activemask")
def active_mask(op: Operation) -> None:
    op.result(op.call("i32", "active_mask", op.ir.mark()))


@handles("shfl")
def shuffle(op: Operation) -> None:
    value, lane, clamp, _ = op.sources()
    post(op, [value, lane, clamp])
    _meet(op, "shuffle", op.choose("up", "down", "bfly", "idx"))
    op.results(fetch(op, 0), fetch(op, 1))


@handles("vote")
def vote(op: Operation) -> None:
    ir, kind = op.ir, op.take("ballot", "all", "any")
    _, predicate, _ = op.operands
    post(op, [op.translator.get(predicate, "pred")])
    _meet(op, "vote")
    ballot = fetch(op, 0)
    everyone, anyone = ir.compare("eq", ballot, fetch(op, 1)), ir.compare("ne", ballot, 0)
    uniform = ir.compare("eq", everyone, anyone)
    op.result({"ballot": ballot, "all": everyone, "any": anyone}.get(kind, uniform))


@handles("match")
def match(op: Operation) -> None:
    post(op, [op.source(1)])
    _meet(op, "match")
    same = fetch(op, 0)
    if op.choose("any", "all"):
        are_all_same = op.ir.compare("eq", same, fetch(op, 1))
        op.results(op.ir.select(are_all_same, same, 0), are_all_same)
    else:
        op.result(same)


@handles("redux", floats=False)
def reduce(op: Operation) -> None:
    operations = ("add", "min", "max", "and", "or", "xor", "signed min", "signed max")
    name = op.take(*operations)
    is_signed = op.is_signed and name in ("min", "max")
    post(op, [op.source(1)])
    _meet(op, "reduce", operations.index(f"signed {name}" if is_signed else name))
    op.result(fetch(op, 0))
