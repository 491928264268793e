"""The instructions of tensor cores. machine/matrices.c says how a warp holds a matrix."""

import re

from roicheck.emulator.instructions.accesses import space_of
from roicheck.emulator.instructions.operation import Operation, as_list, handles
from roicheck.emulator.instructions.warps import fetch, post
from roicheck.emulator.ir import Value, integer
from roicheck.emulator.machine import FORMATS, How
from roicheck.emulator.ptx import bits_of

_ROLES, _WHOLE_WARP = "abcd", -1


def _take_shape(op: Operation) -> dict[str, tuple[int, int]]:
    """For each matrix, the number of its lines and their length."""
    found = (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", each) for each in op.unused_modifiers)
    (shape,) = filter(None, found)
    op.take(shape[0])
    m, n, k = map(int, shape.groups())
    return {"a": (m, k), "b": (n, k), "c": (m, n), "d": (m, n)}


def _fragment(role: str, type: str, shape: tuple[int, int]) -> Value:
    lines, length = shape
    if length * bits_of(type) < 128:
        raise ValueError("mma.m8n8k4 on f16 has a layout of its own")
    fields = bytes([_ROLES.index(role), FORMATS.index(type), lines, length])
    return integer(int.from_bytes(fields, "little"))


def _registers(op: Operation, operand: object, type: str) -> list[Value]:
    return [
        op.translator.get(each, type if type in ("f32", "f64") else "b32")
        for each in as_list(operand)
    ]


def _take_results(op: Operation) -> None:
    for index, target in enumerate(as_list(op.operands[0])):
        op.translator.put(target, fetch(op, index, 64))


@handles("mma")
def multiply(op: Operation) -> None:
    shapes = _take_shape(op)
    if op.name == "mma":
        op.choose("row")
        op.choose("col")
    op.take("rn")
    # wmma names only the types of D and C if A and B are f16.
    d, a, b, c = op.types if len(op.types) == 4 else (op.types[0], "f16", "f16", op.types[1])
    types = {"a": a, "b": b, "c": c, "d": d}
    post(op, (_fragment(role, types[role], shapes[role]) for role in _ROLES))
    for index, (role, operand) in enumerate(zip("abc", op.operands[1:], strict=True)):
        post(op, _registers(op, operand, types[role]), first=4 + 8 * index)
    op.call("void", "multiply", _WHOLE_WARP, bool(op.take("satfinite")), op.site)
    _take_results(op)


@handles("wmma")
def warp_matrix(op: Operation) -> None:
    step = op.choose("load", "store", "mma")
    is_by_columns = op.choose("row", "col")
    if step == 2:
        op.choose("row", "col")  # the loads have already dealt with both layouts
        multiply(op)
        return
    is_store, role = bool(step), op.take(*_ROLES)
    shape = _take_shape(op)[role]
    if op.bits < 8:
        raise ValueError("elements that have no address")
    is_across = is_by_columns != (role == "b")
    address, registers = op.operands[:2] if is_store else op.operands[1::-1]
    stride = op.source(2, "u32") if len(op.operands) > 2 else shape[not is_across]
    if is_store:
        post(op, _registers(op, registers, op.type))
    fragment, how = _fragment(role, op.type, shape), space_of(op) | How.WRITE * is_store
    arguments = stride, fragment, len(as_list(registers)), is_across, how, op.site
    op.call("void", "move_fragment", op.translator.address(address), *arguments)
    if not is_store:
        _take_results(op)


@handles("ldmatrix")
def load_matrices(op: Operation) -> None:
    op.choose("m8n8")
    op.take("shared")
    count = 2 ** op.choose("x1", "x2", "x4")
    post(op, [op.translator.address(op.operands[1])])
    op.call("void", "load_matrices", _WHOLE_WARP, 2 * count + bool(op.take("trans")), op.site)
    _take_results(op)


@handles("movmatrix")
def transpose(op: Operation) -> None:
    op.choose("m8n8")
    op.choose("trans")
    post(op, [op.source(1, "b32")])
    op.call("void", "transpose", _WHOLE_WARP, 0, op.site)
    _take_results(op)
