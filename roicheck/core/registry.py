"""The operators that can be named, with their gradients and their conventions."""

from collections.abc import Iterable

from roicheck.core.model import Operator, Target
from roicheck.errors import InputError, unknown


class Registry:
    """The known operators. The three tables are updated in place, so they can be imported."""

    def __init__(self, *builtin: Operator) -> None:
        self.builtin = builtin
        self.operators: dict[str, Operator] = {}
        self.targets: dict[str, Target] = {}
        self.conventions: list[str] = []
        self.use(())

    def use(self, declared: Iterable[Operator]) -> None:
        """Register these operators beside the built-in ones, in place of any declared before."""
        targets: dict[str, Target] = {}
        for target in (target for op in (*self.builtin, *declared) for target in op.targets):
            if targets.setdefault(target.name, target) != target:
                raise InputError(f"there is already an operator named {target.name}; rename yours")
        if targets != self.targets:
            _refill(self.targets, targets)
            _refill(self.operators, {target.op.name: target.op for target in targets.values()})
            names = {name for op in self.operators.values() for name in op.reference.conventions}
            self.conventions[:] = sorted(names)

    def target_named(self, name: str) -> Target:
        if name not in self.targets:
            raise unknown("operator", name, self.targets)
        return self.targets[name]


def _refill(table: dict, contents: dict) -> None:
    table.update(contents)
    for name in table.keys() - contents.keys():
        del table[name]
