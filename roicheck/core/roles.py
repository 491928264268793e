"""What a standard case is used for, beyond checking its own values."""

from typing import NamedTuple


class Role(NamedTuple):
    variants: frozenset[str] = frozenset()  # the kinds of input to try on the case
    group: str | None = None  # the cases of one group must share a process


def trying(*kinds: str) -> Role:
    return Role(frozenset(kinds))


SMALL = trying("many")
SPARSE = trying("huge")
# Odd sizes suit every kind of input that keeps the shapes.
ODD_SIZES = trying("strided", "unaligned", "int64", "float64", "float16", "bfloat16", "nonfinite")
AWKWARD = trying(*ODD_SIZES.variants, "invalid")
# A vectorised path is taken only where the sizes are round.
ROUND = trying("unaligned")
BLOCKED = trying("strided", "unaligned")
# 16 bits run out in a far coordinate, and in a long sum.
LONG = trying("float16", "bfloat16")
ZERO_WEIGHTS = trying("nonfinite")


def twins(first: str, *others: str, first_tries: tuple[str, ...] = ("invalid",)) -> dict[str, Role]:
    """Twins differ in one thing each, which shows what a kernel remembers of the case before."""
    return {first: Role(frozenset(first_tries), first)} | dict.fromkeys(others, Role(group=first))


USUAL = {"simple": SMALL, "awkward": AWKWARD, "sparse": SPARSE}
