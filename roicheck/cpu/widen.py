"""Running the float32 kernels on 16-bit tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


def widens_16_bit_floats(launcher: Callable[..., None]) -> Callable[..., None]:
    """Compute in float32 and round once, since Numba's CPU target has no 16-bit floats."""

    def widen(value: Any) -> Any:
        is_narrow = isinstance(value, np.ndarray) and value.itemsize == 2
        return value.astype(np.float32) if is_narrow else value

    @functools.wraps(launcher)
    def launch(*arrays: np.ndarray, into: Any, **keywords: Any) -> None:
        outputs = into if isinstance(into, tuple) else (into,)
        wide = tuple(np.empty(a.shape, np.float32) if a.itemsize == 2 else a for a in outputs)
        keywords = {name: widen(value) for name, value in keywords.items()}
        launcher(*map(widen, arrays), into=wide if outputs is into else wide[0], **keywords)
        for output, result in zip(outputs, wide, strict=True):
            if result is not output:
                with np.errstate(over="ignore"):
                    output[...] = result

    return launch
