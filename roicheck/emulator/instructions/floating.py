"""Floating-point arithmetic. The 16-bit types are computed in double, and rounded once."""

from collections.abc import Callable, Sequence

from roicheck.emulator.instructions.operation import Operation, handles
from roicheck.emulator.ir import Value, integer
from roicheck.emulator.machine import FORMATS, ROUNDINGS
from roicheck.emulator.ptx import bits_of

NARROW = ("f16", "bf16", "tf32")
ZERO = Value("double", "0.0")

_EXPONENTS = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F80_0000, "f64": 0x7FF << 52}
_APPROXIMATE = ("ex2", "lg2", "sin", "cos", "tanh", "rsqrt")


def _flushed(op: Operation, bits: Value, type: str) -> Value:
    """Flush a subnormal to a signed zero under .ftz. In cvt, only f32 is flushed."""
    if not op.flushes or (op.name == "cvt" and type != "f32"):
        return bits
    is_tiny = op.ir.compare("eq", op.ir.apply("and", bits, _EXPONENTS[type]), 0)
    return op.ir.select(is_tiny, op.ir.apply("and", bits, 2 ** (bits.bits - 1)), bits)


def decode(op: Operation, bits: Value, type: str) -> Value:
    """The number that some bits stand for: a float for f32, and otherwise a double."""
    bits = _flushed(op, bits, type)
    if type in NARROW:
        return op.ir.call("double", "ptx_widen", op.ir.resize(bits, 32), FORMATS.index(type))
    return op.ir.cast("bitcast", bits, "float" if type == "f32" else "double")


def encode(op: Operation, number: Value, type: str, rounding: str = "rn") -> Value:
    ir = op.ir
    if type == "f64" or (type, number.type) == ("f32", "float"):
        number = widened(op, number) if type == "f64" else number
        return _flushed(op, ir.cast("bitcast", number, f"i{number.bits}"), type)
    if (type, rounding) == ("f32", "rn"):
        return encode(op, ir.cast("fptrunc", number, "float"), type)
    arguments = widened(op, number), FORMATS.index(type), ROUNDINGS.index(rounding)
    return _flushed(op, ir.resize(ir.call("i32", "ptx_narrow", *arguments), bits_of(type)), type)


def widened(op: Operation, number: Value) -> Value:
    return op.ir.cast("fpext", number, "double")


def lanes_of(op: Operation, values: Sequence[Value]) -> list[list[Value]]:
    """The numbers in some operands: one list, or one for each half of a packed pair."""
    type, count = op.type.removesuffix("x2"), 1 + op.type.endswith("x2")
    halves = zip(*(op.ir.split(value, count) for value in values), strict=True)
    return [[decode(op, bits, type) for bits in half] for half in halves]


def elementwise(op: Operation, values: Sequence[Value], function: Callable[..., Value]) -> Value:
    type = op.type.removesuffix("x2")
    return op.ir.join([encode(op, function(*numbers), type) for numbers in lanes_of(op, values)])


def clamping(op: Operation) -> Callable[[Value], Value]:
    """The function that applies .sat, which turns NaN into 0, or .relu, which keeps NaN."""
    ir, kind = op.ir, op.take("sat", "relu")

    def clamped(number: Value) -> Value:
        if kind:
            number = ir.unless(
                ir.compare("ule" if kind == "sat" else "ole", number, 0.0), number, 0.0
            )
        return ir.unless(ir.compare("ogt", number, 1.0), number, 1.0) if kind == "sat" else number

    return clamped


def directed(op: Operation, name: str, rounding: str, type: str, *numbers: Value) -> Value:
    operands = [*(widened(op, number) for number in numbers), ZERO, ZERO][:3]
    how = ROUNDINGS.index(rounding), type == "float"
    return op.ir.cast(
        "fptrunc", op.ir.call("double", f"ptx_directed_{name}", *how, *operands), type
    )


@handles("add sub mul mad fma div rcp sqrt " + " ".join(_APPROXIMATE), floats=True)
def arithmetic(op: Operation) -> None:
    ir, name = op.ir, {"mad": "fma", "rcp": "div"}.get(op.name, op.name)
    rounding, clamp = op.take(*ROUNDINGS[:4], "approx", "full"), clamping(op)

    def compute(*numbers: Value) -> Value:
        type = numbers[0].type
        if op.name == "rcp":
            numbers = Value(type, "1.0"), *numbers
        if name in _APPROXIMATE:
            return ir.call("double", f"ptx_{name}", widened(op, numbers[0]))
        if rounding in ROUNDINGS[1:]:
            return directed(op, name, rounding, type, *numbers)
        if name == "fma" and op.type.startswith("bf16"):
            return ir.call("double", "ptx_fma_to_odd", *numbers)
        if name in ("fma", "sqrt"):
            return ir.intrinsic(name, *numbers)
        if (op.name, rounding) == ("div", "approx"):
            # div.approx multiplies by the reciprocal, which is flushed to zero beyond 2^126.
            a, b = numbers
            is_huge = ir.compare("ogt", ir.intrinsic("fabs", b), Value(type, "0x47D0000000000000"))
            zero = ir.intrinsic("copysign", Value(type, "0.0"), b)
            return ir.select(is_huge, ir.apply("fmul", a, zero), ir.apply("fdiv", a, b))
        return ir.apply(f"f{name}", *numbers)

    op.result(elementwise(op, op.sources(), lambda *numbers: clamp(compute(*numbers))))


@handles("min max", floats=True)
def extreme(op: Operation) -> None:
    ir, keeps_nan = op.ir, op.take("NaN")

    def compute(a: Value, b: Value) -> Value:
        number = ir.intrinsic(f"{op.name}imum", a, b)
        for one, other in () if keeps_nan else ((a, b), (b, a)):
            number = ir.unless(ir.compare("uno", one, one), number, other)
        return number

    op.result(elementwise(op, op.sources(), compute))


@handles("neg abs copysign", floats=True)
def sign(op: Operation) -> None:
    def compute(*numbers: Value) -> Value:
        if op.name == "neg":
            return op.ir.value(numbers[0].type, f"fneg {numbers[0]}")
        return op.ir.intrinsic("fabs" if op.name == "abs" else op.name, *reversed(numbers))

    op.result(elementwise(op, op.sources(), compute))


@handles("testp")
def classify(op: Operation) -> None:
    # These are the bits of llvm.is.fpclass. PTX counts a zero as normal.
    nan, infinite, normal, subnormal, zero = 0x3, 0x204, 0x108, 0x90, 0x60
    classes = {
        "notanumber": nan,
        "infinite": infinite,
        "normal": normal | zero,
        "subnormal": subnormal,
        "finite": normal | subnormal | zero,
        "number": infinite | normal | subnormal | zero,
    }
    wanted, number = integer(classes[op.take(*classes)]), decode(op, op.source(1), op.type)
    op.result(op.ir.call("i1", f"llvm.is.fpclass.{op.type}", number, wanted))
