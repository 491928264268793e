"""Python's imports: where modules are looked for, and changing one once it is imported."""

import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with a module: now if it is imported, and otherwise as soon as it is."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    """An import finder that delegates to the others, and runs an action after one module loads."""

    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action = name, action

    def find_spec(self, name: str, *place: Any) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, *place) for finder in later)), None)
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec


_borrowed: set[str] = set()


def borrow(folder: Path) -> None:
    """Let a file import its neighbours, as a script can."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _borrowed.add(str(folder))


def for_worker() -> str:
    """The PYTHONPATH of a worker. Borrowed folders are left out, so they shadow no module."""
    entries = (entry for entry in [*sys.path, ""] if entry not in _borrowed)
    return os.pathsep.join(map(os.path.abspath, entries))
