"""Which input variants a run tries on which case, and what a failure there counts for.

The schedule follows from the request, the implementation's capabilities and the case alone, so
cases can be verified in any order.
"""

from roicheck.core.implementation import Capabilities
from roicheck.core.model import Case
from roicheck.core.request import CHECKS, Request
from roicheck.core.variants import ORDINARY, VARIANTS


def variants_for(
    request: Request, capabilities: Capabilities, case: Case
) -> tuple[list[str], list[str]]:
    """The variants that count towards the verdict, and the variants that can only warn."""
    accepts = capabilities.accepts
    variants = [name for name in _unasked(request, capabilities) if name in case.variants]
    presumed = VARIANTS if request.strict else ORDINARY
    counted = [name for name in variants if accepts.get(name, name in presumed)]
    return counted, [name for name in variants if name not in (*counted, *accepts)]


def refused(request: Request, capabilities: Capabilities) -> list[str]:
    """The variants that a run would try, had the implementation not refused them."""
    accepts = capabilities.accepts
    return [name for name in _unasked(request, capabilities) if accepts.get(name) is False]


def _unasked(request: Request, capabilities: Capabilities) -> list[str]:
    """The variants that a run of all the other checks includes without being asked."""
    if request.suite == "huge":
        return [] if "huge" in request.checks else ["huge"]
    is_whole = set(CHECKS) <= set(request.checks) and request.suite == "standard"
    if not is_whole or not capabilities.is_live:
        return []
    return [name for name in VARIANTS if name not in ("huge", request.dtype, *request.checks)]
