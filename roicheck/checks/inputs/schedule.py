"""Which kinds of input a run tries on which case, and what a failure there counts for.

It follows from the request, the implementation's profile and the case alone, so cases can be
verified in any order.
"""

from roicheck.core.implementation import Capabilities
from roicheck.core.model import Case
from roicheck.core.request import CHECKS, Request
from roicheck.core.variants import ORDINARY, VARIANTS


def variants_for(
    request: Request, capabilities: Capabilities, case: Case
) -> tuple[list[str], list[str]]:
    """Those that count towards the verdict, and those that can only give a warning."""
    kinds = [kind for kind in _unasked(request, capabilities) if kind in case.variants]
    presumed = VARIANTS if request.strict else ORDINARY
    counted = [kind for kind in kinds if capabilities.accepts.get(kind, kind in presumed)]
    return counted, [kind for kind in kinds if kind not in (*counted, *capabilities.accepts)]


def refused(request: Request, capabilities: Capabilities) -> list[str]:
    """Those that a run would try, had the implementation not said no."""
    return [
        kind for kind in _unasked(request, capabilities) if capabilities.accepts.get(kind) is False
    ]


def _unasked(request: Request, capabilities: Capabilities) -> list[str]:
    """Those that come along with a run of all the other checks."""
    if request.suite == "huge":
        return [] if "huge" in request.checks else ["huge"]
    is_whole = set(CHECKS) <= set(request.checks) and request.suite == "standard"
    if not is_whole or not capabilities.is_live:
        return []
    return [kind for kind in VARIANTS if kind not in ("huge", request.dtype, *request.checks)]
