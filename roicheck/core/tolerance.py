"""How a user has loosened the bounds."""

import math
from dataclasses import dataclass
from numbers import Real

from roicheck.errors import InputError, unknown

# Each precision has the distance from 1 to the next number. The finest comes first.
PRECISIONS = {"tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True)
class Tolerance:
    precision: str | None = None
    atol: float = 0.0
    rtol: float = 0.0

    def __post_init__(self) -> None:
        if self.precision is not None and self.precision not in PRECISIONS:
            raise unknown("precision", str(self.precision), PRECISIONS)
        for name, number in (("atol", self.atol), ("rtol", self.rtol)):
            if not isinstance(number, Real) or not 0 <= float(number) < math.inf:
                raise InputError(f"{name} must be a finite number, 0 or more, not {number!r}")

    @property
    def given(self) -> dict[str, str | float]:
        return {name: value for name, value in vars(self).items() if value}

    def __str__(self) -> str:
        """The settings that loosen the bounds, or "" if there are none."""
        return " ".join(f"{name}={value}" for name, value in self.given.items())
