"""The variants of input that programs give kernels, and the standard cases to try each on."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from roicheck.errors import InputError, unknown

# A variant's name is also its check's. The variant likeliest to corrupt memory comes last.
VARIANTS = {
    "strided": "views that are not contiguous",
    "unaligned": "arrays that are not aligned to 16 bytes",
    "int64": "int64 indices",
    "float64": "float64 tensors",
    "float16": "float16 tensors",
    "bfloat16": "bfloat16 tensors",
    "many": "more than 4,096 entries along an axis",
    "huge": "offsets past 2^24 and 2^31",
    "nonfinite": "inf and NaN in the features",
    "invalid": "invalid coordinates and indices",
}
# These variants are dense, finite and valid, so a kernel accepts them unless it says otherwise.
ORDINARY = ("many", "huge")
_ALL, _NOT = "all", "no-"


def parse_accepts(declared: Any) -> dict[str, bool]:
    """Map each input variant that a plug-in's ACCEPTS mentions to whether it is accepted."""
    if isinstance(declared, str):
        declared = declared.replace(",", " ").split()
    if not isinstance(declared, Iterable):
        raise InputError(f'ACCEPTS must name kinds, as in "strided, no-int64", not {declared!r}')
    if not isinstance(declared, Mapping):
        words = list(map(str, declared))
        declared = {word.removeprefix(_NOT): not word.startswith(_NOT) for word in words}
    for name in declared.keys() - {*VARIANTS, _ALL}:
        raise unknown("kind in ACCEPTS", str(name), [*VARIANTS, _ALL])
    said = {variant: declared.get(variant, declared.get(_ALL)) for variant in VARIANTS}
    return {variant: bool(accepted) for variant, accepted in said.items() if accepted is not None}


class Role(NamedTuple):
    variants: frozenset[str] = frozenset()  # the input variants to try on the case
    group: str | None = None  # the cases of one group must share a process
    example_of: str = ""  # the variant that the case is itself, of which a plug-in may opt out
    is_heavy: bool = False  # True for a size that a slow kernel is spared


def trying(*variants: str) -> Role:
    return Role(frozenset(variants))


SMALL = trying("many")
SPARSE = trying("huge")
# Odd sizes suit every input variant that keeps the shapes.
ODD_SIZES = trying("strided", "unaligned", "int64", "float64", "float16", "bfloat16", "nonfinite")
AWKWARD = trying(*ODD_SIZES.variants, "invalid")
# A vectorised path is taken only where the sizes are round.
ROUND = trying("unaligned")
BLOCKED = trying("strided", "unaligned")
# A 16-bit dtype runs out of precision in a far coordinate, and in a long sum.
LONG = trying("float16", "bfloat16")
ZERO_WEIGHTS = trying("nonfinite")
# These cases have several tiles on several axes, or more than 4,096 entries along one.
TILED = Role(is_heavy=True)
MANY = Role(example_of="many", is_heavy=True)


def twins(first: str, *others: str, first_tries: tuple[str, ...] = ("invalid",)) -> dict[str, Role]:
    """The roles of cases that share a process and differ in one thing each, to show stale state."""
    return {first: Role(frozenset(first_tries), first)} | dict.fromkeys(others, Role(group=first))


USUAL = {"simple": SMALL, "awkward": AWKWARD, "sparse": SPARSE}
