"""Which input variants a run tries on which case, and what a failure there counts for.

The schedule follows from the request, the implementation's capabilities and the case alone, so
cases can be verified in any order.
"""

from roicheck.core.implementation import Capabilities
from roicheck.core.model import Case
from roicheck.core.request import CHECKS, Request
from roicheck.core.variants import ORDINARY, VARIANTS


def variants_for(request: Request, capabilities: Capabilities, case: Case) -> list[str]:
    """The variants to try on a case: all of its own that the plug-in has not opted out of."""
    wanted = (name for name in _unasked(request, capabilities) if name in case.variants)
    return [name for name in wanted if capabilities.accepts.get(name, True)]


def may_raise(request: Request, capabilities: Capabilities, variant: str) -> bool:
    """Tell whether an exception is a fair answer to a variant: it is if nobody has claimed it."""
    return not (request.strict or variant in ORDINARY or variant in capabilities.accepts)


def opting_out(capabilities: Capabilities, variants: list[str]) -> str:
    """The plug-in's line that would leave these variants out."""
    accepts = {**capabilities.accepts, **dict.fromkeys(variants, False)}
    words = ", ".join(name if accepted else f"no-{name}" for name, accepted in accepts.items())
    return capabilities.accepts_line.format(words)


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
