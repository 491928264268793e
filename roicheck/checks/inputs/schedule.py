"""Which kinds of input a run tries on which case, and what a failure there counts for.

It follows from the request, the implementation's profile and the case alone, so cases can be
verified in any order.
"""

from roicheck.core.implementation import Profile
from roicheck.core.kinds import KINDS, ORDINARY
from roicheck.core.model import Case
from roicheck.core.request import CHECKS, Request


def kinds_for(request: Request, profile: Profile, case: Case) -> tuple[list[str], list[str]]:
    """Those that count towards the verdict, and those that can only give a warning."""
    kinds = [kind for kind in _unasked(request, profile) if kind in case.variants]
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
