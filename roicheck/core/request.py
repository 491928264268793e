"""What to verify, and how: the options that the commands share."""

import inspect
import shlex
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from roicheck.core.devices import LIVE_DEVICES
from roicheck.core.tolerance import Tolerance
from roicheck.core.variants import VARIANTS
from roicheck.errors import InputError, unknown

CHECKS = ("reference", "recorded", "finite_difference", "memory", "repeat")
# A request for all of CHECKS also tries the input variants, on a few cases. A variant that is named
# runs on every case.
ALL_CHECKS = (*CHECKS, *VARIANTS)
SUITES = ("standard", "large", "huge")

Impl = str | Path | ModuleType | Callable[..., Any]

_FLAGS = {"cases": "case"}


@dataclass(frozen=True)
class Request:
    ops: tuple[str, ...] = ()
    impl: Impl = "numba"
    device: str = "cpu"
    fixtures: tuple[Path, ...] = ()
    suite: str = "standard"
    cases: tuple[str, ...] = ()
    dtype: str | None = None
    layout: str | None = None
    checks: tuple[str, ...] = CHECKS
    convention: str | None = None
    seed: int = 0
    timeout: float = 120.0
    compiler: str | None = None
    cflags: str | None = None
    max_bytes: float = 2e9
    max_work: float = 2e10
    operators: tuple[Path, ...] = ()
    reference: Impl | None = None
    precision: str | None = None
    atol: float = 0.0
    rtol: float = 0.0
    strict: bool = False

    def __post_init__(self) -> None:
        choices = [("check", name, ALL_CHECKS) for name in self.checks]
        for what, name, known in (
            ("device", self.device, LIVE_DEVICES),
            ("suite", self.suite, SUITES),
            *choices,
        ):
            if name not in known:
                raise unknown(what, name, known)
        if not self.checks:
            raise InputError("checks must name at least one check")
        if self.seed < 0:
            raise InputError(f"seed must not be negative, not {self.seed}")
        if not 0 < self.timeout < 1e9:
            raise InputError(f"timeout must be above 0 and below 1e9 seconds, not {self.timeout}")
        if not (self.max_bytes > 0 and self.max_work > 0):
            raise InputError("max_bytes and max_work must be above 0")
        if self.impl is None:
            raise InputError("impl is None; name an implementation")
        for name in ("impl", "reference"):
            if getattr(self, name) == "":
                raise InputError(f"--{name} is empty; name an implementation, or leave it out")
        self.tolerance()

    def tolerance(self, declared_precision: str | None = None) -> Tolerance:
        """The request's tolerance. Its precision overrides the one an implementation declares."""
        return Tolerance(self.precision or declared_precision, self.atol, self.rtol)

    @property
    def reference_name(self) -> str | None:
        return replace(self, impl=self.reference).impl_name if self.reference else None

    @property
    def impl_name(self) -> str:
        return getattr(self.impl, "__name__", str(self.impl))

    @property
    def is_by_name(self) -> bool:
        """True if the request holds no function or module, so another process can rebuild it."""
        return all(isinstance(impl, str | Path | None) for impl in (self.impl, self.reference))

    def command(self) -> str:
        """The `roicheck run` command that makes this request."""
        if callable(self.impl) or callable(self.reference):
            return ""  # a function has no name on the command line
        words = ["roicheck", "run", *self.ops]
        for field in fields(self)[1:]:
            value = getattr(self, field.name)
            # Some runs refuse to default to the built-in kernels, so those are named too.
            if value == field.default and field.name != "impl":
                continue
            if field.name in ("impl", "reference"):
                value = inspect.getfile(value) if inspect.ismodule(value) else value
            if field.name == "checks":
                value = ",".join(value)
            for item in value if isinstance(value, tuple) else (value,):
                flag = "--" + _FLAGS.get(field.name, field.name).replace("_", "-")
                words += [flag] if item is True else [flag, str(item)]
        return shlex.join(words)
