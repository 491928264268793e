"""Integer arithmetic, logic and bit fields."""

from roicheck.emulator.instructions.operation import Operation, handles
from roicheck.emulator.ir import Value, integer


def _product(op: Operation, a: Value, b: Value) -> Value:
    ir, half = op.ir, op.take("lo", "hi", "wide")
    if op.name.endswith("24"):
        a, b = (ir.resize(ir.resize(each, 24), 64, op.is_signed) for each in (a, b))
        return ir.resize(ir.apply("lshr", ir.apply("mul", a, b), 16 * (half == "hi")), 32)
    if half == "lo":
        return ir.apply("mul", a, b)
    wide = ir.apply("mul", *(ir.resize(each, 2 * op.bits, op.is_signed) for each in (a, b)))
    return wide if half == "wide" else ir.split(wide, 2)[1]


@handles("mul mul24", floats=False)
def multiply(op: Operation) -> None:
    op.result(_product(op, *op.sources()))


@handles("add sub mad mad24 addc subc madc", floats=False)
def add(op: Operation) -> None:
    ir, a, b = op.ir, op.source(1), op.source(2)
    if op.name.startswith("mad"):
        a = _product(op, a, b)
        b = op.source(3, f"b{a.bits}")
    operation = "sub" if op.name.startswith("sub") else "add"
    takes_carry, gives_carry = op.name.endswith("c"), op.take("cc")
    if not (takes_carry or gives_carry):
        op.result(
            ir.intrinsic(f"s{operation}.sat", a, b) if op.take("sat") else ir.apply(operation, a, b)
        )
        return
    total = ir.apply(operation, ir.resize(a, 2 * a.bits), ir.resize(b, 2 * a.bits))
    if takes_carry:
        total = ir.apply(operation, total, op.translator.get(op.translator.carry, f"b{total.bits}"))
    low, high = ir.split(total, 2)
    if gives_carry:
        op.translator.put(op.translator.carry, high)
    op.result(low)


@handles("div rem", floats=False)
def divide(op: Operation) -> None:
    """Divide without trapping, as a GPU does, even by 0 or the lowest integer by -1."""
    ir, (a, b) = op.ir, op.sources()
    by_zero = ir.compare("eq", b, 0)
    by_minus_one = ir.compare("eq", b, -1) if op.is_signed else integer(0, 1)
    value = ir.apply(
        op.type[0] + op.name, a, ir.unless(ir.apply("or", by_zero, by_minus_one), b, 1)
    )
    op.result(ir.unless(by_zero, ir.unless(by_minus_one, value, ir.apply("mul", value, -1)), -1))


@handles("min max", floats=False)
def extreme(op: Operation) -> None:
    op.result(op.ir.intrinsic(op.type[0] + op.name, *op.sources()))


@handles("neg abs", floats=False)
def sign(op: Operation) -> None:
    negative = op.ir.apply("mul", a := op.source(1), -1)
    op.result(negative if op.name == "neg" else op.ir.intrinsic("smax", a, negative))


@handles("sad")
def add_absolute_difference(op: Operation) -> None:
    ir, (a, b, c) = op.ir, op.sources()
    high, low = (ir.intrinsic(op.type[0] + name, a, b) for name in ("max", "min"))
    op.result(ir.apply("add", c, ir.apply("sub", high, low)))


@handles("dp4a dp2a")
def dot_product(op: Operation) -> None:
    ir, (a, b, total), count = op.ir, op.sources(), int(op.name[2])
    first = 2 * op.choose("lo", "hi") if count == 2 else 0
    for pair in zip(ir.split(a, count), ir.split(b, 4)[first:], strict=False):
        x, y = (
            ir.resize(each, 32, type[0] == "s") for each, type in zip(pair, op.types, strict=True)
        )
        total = ir.apply("add", total, ir.apply("mul", x, y))
    op.result(total)


@handles("and or xor")
def logic(op: Operation) -> None:
    op.result(op.ir.apply(op.name, *op.sources()))


@handles("not cnot")
def invert(op: Operation) -> None:
    a = op.source(1)
    op.result(op.ir.apply("xor", a, -1) if op.name == "not" else op.ir.compare("eq", a, 0))


@handles("shl shr")
def shift(op: Operation) -> None:
    ir, a, count = op.ir, op.source(1), op.source(2, "u32")
    within = ir.resize(ir.intrinsic("umin", count, op.bits - 1), op.bits)
    if op.name == "shr" and op.is_signed:
        op.result(ir.apply("ashr", a, within))
    else:
        value = ir.apply("shl" if op.name == "shl" else "lshr", a, within)
        op.result(ir.select(ir.compare("ult", count, op.bits), value, 0))


def _bit_count(op: Operation, count: Value, wraps: bool) -> Value:
    count = op.ir.apply("and", count, 31) if wraps else op.ir.intrinsic("umin", count, 32)
    return op.ir.resize(count, 64)


@handles("shf")
def funnel_shift(op: Operation) -> None:
    ir, (low, high, count) = op.ir, op.sources()
    is_left, count = op.choose("r", "l"), _bit_count(op, count, bool(op.choose("clamp", "wrap")))
    op.result(
        ir.split(ir.apply("shl" if is_left else "lshr", ir.join([low, high]), count), 2)[is_left]
    )


@handles("bmsk")
def bit_mask(op: Operation) -> None:
    ir, wraps = op.ir, bool(op.choose("clamp", "wrap"))
    start, length = (_bit_count(op, each, wraps) for each in op.sources())
    op.result(ir.apply("shl", ir.apply("sub", ir.apply("shl", integer(1, 64), length), 1), start))


@handles("szext")
def extend(op: Operation) -> None:
    ir, (a, length) = op.ir, op.sources()
    length = _bit_count(op, length, bool(op.choose("clamp", "wrap")))
    spare = ir.apply("and", ir.apply("sub", integer(64, 64), length), 63)
    value = ir.apply(
        "ashr" if op.is_signed else "lshr", ir.apply("shl", ir.resize(a, 64), spare), spare
    )
    op.result(ir.unless(ir.compare("eq", length, 0), value, 0))


@handles("popc brev")
def count_or_reverse(op: Operation) -> None:
    op.result(op.ir.intrinsic("ctpop" if op.name == "popc" else "bitreverse", op.source(1)))


@handles("clz bfind")
def find_leading_bit(op: Operation) -> None:
    ir, a = op.ir, op.source(1)
    if op.is_signed:
        a = ir.apply("xor", a, ir.apply("ashr", a, op.bits - 1))
    value = ir.intrinsic("ctlz", a, integer(0, 1))
    if op.name == "bfind":
        value = value if op.take("shiftamt") else ir.apply("xor", value, op.bits - 1)
        value = ir.unless(ir.compare("eq", a, 0), value, -1)
    op.result(value)


@handles("bfe bfi prmt lop3 fns")
def bit_field(op: Operation) -> None:
    typed = 2 if op.name == "bfi" else 1  # the other sources are positions and lengths
    sources = [op.source(i, op.type if i <= typed else "u32") for i in range(1, len(op.operands))]
    if op.name in ("bfe", "bfi"):
        sources += [integer(op.bits), integer(op.is_signed)][: 3 - typed]
    op.result(op.ir.call("i64", f"ptx_{op.name}", *(op.ir.resize(each, 64) for each in sources)))
