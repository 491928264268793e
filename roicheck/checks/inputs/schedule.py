"""Which kinds of input a run tries on which case, and what a failure there counts for.

It follows from the request, the implementation's profile and the case alone, so cases can be
verified in any order.
"""

from fnmatch import fnmatchcase

from roicheck.core.kinds import KINDS, ORDINARY
from roicheck.core.model import Case
from roicheck.core.request import CHECKS, Request
from roicheck.impls.base import Profile

_AWKWARD = ("awkward", "*_awkward")
# A vectorised path is taken only where the sizes are round.
_ROUND = ("exact", "channels_256", "channels_64", "*aligned_sizes", "powers_of_two")
# Where 16 bits run out: in a coordinate, and in a sum.
_LONG = ("wide_plane", "long_sum", "all_long")

# The names of the standard cases that each kind is tried on. A few are enough.
_CASES = {
    "strided": (*_AWKWARD, "channels_256", "powers_of_two"),
    "unaligned": (*_AWKWARD, *_ROUND),
    "int64": _AWKWARD,
    "float64": _AWKWARD,
    "float16": (*_AWKWARD, *_LONG),
    "bfloat16": (*_AWKWARD, *_LONG),
    "many": ("simple", "*_simple"),
    "huge": ("sparse", "*_sparse"),
    "nonfinite": (*_AWKWARD, "far_away", "*_zeros"),
    "invalid": ("awkward", "max_awkward", "twin_1"),
}
_MOST_WORK = 1e8


def usual_kinds(case: Case) -> list[str]:
    """Those that a case is tried with, unless it is known that they are not accepted."""
    if case.is_first_fixture:
        # A fixture shows the sizes that its owner needs.
        is_small = case.op.cost(case).work <= _MOST_WORK
        return [kind for kind in KINDS if is_small and kind not in ORDINARY]
    name = case.id.rpartition("/")[2]
    return [kind for kind in KINDS if any(fnmatchcase(name, glob) for glob in _CASES[kind])]


def kinds_for(request: Request, profile: Profile, case: Case) -> tuple[list[str], list[str]]:
    """Those that count towards the verdict, and those that can only give a warning."""
    unasked = _unasked(request, profile)
    kinds = [kind for kind in usual_kinds(case) if kind in unasked] if unasked else []
    presumed = KINDS if request.strict else ORDINARY
    counted = [kind for kind in kinds if profile.accepts.get(kind, kind in presumed)]
    return counted, [kind for kind in kinds if kind not in (*counted, *profile.accepts)]


def refused(request: Request, profile: Profile) -> list[str]:
    """Those that a run would try, had the implementation not said no."""
    return [kind for kind in _unasked(request, profile) if profile.accepts.get(kind) is False]


def _unasked(request: Request, profile: Profile) -> list[str]:
    """Those that come along with a run of all the other checks."""
    if request.suite == "huge":
        return [] if "huge" in request.checks else ["huge"]
    is_whole = set(CHECKS) <= set(request.checks) and request.suite == "standard"
    if not is_whole or not profile.is_live:
        return []
    return [kind for kind in KINDS if kind not in ("huge", request.dtype, *request.checks)]
