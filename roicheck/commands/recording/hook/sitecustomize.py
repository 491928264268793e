"""The hook's entry point, which Python imports at start-up from our PYTHONPATH.

The hook waits until torch is imported: a program may first set variables that torch and NumPy
read only once, and its results depend on them.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module, util
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(__file__)
_PACKAGE = "_roicheck_hook"
# The package whose import defines the operators of each namespace.
_NAMESPACES = {"torch": "aten", "torchvision": "torchvision"}


class _AfterImport:
    """An import finder that delegates to the others, and watches torch once it is imported."""

    def find_spec(self, name: str, *place: Any) -> ModuleSpec | None:
        if name not in _NAMESPACES:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (other.find_spec(name, *place) for other in others)), None)
        if spec and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                if import_module(_PACKAGE).SOCKET not in os.environ:
                    import_module(f"{_PACKAGE}.watching").watch(_NAMESPACES[name])
                elif name == "torch":
                    import_module(f"{_PACKAGE}.sending").start()

            spec.loader.exec_module = execute_and_watch
        return spec


def _start() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    package: Any = util.spec_from_file_location(_PACKAGE, os.path.join(_HERE, "__init__.py"))
    sys.modules[_PACKAGE] = util.module_from_spec(package)
    package.loader.exec_module(sys.modules[_PACKAGE])
    sys.meta_path.insert(0, _AfterImport())
    # Import the environment's own sitecustomize, which this one has hidden.
    ours = sys.modules.pop(__name__)
    if util.find_spec(__name__):
        import_module(__name__)
    else:
        sys.modules[__name__] = ours


if __name__ == "sitecustomize":
    _start()
