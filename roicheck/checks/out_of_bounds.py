"""Finding out-of-bounds reads, by changing what lies around an input and nothing else."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import Call, Outcome, Poison

# This change is far more than a new order of summation causes, and far less than poison does.
_CHANGE = 0.05


def read_outside(call: Call, run: Callable[[Call], Outcome]) -> list[str]:
    """The inputs whose guard bands show in the outputs."""

    def outputs(poison: Poison, *around: str) -> Arrays:
        return run(replace(call, poison=poison, around=around)).outputs

    def shows(poison: Poison, *around: str) -> bool:
        poisoned = outputs(poison, *around)
        if not any(mask.any() for mask in _changes(clean, poisoned).values()):
            return False
        # This order keeps what one call leaves on the heap for the next from passing for a read.
        again, clean_again = outputs(poison, *around), outputs("zero")
        noise = _changes(poisoned, again), _changes(clean, clean_again)
        changes = _changes(clean, poisoned).items()
        return any((mask & ~noise[0][name] & ~noise[1][name]).any() for name, mask in changes)

    clean, names = outputs("zero"), call.target.inputs
    # A maximum swallows NaN, and a product with 0 swallows a huge number.
    poisons: tuple[Poison, ...] = ("nan", "huge")
    poison = next((poison for poison in poisons if shows(poison, *names)), None)
    return [name for name in names if poison and shows(poison, name)]


def _changes(before: Arrays, after: Arrays) -> Arrays:
    def changed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = a.astype(np.float64), b.astype(np.float64)
        return ~np.isclose(a, b, _CHANGE, _CHANGE, equal_nan=True)

    with np.errstate(all="ignore"):
        return {name: changed(before[name], after[name]) for name in before}
