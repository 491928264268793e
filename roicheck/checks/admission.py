"""Whether a kernel gets a case of an unusual kind or size that roicheck has chosen for it."""

import math
import time
from contextlib import suppress

from roicheck.checks.inputs.attempt import Declined, TooSlow
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Capabilities, Crash, Malformed
from roicheck.core.model import Case
from roicheck.core.validation import revalidate
from roicheck.core.variants import VARIANTS, Role
from roicheck.errors import InputError, Skip

# A heavy case is left out if one call would take longer than this.
_MOST_SECONDS = 5.0
# The time is predicted from a case with about this many times less work.
_REHEARSAL = 64


def admit(trial: Trial, role: Role) -> None:
    """Raise Declined if the plug-in has opted out of such a case, or TooSlow."""
    capabilities = trial.impl.capabilities
    # The reference declines every variant only because it computes from the case itself.
    if capabilities.accepts.get(role.example_of) is False and not capabilities.follows_cases:
        raise Declined(f"{capabilities.name} does not accept {VARIANTS[role.example_of]}")
    if role.is_heavy and capabilities.is_live and _is_too_slow(trial):
        raise TooSlow(f"a call of this size would take more than {_MOST_SECONDS:g} s")


def checks_for(asked: tuple[str, ...], role: Role, capabilities: Capabilities) -> tuple[str, ...]:
    """The checks to run on a case. A heavy one is spared some, if the reference judges it.

    Finite differences take many calls. The emulator sees stray accesses and races in just one.
    """
    if not (role.is_heavy and "reference" in asked):
        return asked
    is_emulated = capabilities.is_live and not capabilities.is_timed
    spared = ("finite_difference", *(("memory", "repeat") if is_emulated else ()))
    return tuple(name for name in asked if name not in spared)


def _is_too_slow(trial: Trial) -> bool:
    """Predict the time of a call from smaller ones. A kernel that fails on those gets the case."""
    with suppress(InputError, Skip, Crash, Malformed):
        small = _shrunk(trial.case)
        # Where two long axes are in different tensors, each has had only half of the cuts.
        if _work(trial.case) < _work(small) * _REHEARSAL / 4:
            small = _shrunk(small)
        # A cut may take far more with it, and so would magnify the noise in a time.
        scale = min(_work(trial.case) / _work(small), _REHEARSAL)
        # The first call may compile, and any call may be held up by a busy machine.
        if any(_seconds(trial, small) * scale <= _MOST_SECONDS for _ in range(2)):
            return False
        tiny = _shrunk(small)
        overhead = min(_seconds(trial, tiny) for _ in range(2))
        return (_seconds(trial, small) - overhead) * scale > _MOST_SECONDS
    return False


def _shrunk(case: Case) -> Case:
    """The case with its longest dimensions halved, until it has _REHEARSAL times less work."""
    samples = case.op.samples
    sizes = dict(before := samples.sizes(case))
    for _ in range(_REHEARSAL.bit_length() - 1):
        longest = max(sizes, key=sizes.__getitem__)
        sizes[longest] = -(-sizes[longest] // 2)
    for dimension in (name for name in sizes if sizes[name] != before[name]):
        with suppress(InputError):  # a dimension may follow from one that was cut already
            case = revalidate(samples.keep(case, dimension, range(sizes[dimension])))
    return case


def _work(case: Case) -> int:
    """The product of a declared operator's sizes. A built-in one's do not all multiply."""
    if case.op.samples.factors:
        return sum(map(math.prod, case.shapes))
    return math.prod(max(size, 1) for size in case.op.samples.sizes(case).values())


def _seconds(trial: Trial, case: Case) -> float:
    started = time.monotonic()
    trial.on(case).call()
    return time.monotonic() - started
