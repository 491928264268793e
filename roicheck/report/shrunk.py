"""A shrunk failure on standard output, with all that is needed to work it by hand."""

import numpy as np

from roicheck.core.model import Case
from roicheck.core.results import Result
from roicheck.report import terminal

_MOST_SHOWN = 64


def show(case: Case, result: Result) -> None:
    attrs = " ".join(f"{name}={value}" for name, value in case.attrs.items() if value is not None)
    lines = [attrs]
    for name in (name for name in case.signature.tensors if name in case.inputs):
        array = case.inputs[name]
        label = f"{name} {'×'.join(map(str, array.shape))} = "
        # The terminal indents every line after the first by two more.
        values = np.array2string(
            array.squeeze(), threshold=_MOST_SHOWN, prefix=label[2:], separator=" "
        )
        lines.append(label + values)
    terminal.show_failure(terminal.console(), result, lines)
