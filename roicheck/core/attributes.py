"""The attributes of operators, and the parsing of their values."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from roicheck.errors import InputError, unknown

Attrs = dict[str, Any]

_TRUTH = {"true": True, "false": False, "1": True, "0": False}


@dataclass(frozen=True)
class Attribute:
    """A non-tensor argument of an operator. It is required unless it has or derives a default."""

    name: str
    kind: type  # int, float, bool, str, or tuple for several integers
    default: Any = None
    derived: bool = False
    optional: bool = False  # the default is None, which the kernel interprets
    informative: bool = False  # True if it only serves to derive another, or has one choice
    orders_axes: bool = False  # True if it gives the order of the tensors' axes
    choices: tuple[str, ...] = ()
    least: int | None = None
    suspects: tuple[Any, ...] = ()  # values that a wrong kernel may have used in its place
    tried: tuple[Any, ...] = ()  # the values of a suite that is drawn from the declaration

    @property
    def is_required(self) -> bool:
        return self.default is None and not (self.derived or self.optional)

    def parse(self, value: Any) -> Any:
        items = [plain(item) for item in np.asarray(value).ravel().tolist()]
        if self.kind is tuple:
            if len(items) == 1 and isinstance(items[0], str):
                items = items[0].strip("()[]").replace("x", " ").replace(",", " ").split()
            return tuple(self._integer(item) for item in items)
        if len(items) != 1:
            raise InputError(f"{self.name} must be one value, not {len(items)}")
        parsers = {int: self._integer, float: self._number, bool: self._truth, str: self._choice}
        return parsers[self.kind](items[0])

    def _number(self, item: Any) -> float:
        try:
            number = float(item)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise InputError(f"{self.name} must be a finite number, not {item!r}")
        return number

    def _integer(self, item: Any) -> int:
        number = self._number(item)
        if not number.is_integer() or abs(number) >= 2**31:
            raise InputError(f"{self.name} must be a whole number below 2^31, not {item!r}")
        if self.least is not None and number < self.least:
            raise InputError(f"{self.name} must be at least {self.least}, not {int(number)}")
        return int(number)

    def _truth(self, item: Any) -> bool:
        truth = _TRUTH.get(item.lower(), item) if isinstance(item, str) else item
        if truth not in (0, 1):
            raise InputError(f"{self.name} must be true or false, not {item!r}")
        return bool(truth)

    def _choice(self, item: Any) -> str:
        if not self.choices:
            return str(item)
        for choice in self.choices:
            if choice.lower() == str(item).lower():
                return choice
        raise unknown(self.name, str(item), self.choices)


def plain(item: Any) -> Any:
    """Decode bytes and strip padding from text. Any other item is returned unchanged."""
    if isinstance(item, bytes):
        item = item.decode(errors="replace")
    return item.strip("\0 ") if isinstance(item, str) else item
