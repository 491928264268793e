"""Where a model departs from its source.

A tensor with no counterpart is harmless if agreement resumes after it, as it does after the steps
of a split operator. The tensors that are *lost* are those from which a differing output can be
reached without passing one that agrees. The departure is a lost tensor whose inputs all agree.
"""

from collections.abc import Collection, Iterable
from itertools import islice

from roicheck.commands.audit import drift
from roicheck.commands.audit.counterparts import Made
from roicheck.commands.audit.source import reached

_MOST_FOLLOWING, _MOST_BEFORE = 8, 10  # suspects, after the departure and before it
_UNDONE = 30  # times nearer to the source, once later nodes have made up for a difference
_NARROWLY = 0.2  # of a bound
_LONG = 2  # products with no counterpart, which is more than a split operator has


def unmatched_before(tensors: Iterable[Made]) -> set[Made]:
    """Some tensors, and those without a counterpart that lead straight to them."""
    return set(reached(tensors, lambda made: (p for p in made.parents if not p.counterpart)))


def lost_before(ends: Iterable[Made], order: Collection[Made]) -> set[Made]:
    """The tensors that are lost, given those at which the model is known to differ.

    A few labels, or a selection of all the rows, may agree by chance. Such agreement does not clear
    an earlier tensor, if the source has one in its place that the model never makes. Nor does
    agreement in another layout clear a Transpose.
    """
    lost = unmatched_before(ends)
    made_too = _made_too(order)

    def is_doubtful(made: Made) -> bool:
        return not (made.is_informative and made.is_new)

    def replaces_another(made: Made) -> bool:
        anchors = [parent.counterpart for parent in made.parents if parent.counterpart]
        if made.counterpart or len(anchors) < len(made.parents):
            return False
        aliases = reached(anchors, lambda t: (c for c in t.children if c.stored is t.stored))
        theirs = (child for alias in aliases for child in alias.children)
        return any(t.shape == made.shape and t.stored.offset not in made_too for t in theirs)

    behind = set(reached(lost, lambda made: filter(is_doubtful, made.parents)))
    wider = set(reached(lost, lambda m: (p for p in m.parents if is_doubtful(p) or p.is_permuted)))
    starts = (made for made in wider if made in behind or made.type in drift.MOVES)
    return lost.union(reached(filter(replaces_another, starts), lambda m: wider & {*m.children}))


def departure(order: Collection[Made], lost: set[Made]) -> Made | None:
    """The first tensor that is lost.

    A harmless tensor is lost too if it meets a wrong one before agreement can resume. But more is
    lost after the wrong one, since the harmless one would soon have led to agreement.
    """
    vouched = unmatched_before(
        m for m in order if m.counterpart and m.is_informative and m not in lost
    )
    vouched -= {made for made in lost if made.counterpart}

    def damage(first: Made) -> int:
        after = reached([first], lambda made: lost.intersection(made.children))
        return sum(made.is_informative and made not in vouched for made in after)

    firsts = [
        made for made in order if made in lost and made.step and not _has_lost_parent(made, lost)
    ]
    return max(firsts, key=damage, default=None)


def near_misses(order: Collection[Made]) -> list[Made]:
    """The tensors that just miss one of the source's, by a difference that is never made up for.

    Bounds widen until a tensor agrees, so agreement may resume only because they have outgrown it.
    """
    made_too = _made_too(order)

    def is_carried_on(miss: Made) -> bool:
        if not miss.nearest or miss.nearest.tensor.stored.offset in made_too:
            return False
        left = (made.nearest.distance for made in _resuming(miss) if made.nearest)
        return is_outgrown(miss) or max(left, default=0) * _UNDONE > miss.nearest.distance

    misses = [made for made in order if not made.counterpart and is_carried_on(made)]
    return sorted(misses, key=lambda made: not is_outgrown(made))


def is_outgrown(miss: Made) -> bool:
    """True for a miss that rounding cannot explain, after which agreement only narrowly resumes.

    Rounding fills a small part of a bound, as does a difference that later nodes have made up for.
    """
    return miss.is_far and resumes_narrowly(miss)


def resumes_narrowly(miss: Made) -> bool:
    return any(made.error_over_bound > _NARROWLY for made in _resuming(miss))


def long_gaps(order: Collection[Made]) -> dict[Made, list[Made]]:
    """The departures after which agreement resumes only layers later, each with its suspects.

    A fault can fade on its way through a model, until it is smaller than rounding.
    """
    gaps: dict[Made, list[Made]] = {}
    for end in (made for made in order if made.counterpart):
        lost = unmatched_before([end])
        is_long = sum(made.is_product for made in lost - {end}) >= _LONG
        first = departure(order, lost) if is_long else None
        if first and not first.is_unstable and first not in gaps:
            gaps[first] = suspects(first, order, lost)
    return gaps


def _made_too(order: Iterable[Made]) -> set[int]:
    """The offsets of the source's tensors that the model makes too."""
    return {made.counterpart.stored.offset for made in order if made.counterpart}


def _resuming(miss: Made) -> list[Made]:
    after = reached([miss], lambda made: () if made.counterpart else made.children)
    return [made for made in after if made.counterpart]


def _has_lost_parent(made: Made, lost: set[Made]) -> bool:
    return any(parent in lost and parent.step for parent in made.parents)


def suspects(first: Made, order: Collection[Made], lost: set[Made]) -> list[Made]:
    """A departure, with what has just made its inputs, and the first lost tensors that it leads to.

    Those may need a few other lost tensors, as where a converter takes an operator's input apart.
    """

    def sources(made: Made) -> list[Made]:
        is_open = made is first or made.type in drift.MOVES or made.is_idle
        return [parent for parent in made.parents if is_open and parent.step]

    def unknown(made: Made) -> list[Made]:
        return [parent for parent in made.parents if parent in lost and parent.step]

    before, after = set(list(reached([first], sources))[1 : 1 + _MOST_BEFORE]), {first}
    for made in (made for made in order if made in lost and after.intersection(made.parents)):
        wider = after.union(islice(reached([made], unknown), _MOST_FOLLOWING + 1))
        after = wider if len(wider) <= _MOST_FOLLOWING else after
    return [made for made in order if made in before or made in after]
