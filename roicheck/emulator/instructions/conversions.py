"""Moves, and conversions between types."""

from roicheck.emulator.instructions.floating import clamping, decode, directed, encode
from roicheck.emulator.instructions.operation import Operation, as_list, handles
from roicheck.emulator.ir import Value
from roicheck.emulator.machine import ROUNDINGS, SPACES
from roicheck.emulator.ptx import bits_of

_TO_INTEGRAL = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


@handles("mov")
def move(op: Operation) -> None:
    targets, sources = map(as_list, op.operands)
    type = op.type if len(sources) == 1 else f"b{op.bits // len(sources)}"
    whole = op.ir.join([op.translator.get(source, type) for source in sources])
    for target, part in zip(targets, op.ir.split(whole, len(targets)), strict=True):
        op.translator.put(target, part)


@handles("cvta")
def convert_address(op: Operation) -> None:
    """Copy the address: the emulator's spaces do not overlap, so it is the same in all."""
    op.take("to")
    op.take(*SPACES)
    op.result(op.source(1))


@handles("cvt")
def convert(op: Operation) -> None:
    target, source = op.types
    if "f" not in target:
        value = _float_to_integer(op, target) if op.is_float else _integer_to_integer(op, target)
        op.result(value, signed=target[0] == "s")
        return
    rounding, clamp = op.take(*ROUNDINGS) or "rn", clamping(op)
    if op.is_float:
        # Of two sources, the first goes to the upper half.
        numbers = _integral(op, *(decode(op, bits, source) for bits in reversed(op.sources())))
    else:
        numbers = [_integer_to_float(op, target, rounding)]
    half = target.removesuffix("x2")
    op.result(op.ir.join([encode(op, clamp(number), half, rounding) for number in numbers]))


def _integral(op: Operation, *numbers: Value) -> list[Value]:
    how = op.take(*_TO_INTEGRAL)
    return [op.ir.intrinsic(_TO_INTEGRAL[how], number) if how else number for number in numbers]


def _integer_to_integer(op: Operation, target: str) -> Value:
    ir, bits = op.ir, bits_of(target)
    value = ir.resize(op.source(1), 128, op.is_signed)
    if op.take("sat"):
        lowest = -(2 ** (bits - 1)) if target[0] == "s" else 0
        value = ir.intrinsic("smin", ir.intrinsic("smax", value, lowest), lowest + 2**bits - 1)
    return ir.resize(value, bits)


def _float_to_integer(op: Operation, target: str) -> Value:
    ir, bits = op.ir, bits_of(target)
    op.take("sat")  # this conversion always saturates
    (number,) = _integral(op, decode(op, op.source(1), op.type))
    value = ir.call(f"i{bits}", f"llvm.fpto{target[0]}i.sat.i{bits}.f{number.bits}", number)
    if op.type == "f64" or bits == 64:  # in the other conversions, NaN gives 0
        return ir.unless(ir.compare("uno", number, number), value, 2 ** (bits - 1))
    return value


def _integer_to_float(op: Operation, target: str, rounding: str) -> Value:
    ir, type = op.ir, "float" if target == "f32" else "double"
    how = "sitofp" if op.is_signed else "uitofp"
    if rounding == "rn":
        return ir.cast(how, op.source(1), type)
    # A double holds each half exactly, so their sum is the only step that rounds.
    low, high = ir.split(ir.resize(op.source(1), 64, op.is_signed), 2)
    upper = ir.apply("fmul", ir.cast(how, high, "double"), float(2**32))
    return directed(op, "add", rounding, type, upper, ir.cast("uitofp", low, "double"))
