"""What a callable holds on to."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

_MOST_OBJECTS = 5000


def held_by(function: object, kinds: tuple[type, ...]) -> Iterator[Any]:
    """The objects of these kinds that it can reach, the nearest first."""
    queue, seen = deque([function]), {id(function)}
    while queue:
        if isinstance(item := queue.popleft(), kinds):
            yield item
            continue
        for child in islice(_children(item), max(_MOST_OBJECTS - len(seen), 0)):
            if id(child) not in seen:
                seen.add(id(child))
                queue.append(child)


def _children(item: object) -> Iterable[object]:
    """Of a function's globals only those that it names, and nothing of a module or a class."""
    if isinstance(item, FunctionType):
        named = map(item.__globals__.get, item.__code__.co_names)
        return [item.__closure__, item.__defaults__, item.__kwdefaults__, item.__dict__, *named]
    return () if isinstance(item, ModuleType | type) else gc.get_referents(item)
