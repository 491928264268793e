"""The probes of `assert_matches`: other values at the caller's shapes, and other strides."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from roicheck.core import dtypes, views
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.strategies import generator
from roicheck.core.tensors import Tensor
from roicheck.declare import patterns
from roicheck.errors import InputError, unknown
from roicheck.references.estimation.calling import blaming

Draw = Callable[[Generator, Shape], Array]
Domain = tuple[float, float] | Draw | None

# A value at least this far below zero is taken for a mask.
_MASK = -1e4


def _normal(rng: Generator, shape: Shape) -> Array:
    return rng.standard_normal(shape)


def _scaled(factor: float, offset: float = 0) -> Draw:
    return lambda rng, shape: rng.normal(offset, factor, shape)


def _uniform(low: float, high: float) -> Draw:
    return lambda rng, shape: rng.uniform(low, high, shape)


def _last(rng: Generator, shape: Shape) -> Array:
    values = patterns.ordinary(rng, shape)
    patterns.along_longest(values)[..., :-1] /= 1024
    values[(-1,) * values.ndim] = 16
    return values


class Values(NamedTuple):
    """A probe that redraws the floating inputs."""

    description: str
    first: Draw  # the values of the first input
    others: Draw = _normal

    @property
    def is_for_all(self) -> bool:
        """True if the description fits every input, and not only the first."""
        return self.others is self.first


VALUES = {
    "signed": Values("values of either sign", _normal),
    "last": Values("values near 0 but for the last along the longest axis", _last, _last),
    "rising": Values(
        "values that rise from below -100 to above 100", patterns.rising, patterns.rising
    ),
    "large": Values("values of some hundreds", _scaled(100)),
    "negative": Values("values from -60,000 to -30,000", _uniform(-6e4, -3e4), _uniform(0.5, 1)),
    "offset": Values("values near 1,000", _scaled(1, 1000)),
    "tiny": Values("values near 0.0001", _scaled(1e-4)),
    "close": Values("values that rise from 1 to 1.2", patterns.positive),
    "tied": Values("values that each come twice", patterns.mirrored, patterns.mirrored),
    "halves": Values("multiples of 0.5 up to 127", patterns.halves, patterns.powers_of_two),
    "zeros": Values("whole rows of zeros", patterns.zeroed, patterns.zeroed),
    "masked": Values("-inf over the first half of the longest axis", patterns.masked),
}
VIEWS = {"transposed": views.transposed, "sliced": views.sliced}
_GROUPS = {"all": (*VALUES, *VIEWS), "values": (*VALUES,), "views": (*VIEWS,)}


def chosen(probes: bool | str | Iterable[str], has_masks: bool) -> list[str]:
    """The probes that an option names, as in True, "signed, views" or "no-offset".

    Many kernels are only ever given finite values, so "masked" needs its name, or `has_masks`.
    """
    if isinstance(probes, bool):
        probes = ["all"] * probes
    if not isinstance(probes, Iterable):
        raise InputError(f'probes must be True, False or names, as in "no-views", not {probes!r}')
    words = probes.replace(",", " ").split() if isinstance(probes, str) else [*map(str, probes)]
    named: dict[bool, set[str]] = {True: set(), False: set()}
    for word in words:
        if (name := word.removeprefix("no-")) not in (*_GROUPS, *_GROUPS["all"]):
            raise unknown("probe", name, (*_GROUPS["all"], *_GROUPS))
        named[name == word].update(_GROUPS.get(name, [name]))
    if not has_masks and "masked" not in words:
        named[False].add("masked")
    wanted = named[True] or (_GROUPS["all"] if words else ())
    return [name for name in _GROUPS["all"] if name in wanted and name not in named[False]]


class Redrawing:
    """Draws a probe's values for those of the caller's inputs that may take others.

    Integers, single numbers and masks keep their values, and so do the zeros and infinities of any
    other input: a kernel may rely on them, as on the zeros of a triangular matrix. It may rely on
    symmetry too, on the repeats in a table, and on probabilities that sum to 1.
    """

    def __init__(self, arrays: Arrays, state: Iterable[str], domains: Mapping[str, Domain]) -> None:
        """`state` names the arrays that are a module's parameters."""
        if not isinstance(domains, Mapping):
            raise InputError(f'domains must be a dict, as in {{"p": (0, 1)}}, not {domains!r}')
        for name, domain in domains.items():
            if name not in arrays:
                raise unknown("input in domains=", str(name), arrays)
            Tensor(values=domain)  # refuses what is neither a range nor a function
        self._arrays, self._state, self._domains = arrays, set(state), domains
        self._structure: Arrays = {}  # by input, the elements that keep their values
        free = (
            name
            for name, array in arrays.items()
            if (array.size and domains[name] is not None if name in domains else _is_free(array))
        )
        # The first gets the telling values, so a vector of weights must not come before the data.
        self.names = sorted(free, key=lambda n: (n in self._state, arrays[n].ndim < 2))
        self.probabilities = [n for n in self.names if n not in domains and _sums_to_one(arrays[n])]

    @property
    def has_masks(self) -> bool:
        """True if the caller has put −inf in an input that the probes redraw."""
        return any((dtypes.as_parts(self._arrays[name]) == -np.inf).any() for name in self.names)

    def drawn(self, probe: str, cautiously: bool = False) -> Arrays:
        """A probe's inputs. `cautiously` keeps each within the range of the caller's values."""
        rng, values = generator(0, f"probe {probe}"), VALUES[probe]
        # A module's parameters are random already, and only take other signs.
        names = [name for name in self.names if probe == "signed" or name not in self._state]
        draws = dict.fromkeys(names, values.others) | dict.fromkeys(names[:1], values.first)
        drawn = {name: self._one(name, rng, draw, cautiously) for name, draw in draws.items()}
        return drawn | self._doubled_units() if drawn and probe == "close" else drawn

    def drawn_alone(self, probe: str, cautiously: bool = False) -> Arrays:
        """For each input, the values that a probe would give it if it came first."""
        rng, draw = generator(0, f"probe {probe}"), VALUES[probe].first
        return {name: self._one(name, rng, draw, cautiously) for name in self.names}

    def _doubled_units(self) -> Arrays:
        """2 for each single number that is 1, since a kernel could ignore such a scale unseen."""
        return {
            name: np.full_like(array, 2)
            for name, array in self._arrays.items()
            if name not in self._domains and dtypes.is_real(array.dtype)
            if array.size == 1 and array.item() == 1
        }

    def _one(self, name: str, rng: Generator, draw: Draw, cautiously: bool) -> Array:
        given, domain = self._arrays[name], self._domains.get(name)
        if callable(domain):
            with blaming(domain, f"the domain of {name}"):
                values = np.broadcast_to(np.asarray(domain(rng, given.shape)), given.shape)
            if values.dtype.kind in "OSU":
                raise InputError(f"the domain of {name} must return an array of numbers")
            return values
        old = dtypes.as_parts(given)
        if not dtypes.is_real(old.dtype):
            raise InputError(f"{name} is {given.dtype}, so its domain must be a function")
        new = np.asarray(draw(rng, old.shape) if old.ndim else _normal(rng, ()))
        if name not in self._structure:
            self._structure[name] = _is_structure(old)
        is_kept = self._structure[name]
        if name in self._state:
            new = np.copysign(old.astype(np.float64), new)
        if domain and draw is patterns.zeroed:
            new = patterns.in_range(draw.__name__, rng, old.shape, domain)
        elif domain or cautiously:
            new = patterns.within(domain or _range_of(old[~is_kept]), new)
        if name != self.names[0]:
            new = _with_repeats_of(old, new)
        if old.ndim > 1 and _is_symmetric(old):
            new = np.triu(new) + np.triu(new, 1).swapaxes(-1, -2)
        if name in self.probabilities:
            new = np.where(is_kept | np.isinf(new), 0, np.abs(new))
            total = new.sum(-1, keepdims=True)
            new = np.divide(new, total, out=old.astype(np.float64), where=total > 0)
        new = np.where(is_kept, old, dtypes.cast(new, old.dtype))
        if domain:  # rounding to 16 bits may have left the range
            wide = new.astype(np.float64)
            new = np.where((domain[0] <= wide) & (wide <= domain[1]), new, old)
        return dtypes.as_complex(new) if given.dtype.kind == "c" else new


def _is_free(array: Array) -> bool:
    """True for floating numbers, unless they are just two as in a mask: whole ones, or one is 0."""
    array = dtypes.as_parts(array)
    if not dtypes.is_real(array.dtype) or array.size < 2:
        return False
    ends: Any = np.array([array.min(), array.max()], np.float64)
    is_binary = ends[0] != ends[1] and ((ends == np.round(ends)).all() or not ends.all())
    return not (is_binary and ((array == array.min()) | (array == array.max())).all())


def _is_structure(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        is_special = (array == 0) | ~np.isfinite(array) | (array <= _MASK)
    return np.asarray(is_special & (not is_special.all()))


def _sums_to_one(array: Array) -> bool:
    """True if each line along the last axis holds probabilities."""
    if not (array.ndim and dtypes.is_real(array.dtype) and (array >= 0).all()):
        return False
    room = max(float(dtypes.limits(array.dtype).eps), 1e-5)
    return bool((np.abs(array.astype(np.float64).sum(-1) - 1) <= room).all())


def _is_symmetric(array: Array) -> bool:
    """True for symmetric matrices whose entries off the diagonal are not merely all alike."""
    if not np.array_equal(array, array.swapaxes(-1, -2)):
        return False
    return len(np.unique(array[..., ~np.eye(array.shape[-1], dtype=bool)])) > 1


def _with_repeats_of(old: Array, new: Array) -> Array:
    """The new values, whose slices repeat along an axis if all of the old ones do, up to sign.

    A rotary table has each column twice, and a kernel may read just one. Slices that are all alike
    are only a plain choice of values, such as weights of 1.
    """
    for axis, length in enumerate(old.shape):
        lines = np.abs(np.moveaxis(old, axis, 0).reshape(length, -1), order="C")
        slices = lines.view(f"V{lines[0].nbytes}").ravel()
        _, firsts, kinds, counts = np.unique(
            slices, return_index=True, return_inverse=True, return_counts=True
        )
        # 16-bit numbers also repeat by chance, but not so regularly.
        if len(counts) > 1 and np.gcd.reduce(counts) > 1:
            source = firsts[kinds]
            new = np.where(old == old.take(source, axis), 1, -1) * new.take(source, axis)
    return new


def _range_of(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (low - abs(low) / 2, high)
