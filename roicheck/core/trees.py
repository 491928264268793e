"""Arguments and outputs that are nested in tuples, lists and dicts."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Path = tuple[Any, ...]  # the positions and keys that lead to a leaf


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, Mapping | tuple | list):
        for key, child in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def mapped(change: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    """The tree with `change(path, leaf)` for each leaf, in containers of the same types."""
    if isinstance(tree, Mapping):
        items = {key: mapped(change, child, (*path, key)) for key, child in tree.items()}
        if not isinstance(tree, dict):
            return tree if all(items[key] is tree[key] for key in items) else items
        twin = copy.copy(tree)
        for key, child in items.items():
            twin[key] = child
        return twin
    if isinstance(tree, tuple | list):
        children = [mapped(change, child, (*path, at)) for at, child in enumerate(tree)]
        return getattr(type(tree), "_make", type(tree))(children)
    return change(path, tree)


def joined(path: Path) -> str:
    """The name of a leaf in a declaration, such as state_mean for state["mean"]."""
    return "_".join(map(str, path))


def by_name(returned: Any, names: Sequence[str]) -> dict[str, Any]:
    """Map each output's name to what a function returned for it, or to None if it was left out.

    A dict gives outputs by their names, and everything else gives the rest in order.
    Raises ValueError, with words that follow "returned", if the outputs do not fit the names.
    """
    keyed, placed = {}, []
    for path, leaf in leaves(returned):
        if path and joined(path) in names:
            keyed[joined(path)] = leaf
        elif not any(isinstance(key, str) for key in path):
            placed.append(leaf)
        elif path[-1] in names:
            keyed[path[-1]] = leaf
        else:
            raise ValueError(f"the unknown output {joined(path)}")
    rest = [name for name in names if name not in keyed]
    if any(leaf is not None for leaf in placed[len(rest) :]):
        raise ValueError(f"{len(keyed) + len(placed)} arrays")
    return dict.fromkeys(names) | keyed | dict(zip(rest, placed, strict=False))
