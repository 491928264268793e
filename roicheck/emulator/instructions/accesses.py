"""Loads, stores, atomics, asynchronous copies and fences."""

from roicheck.emulator.instructions.floating import elementwise
from roicheck.emulator.instructions.operation import Operation, as_list, handles
from roicheck.emulator.ir import Value, integer
from roicheck.emulator.machine import BARRIERS_BEHIND, SPACES, How

_CONDITIONAL = ("cas", "min", "max", "and", "or")
_OWN_SPACES = SPACES["shared"], SPACES["local"]  # the compiler aligns the arrays in these


def space_of(op: Operation) -> int:
    return SPACES.get(op.take(*SPACES), 0)


def _ordering(op: Operation) -> int:
    """Consume the memory-order modifier, emit any release that it needs, and return its flag."""
    semantics = op.take("volatile", "relaxed", "acquire", "release", "acq_rel")
    if semantics in ("release", "acq_rel"):
        op.call("void", "release")
    return How.STRONG if semantics else 0


def _load(op: Operation, address: Value, bits: int, how: int) -> Value:
    if bits > 128:
        raise ValueError("a vector that sm_80 does not have")
    is_update = how & How.ATOMIC and not {"cas", "exch"} & {*op.instruction.modifiers}
    if how & How.STRONG and not is_update:
        op.translator.layout.may_wait = True
    _note_barriers_behind(op)
    return op.ir.load(bits, op.call("ptr", f"load{bits // 8}", address, how, op.site))


def _store(op: Operation, address: Value, value: Value, how: int) -> None:
    ir = op.ir
    if value.bits > 128:
        raise ValueError("a vector that sm_80 does not have")
    words = ir.split(value, 2) if value.bits == 128 else (ir.resize(value, 64), integer(0, 64))
    op.call("void", f"store{value.bits // 8}", address, how, op.site, *words)
    _note_barriers_behind(op)


def _note_barriers_behind(op: Operation) -> None:
    if behind := op.translator.barriers_behind:
        word = op.ir.offset(op.translator.thread, 8 * BARRIERS_BEHIND)
        op.ir.store(op.ir.apply("or", op.ir.load(64, word), behind), word)


def _load_used_parts(op: Operation, targets: list[object], address: Value, how: int) -> Value:
    """Load only a vector's used elements: three loads widened to four may overrun the array."""
    size = op.bits // 8
    op.call("void", "require_alignment", address, size * len(targets), how, op.site)
    return op.ir.join(
        [
            _load(op, op.ir.apply("add", address, size * index), op.bits, how)
            if target in op.translator.used
            else integer(0, op.bits)
            for index, target in enumerate(targets)
        ]
    )


@handles("ld ldu")
def load(op: Operation) -> None:
    targets, place = as_list(op.operands[0]), op.operands[1]
    how, bits = space_of(op) | _ordering(op), op.bits * len(targets)
    op.take("v2", "v4")
    if parameter := op.translator.named_parameter(place):
        whole = op.ir.load(bits, parameter)
    elif len(targets) > 1 and how in _OWN_SPACES and not op.translator.used.issuperset(targets):
        whole = _load_used_parts(op, targets, op.translator.address(place), how)
    else:
        whole = _load(op, op.translator.address(place), bits, how)
    for target, part in zip(targets, op.ir.split(whole, len(targets)), strict=True):
        op.translator.put(target, part, op.is_signed)


@handles("st")
def store(op: Operation) -> None:
    place, sources = op.operands[0], as_list(op.operands[1])
    how = space_of(op) | _ordering(op)
    op.take("v2", "v4")
    whole = op.ir.join([op.translator.get(source, op.type) for source in sources])
    if parameter := op.translator.named_parameter(place):
        op.ir.store(whole, parameter)
    else:
        _store(op, op.translator.address(place), whole, how)


@handles("atom red")
def atomic(op: Operation) -> None:
    """Emit an atomic as a load and a store, between which no other thread runs."""
    first = int(op.name == "atom")
    name = (
        op.take("add")
        if op.is_float
        else op.take("add", "xor", "exch", "inc", "dec", *_CONDITIONAL)
    )
    op.take("noftz")
    how = space_of(op) | _ordering(op) | How.STRONG | How.ATOMIC
    how |= How.CONDITIONAL if name in _CONDITIONAL else 0
    how |= 0 if first and op.operands[0] in op.translator.used else How.BLIND
    address = op.translator.address(op.operands[first])
    old, given = _load(op, address, op.bits, how), op.source(first + 1)
    new = _float_sum(op, old, given, address) if op.is_float else _updated(op, name, old, given)
    _store(op, address, new, how)
    if op.name == "atom":
        op.result(old)


def _float_sum(op: Operation, old: Value, given: Value, address: Value) -> Value:
    def total() -> Value:
        return elementwise(op, [old, given], lambda a, b: op.ir.apply("fadd", a, b))

    plain = total()
    if op.type != "f32":
        return plain
    op.flushes = True  # f32 atomics flush subnormals in global memory, but not in shared memory
    return op.ir.select(op.ir.compare("uge", address, 2**32), total(), plain)


def _updated(op: Operation, name: str, old: Value, given: Value) -> Value:
    ir = op.ir
    match name:
        case "exch":
            return given
        case "cas":
            return ir.select(ir.compare("eq", old, given), op.source(3), old)
        case "min" | "max":
            return ir.intrinsic(op.type[0] + name, old, given)
        case "inc":
            return ir.select(ir.compare("ult", old, given), ir.apply("add", old, 1), 0)
        case "dec":
            return ir.intrinsic("umin", ir.apply("sub", old, 1), given)
        case "add" | "and" | "or" | "xor":
            return ir.apply(name, old, given)
    raise ValueError("an atomic without an operation")


@handles("cp")
def copy_asynchronously(op: Operation) -> None:
    op.choose("async")
    step = op.take("commit_group", "wait_group", "wait_all")
    if step in ("commit_group", "wait_all"):
        op.call("void", "commit_copies")
    if step in ("wait_group", "wait_all"):
        op.call("void", "wait_for_copies", op.source(0) if op.operands else 0)
    if step:
        return
    op.choose("shared")
    op.choose("global")
    target, source, _, *rest = op.operands
    size = valid = op.source(2)
    if "L2::cache_hint" in op.instruction.modifiers:
        rest.pop()
    if rest:  # the number of bytes to read, or a predicate that says to read none
        is_predicate = getattr(rest[0], "bits", 32) == 1
        valid = op.ir.unless(op.source(3, "pred"), size, 0) if is_predicate else op.source(3)
    addresses = op.translator.address(target), op.translator.address(source)
    op.call("void", "copy_async", *addresses, size, valid, op.site)


@handles("membar fence")
def fence(op: Operation) -> None:
    op.take("sc", "acq_rel", "acquire", "release")
    op.call("void", "release")


@handles("isspacep")
def is_in_space(op: Operation) -> None:
    space = ("global", "shared", "local")[op.choose("global", "shared", "local")]
    op.result(op.call("i32", "is_in", op.source(1, "u64"), SPACES[space]))


@handles("prefetch prefetchu")
def prefetch(op: Operation) -> None:
    """Emit nothing: a prefetch never faults, and there is no cache to fill."""
    space_of(op)


@handles("createpolicy")
def create_cache_policy(op: Operation) -> None:
    op.take("fractional")
    op.result(integer(0, 64))
