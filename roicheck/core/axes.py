"""The axes of a tensor: numbers, names, and arithmetic on those, such as `2*width`."""

import ast
import operator
from bisect import bisect_left
from collections.abc import Mapping
from functools import cache

from roicheck.errors import InputError

Axis = str | int

_OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST = 2**48


def is_name(axis: Axis) -> bool:
    return isinstance(axis, str) and axis.replace(" ", "_").isidentifier()


def names_in(axis: Axis) -> list[str]:
    """The names that an axis's size depends on. Raises InputError if the axis is malformed."""
    if isinstance(axis, int) or is_name(axis):
        return [axis] if isinstance(axis, str) else []
    return [node.id for node in ast.walk(_parsed(axis)) if isinstance(node, ast.Name)]


def size_of(axis: Axis, sizes: Mapping[str, int]) -> int:
    if isinstance(axis, int) or is_name(axis):
        return sizes[axis] if isinstance(axis, str) else axis
    return max(_value(_parsed(axis), sizes), 0)


def solve(axis: Axis, size: int, known: Mapping[str, int]) -> dict[str, int]:
    """Solve for an axis's one unknown name: the least value that gives `size`, or else {}."""
    match [name for name in dict.fromkeys(names_in(axis)) if name not in known]:
        case [name] if name == axis:
            return {name: size}
        case [name]:
            tried = range(_LONGEST)
            least = bisect_left(tried, size, key=lambda n: size_of(axis, {**known, name: n}))
            return {name: least}
    return {}


@cache
def _parsed(axis: str) -> ast.expr:
    allowed = (ast.BinOp, ast.Name, ast.Load, *_OPERATIONS)
    try:
        tree = ast.parse(axis, mode="eval").body
        if all(
            isinstance(node, allowed) or type(getattr(node, "value", None)) is int
            for node in ast.walk(tree)
        ):
            return tree
    except (SyntaxError, ValueError):
        pass
    raise InputError(
        f"the axis {axis!r} must be a name, a whole number, or arithmetic on those with "
        "+, -, * and // and no spaces, such as 2*width"
    )


def _value(node: ast.expr, sizes: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        left, right = _value(node.left, sizes), _value(node.right, sizes)
        divides_by_zero = isinstance(node.op, ast.FloorDiv) and not right
        return 0 if divides_by_zero else _OPERATIONS[type(node.op)](left, right)
    return sizes[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
