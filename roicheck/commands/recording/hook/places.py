"""Naming the place in a program from which an operator is called.

The names come from Python's stack. Hooks on the modules would change the paths that torch takes.
"""

from __future__ import annotations

import os
import sys
from collections import OrderedDict
from typing import Any
from weakref import WeakKeyDictionary

import torch

_NOT_THEIRS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_REMEMBERED = 2**17  # forward calls, for the backward pass

_names: WeakKeyDictionary[Any, dict[int, str]] = WeakKeyDictionary()  # by the outermost module
_forward: OrderedDict[int, str] = OrderedDict()  # by autograd's sequence number


def module_and_line() -> tuple[str, str]:
    """The path of the module that is running, as in Net.layers.0, and the line outside torch."""
    modules, line, frame = [], "", sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        file = frame.f_code.co_filename
        if not (line or file.startswith(_NOT_THEIRS)):
            line = f"{os.path.basename(file)}:{frame.f_lineno}"
        if frame.f_code is torch.nn.Module._call_impl.__code__:
            modules.append(frame.f_locals["self"])
    if not modules:
        return "", line
    root, inner = modules[-1], modules[0]
    if id(inner) not in _names.get(root, ()):
        found = root.named_modules(prefix=type(root).__name__)
        _names[root] = {id(module): name for name, module in found}
    return _names[root].setdefault(id(inner), type(inner).__name__), line


def place() -> str:
    """The module and the line. A call in the backward pass has those of its forward call."""
    if (node := torch._C._current_autograd_node()) is not None:
        forward = _forward.get(node._sequence_nr())
        return f"{node.name()} of {forward}" if forward else node.name()
    found = " at ".join(filter(None, module_and_line()))
    _forward.setdefault(torch.autograd._get_sequence_nr() - 1, found)
    if len(_forward) > _REMEMBERED:
        _forward.popitem(last=False)
    return found
