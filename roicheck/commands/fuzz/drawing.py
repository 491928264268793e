"""Random valid cases, from Hypothesis."""

import tempfile
import threading
from collections.abc import Sequence
from typing import Any, TypeVar

from roicheck.core.model import Case, Operator
from roicheck.core.recipes import build_case
from roicheck.errors import InputError, missing_extra

try:
    import hypothesis
    from hypothesis import configuration, strategies
except ImportError:
    raise missing_extra("hypothesis", "fuzz") from None

T = TypeVar("T")

# Hypothesis would otherwise leave a folder wherever roicheck runs.
_STORAGE = tempfile.TemporaryDirectory(prefix="roicheck-")
configuration.set_hypothesis_home_dir(_STORAGE.name)
_ONE_AT_A_TIME = threading.Lock()


class _Chooser:
    def __init__(self, data: Any) -> None:
        self.draw = data.draw

    def integer(self, least: int, most: int) -> int:
        # Not integers(), which also draws constants from whatever source files are loaded.
        return self.draw(strategies.sampled_from(range(least, most + 1)))

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]


def draw_cases(op: Operator, seed: int, count: int) -> list[Case]:
    """`count` cases, the same for the same seed."""
    cases: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count + 1,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.data())
    def collect(data: Any) -> None:
        try:
            cases.append(
                build_case(f"fuzz/{op.name}_{len(cases)}", op, op.draw(_Chooser(data)), seed)
            )
        except InputError:
            hypothesis.reject()

    with _ONE_AT_A_TIME:
        collect()
    # The first is always the simplest possible, whatever the seed.
    return cases[-count:]
