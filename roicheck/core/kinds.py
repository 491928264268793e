"""The kinds of input that programs hand kernels, and how a plug-in says which it accepts."""

from collections.abc import Iterable, Mapping
from typing import Any

from roicheck.errors import InputError, unknown

# Each is also the name of its check. The one that is likeliest to corrupt memory comes last.
KINDS = {
    "strided": "views that are not contiguous",
    "unaligned": "arrays that are not aligned to 16 bytes",
    "int64": "int64 indices",
    "float64": "float64 tensors",
    "float16": "float16 tensors",
    "bfloat16": "bfloat16 tensors",
    "many": "more than 4,096 boxes or rows",
    "huge": "offsets past 2^24 and 2^31",
    "nonfinite": "inf and NaN in the features",
    "invalid": "invalid coordinates and indices",
}
# Dense, finite and valid, so a kernel accepts them unless it says that it does not.
ORDINARY = ("many", "huge")
_ALL, _NOT = "all", "no-"


def parse_accepts(declared: Any) -> dict[str, bool]:
    """Whether each kind is accepted, for those that a plug-in's ACCEPTS speaks of."""
    if isinstance(declared, str):
        declared = declared.replace(",", " ").split()
    if not isinstance(declared, Iterable):
        raise InputError(f'ACCEPTS must name kinds, as in "strided, no-int64", not {declared!r}')
    if not isinstance(declared, Mapping):
        words = list(map(str, declared))
        declared = {word.removeprefix(_NOT): not word.startswith(_NOT) for word in words}
    for kind in declared.keys() - {*KINDS, _ALL}:
        raise unknown("kind in ACCEPTS", str(kind), [*KINDS, _ALL])
    said = {kind: declared.get(kind, declared.get(_ALL)) for kind in KINDS}
    return {kind: bool(accepted) for kind, accepted in said.items() if accepted is not None}
