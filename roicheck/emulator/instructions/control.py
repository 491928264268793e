"""Branches, barriers, and the calls that are left once all others have been inlined."""

from roicheck.emulator.errors import Unsupported
from roicheck.emulator.instructions.operation import Operation, handles
from roicheck.emulator.ir import Value, integer
from roicheck.emulator.ptx import Address, callee

_UNALIGNED = 1 << 31


@handles("bra")
def branch(op: Operation) -> None:
    op.ir.leave(f"br label %{op.translator.label(op.operands[0])}")


@handles("brx")
def branch_by_index(op: Operation) -> None:
    op.choose("idx")
    labels = [op.translator.label(target) for target in op.operands[1].targets]
    cases = " ".join(f"i32 {index}, label %{label}" for index, label in enumerate(labels))
    op.ir.leave(f"switch {op.source(0)}, label %{labels[0]} [{cases}]")


@handles("ret exit")
def leave(op: Operation) -> None:
    op.ir.leave("ret void")


@handles("trap")
def trap(op: Operation) -> None:
    op.call("void", "stop", op.site)


@handles("nanosleep")
def sleep(op: Operation) -> None:
    op.call("void", "sleep")


@handles("call")
def call(op: Operation) -> None:
    def parameter(variable: object) -> Value:
        if not (pointer := op.translator.named_parameter(Address(variable, 0))):
            raise ValueError("an argument in a register")
        return pointer

    name = callee(op.instruction)
    if name == "vprintf":
        (result,), _, arguments = op.operands
        pointers = (op.ir.load(64, parameter(each)) for each in arguments)
        op.ir.store(op.call("i32", "printf", *pointers, op.site), parameter(result))
    elif name == "__assertfail":
        op.call("void", "fail_assertion", op.ir.load(64, parameter(op.operands[1][0])), op.site)
    elif isinstance(name, str):
        raise Unsupported(f"the instruction call, of the recursive or external function {name}")
    else:
        raise Unsupported("the instruction call, through a pointer")


@handles("bar barrier")
def barrier(op: Operation) -> None:
    if op.take("warp"):
        op.call("void", "sync_warp", op.source(0), 0, op.site)
        return
    ir, reduction = op.ir, op.take("red") and op.take("popc", "and", "or")
    vote = ir.resize(op.source(-1, "pred"), 32) if reduction else integer(0)
    operands = op.operands[1:-1] if reduction else op.operands
    name, count = [*(op.translator.get(each, "u32") for each in operands), integer(0)][:2]
    is_aligned = op.name == "bar" or "aligned" in op.instruction.modifiers
    detail = op.translator.barrier_count | (0 if is_aligned else _UNALIGNED)
    op.call("void", "barrier", name, count, vote, detail, op.site)
    if reduction:
        votes, voters = ir.split(op.call("i64", "barrier_votes"), 2)
        everyone, anyone = ir.compare("eq", votes, voters), ir.compare("ne", votes, 0)
        op.result({"popc": votes, "and": everyone, "or": anyone}[reduction])
