"""A covering design: few combinations of settings, in which every wanted pair of them meets."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple


class Setting(NamedTuple):
    factor: str
    level: Any


def pairwise(
    factors: Mapping[str, Sequence[Hashable]], is_wanted: Callable[[Setting, Setting], bool]
) -> Iterator[dict[str, Any]]:
    """Yield a level for each factor, again and again, until every wanted pair has met.

    A factor's first level is its plain one, and goes with anything. Two other levels only meet if
    their pair is wanted. `is_wanted` gets the two settings in the order of `factors`, and the pairs
    of earlier factors are covered first. Each combination starts from one pair that has not met,
    and takes for every other factor the level that adds the most such pairs.
    """
    settings = {name: [Setting(name, level) for level in own] for name, own in factors.items()}
    pairs = (pair for two in combinations(settings.values(), 2) for pair in product(*two))
    unmet = dict.fromkeys(frozenset(pair) for pair in pairs if is_wanted(*pair))
    wanted, plain = set(unmet), {own[0] for own in settings.values()}

    def fits(setting: Setting, chosen: set[Setting]) -> bool:
        return setting in plain or all({setting, other} in wanted for other in chosen - plain)

    while unmet:
        chosen = set(next(iter(unmet)))
        for own in (own for own in settings.values() if chosen.isdisjoint(own)):
            gains = {
                setting: sum(frozenset((setting, other)) in unmet for other in chosen)
                for setting in own
                if fits(setting, chosen)
            }
            chosen.add(max(gains, key=gains.__getitem__))
        for pair in combinations(chosen, 2):
            unmet.pop(frozenset(pair), None)
        levels = {setting.factor: setting.level for setting in chosen}
        yield {name: levels[name] for name in factors}
