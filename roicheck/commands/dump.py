"""A case from the tensors that a program dumped, and the verdict on its outputs.

A verdict needs all of the dump. So an array that was not used is refused if it may be an output,
or if the outputs would be called wrong without it, until the user names it or ignores it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roicheck.commands import records
from roicheck.core import dtypes, layouts
from roicheck.core.limits import Limits
from roicheck.core.model import Case, Operator
from roicheck.core.request import Request
from roicheck.core.validation import cast_case
from roicheck.errors import InputError, RoicheckError, some
from roicheck.fixtures import dumped, naming
from roicheck.ops import saved_names


@dataclass(frozen=True)
class Dump:
    case: Case
    matches: naming.Matches
    request: Request
    lines: list[str]  # what was taken from where

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(stored.path for stored in self.matches.found.values()))

    def unnamed_output(self) -> str | None:
        """An error message for the first unused array that may be an output, if there is one."""
        op, layout = self.case.op, layouts.named(self.request.layout or "NCHW")
        for stored in self.matches.unused:
            if any(dumped.may_be_output(self.case, a, layout) for a in _readable(stored)):
                outputs = [name for target in op.targets for name in target.output_names]
                name = next((name for name in outputs if name not in self.case.expected), "NAME")
                return (
                    f"{stored} has the size of an output, and is not judged; name it, as in "
                    f"--inputs {name}={stored}, or pass --ignore {stored.key}"
                )
        return None

    def is_wrong(self, path: Path) -> bool:
        """True if the outputs are wrong. Raises InputError if the dump may have been misread."""
        if not records.is_wrong(self.case, path):
            return False
        if doubt := next(self._doubts(path), None):
            raise InputError(f"the outputs differ from the reference's, but {doubt}")
        return True

    def _doubts(self, path: Path) -> Iterator[str]:
        for name in () if self.request.dtype else dtypes.NAMES:
            with suppress(RoicheckError):
                if (narrow := _narrowed(self.case, name)) and not records.is_wrong(narrow, path):
                    yield (
                        f"they are right for {name}, in which they fit exactly; say in which the "
                        f"program ran, with --dtype {name} or --dtype {self.case.dtype}"
                    )
        if unused := self.matches.unused:
            yield (
                f"{some(list(map(str, unused)), 12)} went unused. Name what the operator took, "
                f"as in --inputs NAME={unused[0]}, and --ignore the rest (--ignore '*' for all)"
            )
        for name, stored in self.matches.found.items():
            if stored.word in saved_names.GUESSES and name not in self.matches.named:
                yield (
                    f"it is a guess that {stored} is {name}; pass --inputs {name}={stored} if so, "
                    f"and --ignore {stored.key} if not"
                )


def read(
    op: Operator,
    id: str,
    specs: Iterable[str],
    ignored: Sequence[str],
    attrs: Mapping[str, Any],
    request: Request,
    channels: int | None,
) -> Dump:
    """Read a case from dumped files."""
    limits = Limits(request.max_bytes, request.max_work)
    matches = dumped.find(op, specs, limits, ignored)
    saved, arrays = dumped.read(op, matches)
    matches.require([op.signature.leading_input])
    dtype = dtypes.named(request.dtype) if request.dtype else None
    arrays = dumped.retyped(op, arrays, dtype)
    attrs = {**saved, **attrs}
    layout = layouts.named(request.layout or "NCHW")
    required = [a.name for a in op.signature.attributes if a.is_required]
    if missing := [name for name in required if name not in attrs]:
        raise InputError(f"{op.name} needs {' '.join(f'--attr {name}=...' for name in missing)}")
    try:
        case = dumped.assemble(id, op, attrs, arrays, limits, layout, channels)
    except InputError as error:
        raise InputError(f"{error}{matches.advice('NAME') if matches.unused else ''}") from None
    lines = [
        f"{name}: {arrays[name].dtype} {arrays[name].shape}, from {stored}"
        for name, stored in matches.found.items()
        if name in arrays
    ]
    if matches.unused:
        lines.append(f"not used: {some([str(stored) for stored in matches.unused], 12)}")
    lines += [
        f"{name}={value}{' (not given)' * (name not in attrs)}"
        for name, value in case.attrs.items()
        if value is not None
    ]
    case = replace(case, convention=request.convention)
    return Dump(cast_case(case, dtype) if dtype else case, matches, request, lines)


def _readable(stored: naming.Stored) -> Iterator[dtypes.Array]:
    """Yield an entry's numeric arrays. What cannot be loaded, such as an object, is no output."""
    for load in stored.parts:
        with suppress(RoicheckError):
            if (array := load()).dtype.kind in "biuf" or dtypes.is_real(array.dtype):
                yield array


def _narrowed(case: Case, name: str) -> Case | None:
    """The case in a narrower dtype, if that dtype holds its outputs exactly."""
    leading = case.signature.leading_input
    dtype = case.signature.inputs[leading].type_in(dtypes.named(name))
    floating = {key: array for key, array in case.expected.items() if dtypes.is_real(array.dtype)}
    evidence = list(floating.values()) or [case.inputs[leading]]
    if dtype.itemsize >= case.dtype.itemsize or not dumped.holds(dtype, evidence):
        return None
    rounded = {key: dtypes.cast(array, dtype) for key, array in floating.items()}
    return replace(cast_case(case, dtype), expected=case.expected | rounded, cast=False)
