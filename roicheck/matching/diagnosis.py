"""Diagnosing the one case of `assert_matches`, by changing one thing at a time.

The kernel only ever gets the caller's shapes, since it may be built for those alone.
"""

import inspect
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.diagnosis.hypotheses import AS_IF
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.implementation import Call, Capabilities, Malformed
from roicheck.errors import InputError, Skip
from roicheck.matching.arguments import Sides, parameters
from roicheck.matching.in_process import InProcess
from roicheck.matching.operator import describe
from roicheck.references.compare import Comparison, errors, identical

_NO_ANSWER = (InputError, Skip, Malformed)
_BLOCKS = (16, 32, 64, 128, 256, 1024)
_PLAIN: dict[type, tuple[Any, ...]] = {bool: (False,), int: (0, 1), float: (0.0, 1.0)}
_CLEAR = 4  # an error of this many times its bound is no matter of chance
_ENOUGH = 8  # wrong elements, or right indices before them


@dataclass(frozen=True)
class Failure:
    """Wrong values, and the sides that gave them."""

    evidence: Evidence
    sides: Sides
    capabilities: Capabilities

    @property
    def got(self) -> Arrays:
        return {name: found.got for name, found in self.evidence.comparisons.items()}

    # Causes, for which only the reference is called

    def causes(self) -> list[str]:
        """The changes to the reference's arguments that give the kernel's output."""
        found = self.evidence.found
        if len(np.unique(found.got[found.wrong])) < _ENOUGH:
            return []  # so few values, or a constant, could come from any fault
        return [*self._mistaken_attributes()] or [*self._padded_axes()][:1]

    def _mistaken_attributes(self) -> Iterator[str]:
        for name, value in self.sides.arguments.numbers.items():
            suspects = {f"matches {name}={other}": other for other in self._plainer(name, value)}
            if type(value) is int:
                suspects[f"{AS_IF}it uses {name} + 1"] = value + 1
                suspects[f"{AS_IF}it uses {name} − 1"] = value - 1
            elif value is False:
                suspects[f"matches {name}=True"] = True
            for words, other in suspects.items():
                with suppress(*_NO_ANSWER):
                    trial = self._trial(name, other)
                    if self._is_explained(trial.right_outputs()) and _passes(
                        trial.compare(self.got)
                    ):
                        yield words

    def _padded_axes(self) -> Iterator[str]:
        """Fill the axes of one size with zeros to a whole block, as masked loads do."""
        case, found, output = self.evidence.case, self.evidence.found, self.evidence.output
        if (
            not output
            or self.evidence.target.gradient
            or found.bound is None
            or self.sides.parameters
        ):
            return
        for size, axis in self._axes().items():
            whole = {1 << (size - 1).bit_length(), *(size + -size % block for block in _BLOCKS)}
            for longer in sorted(n for n in whole if size < n < 2 * size):
                padded = {name: _padded(size, longer, a) for name, a in case.inputs.items()}
                value = self._reference_on(padded).get(output)
                if value is None or value.ndim != found.got.ndim:
                    continue
                value = value[tuple(map(slice, found.got.shape))]
                if self._is_explained({output: value}) and _is_within_bounds(value, found):
                    yield f"{AS_IF}{axis} is padded to {longer:,} with zeros, and those count"

    def _reference_on(self, arrays: Arrays) -> Arrays:
        backend = self.sides.backend
        with suppress(Exception), backend.isolated():  # a reference may refuse any other shape
            wide = (
                dtypes.cast(a, np.dtype(float)) if dtypes.is_real(a.dtype) else a
                for a in arrays.values()
            )
            outputs = self.sides.call_reference(
                **dict(zip(arrays, map(backend.from_numpy, wide), strict=True))
            )
            return {name: backend.to_numpy(item) for name, item in outputs.items()}
        return {}

    # Conditions, for which the kernel is called too

    def needed_attributes(self) -> Iterator[str]:
        """The attributes at whose plainest value the kernel is right."""
        if self.evidence.found.error_over_bound < _CLEAR:
            return
        right = {name: found.value for name, found in self.evidence.comparisons.items()}
        for name, value in self.sides.arguments.numbers.items():
            for other in self._plainer(name, value):
                with suppress(*_NO_ANSWER):
                    trial = self._trial(name, other)
                    theirs = trial.right_outputs()
                    # The reference cannot vouch for a value that it ignores, as a block's size.
                    is_fair = _differ(theirs, right) and _uses_every_input(trial, theirs)
                    if is_fair and _passes(trial.comparisons):
                        yield f"it is wrong with {name}={value} but right with {name}={other}"
                        break

    def unused_parts(self, others: Mapping[str, Sequence[Array]]) -> Iterator[str]:
        """The ends of inputs where `others` change the right output, but not the kernel's."""
        got = self.evidence.found.got
        if not np.isfinite(got).all() or (got.size > 1 and (got == got.flat[0]).all()):
            return  # a NaN or a saturated output may stay as it is, whatever is read
        for name, draws in others.items():
            shape = draws[0].shape
            axes = [*range(len(shape)), *[None] * (len(shape) > 1)]
            for axis, end in product(axes, ("first", "last")):
                if words := self._unused_part(name, draws, axis, end):
                    yield words

    def _unused_part(self, name: str, draws: Sequence[Array], axis: int | None, end: str) -> str:
        old = self.evidence.case.inputs[name]
        size = old.size if axis is None else old.shape[axis]

        def is_enough(count: int, new: Array = draws[0]) -> bool:
            return self._ignores(name, _beyond(old, new, axis, end, count))

        if size < 2 or not is_enough(size - 1):
            return ""
        used = bisect_left(range(size - 1), True, key=is_enough)
        is_unused = all(is_enough(used, new) for new in draws[1:])
        if not (is_unused and self._matters(name, _beyond(old, draws[0], axis, end, used))):
            return ""
        if not used:
            return f"it does not use {name} at all"
        part = f"it uses only the {end} {used:,}"
        if axis is None:
            return f"{part} elements although the size of {name} is {size:,}"
        if name in self.sides.arrays:
            return f"{part} of the {size:,} along {name}.shape[{axis}]"
        return f"{part} of the {size:,} along axis {axis} of {name}"

    def _ignores(self, name: str, array: Array) -> bool:
        evidence, output = self.evidence, self.evidence.output or ""
        sides = self.sides.holding({name: array} if name in self.sides.arrays else {})
        call = Call(
            evidence.target, evidence.case.with_inputs(**{name: array}), evidence.convention
        )
        with suppress(*_NO_ANSWER):
            outputs = InProcess(sides, self.capabilities, True).call(call).outputs
            return identical(outputs[output], self.got[output])
        return False

    def _matters(self, name: str, array: Array) -> bool:
        """True if these values change the right answer for most of the elements that are wrong."""
        evidence, found = self.evidence, self.evidence.found
        with suppress(*_NO_ANSWER):
            case = evidence.case.with_inputs(**{name: array})
            right = evidence.target.compute(case, evidence.convention)[evidence.output or ""]
            moves = errors(right, found.value, found.bound)[1][found.wrong]
            return bool(moves.max() > _CLEAR and np.median(moves) > 1)
        return False

    def places(self) -> Iterator[str]:
        """Where the errors lie, if late or in whole blocks along an axis that an input has too."""
        evidence, wrong = self.evidence, self.evidence.found.wrong
        of = evidence.case.signature.input_gradients.get(evidence.output or "")
        for at, size in enumerate(wrong.shape if wrong.sum() >= _ENOUGH else ()):
            others = tuple(other for other in range(wrong.ndim) if other != at)
            first = int((hit := np.asarray(wrong.any(others))).argmax())
            axis = f"{of}.shape[{at}]" if of else self._axes().get(size)
            if axis and first >= _ENOUGH and hit[first:].mean() > 0.5:
                yield f"wrong only from index {first:,} on along {axis}"
            elif axis and size > _ENOUGH:
                edges = np.flatnonzero(np.diff(wrong, axis=at).mean(others) > 0.05) + 1
                if (block := int(np.gcd.reduce(edges))) >= _ENOUGH and block.bit_count() == 1:
                    yield f"wrong only in whole blocks of {block:,} along {axis}"

    def _axes(self) -> dict[int, str]:
        """A name for each size that the inputs have."""
        case = self.evidence.case
        return {size: name for name, size in reversed(case.op.samples.sizes(case).items())}

    def _plainer(self, name: str, value: Any) -> list[Any]:
        """The values that turn an attribute's effect off, and the reference's default."""
        kind = type(value)
        default = getattr(
            parameters(self.sides.reference).get(name), "default", inspect.Parameter.empty
        )
        plain = [*_PLAIN[kind], *[default] * (type(default) is kind)]
        return [other for other in dict.fromkeys(plain) if other != value]

    def _trial(self, name: str, value: Any) -> Trial:
        sides, evidence = self.sides.setting(name, value), self.evidence
        case = describe(evidence.case.op.name, sides).case
        if evidence.target.gradient and not case.signature.has_gradient:
            raise Skip("there is no gradient with that value")
        target, impl = (
            case.op.targets[evidence.target.gradient],
            InProcess(sides, self.capabilities, True),
        )
        assert evidence.tolerance
        return Trial(
            impl, target, case, evidence.convention, case.op.reference, tolerance=evidence.tolerance
        )

    def _is_explained(self, values: Arrays) -> bool:
        """True if these outputs have the kernel's shapes, and leave little of its error."""
        if any(array.shape != self.got[name].shape for name, array in values.items()):
            return False
        found, value = self.evidence.found, values[self.evidence.output or ""]
        before, after = (errors(found.got, each, None)[0] for each in (found.value, value))
        return bool(np.linalg.norm(after) < np.linalg.norm(before) / 2)


def _passes(comparisons: dict[str, Comparison]) -> bool:
    """True if the values are right, and say something."""
    compared = comparisons.values()
    is_telling = all(np.isfinite(c.value).all() and c.value.any() for c in compared)
    return is_telling and not any(found.failed for found in compared)


def _uses_every_input(trial: Trial, outputs: Arrays) -> bool:
    """False if an attribute has switched an input off, as a scale of 0 does."""
    case = trial.case
    for name in (name for name, tensor in case.signature.inputs.items() if tensor.is_real):
        moved = np.roll(case.inputs[name], 1)
        other = trial.on(case.with_inputs(**{name: moved}))
        if (moved != case.inputs[name]).any() and not _differ(other.right_outputs(), outputs):
            return False
    return True


def _differ(first: Arrays, second: Arrays) -> bool:
    def is_same(a: Array, b: Array) -> bool:
        return a.shape == b.shape and np.array_equal(a, dtypes.cast(b, a.dtype))

    return first.keys() != second.keys() or not all(is_same(first[n], second[n]) for n in first)


def _is_within_bounds(value: Array, found: Comparison) -> bool:
    return bool((errors(found.got, value, found.bound)[1] <= 1).all())


def _padded(size: int, longer: int, array: Array) -> Array:
    return np.pad(array, [(0, (longer - size) * (n == size)) for n in array.shape] or 0)


def _beyond(old: Array, new: Array, axis: int | None, end: str, count: int) -> Array:
    """The new values, but for the old ones in the first or the last `count` along an axis."""
    mixed = new.copy()
    into, source = (
        a.reshape(-1) if axis is None else np.moveaxis(a, axis, 0) for a in (mixed, old)
    )
    kept = slice(count) if end == "first" else slice(len(into) - count, None)
    into[kept] = source[kept]
    return mixed
