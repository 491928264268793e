"""The Python plug-in contract. Every live implementation is made to look like a plug-in."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Any

from roicheck.core import trees
from roicheck.core.implementation import Call, Capabilities, Malformed
from roicheck.core.model import Case, Target
from roicheck.core.tolerance import Tolerance
from roicheck.core.variants import parse_accepts
from roicheck.declare import is_reference, modules
from roicheck.errors import InputError, Skip, unknown
from roicheck.ops import CONVENTIONS, OPERATORS, TARGETS, unknown_convention
from roicheck.runtime.scratch import parse_scratch

# Beside inputs and attributes, a function may name these. They never arrive through **kwargs.
# `call` is for the bundled adapters, and not public.
_ON_REQUEST = ("into", "channels", "device", "call")

CONSTANTS = (
    "ACCEPTS",
    "CONVENTION",
    "LAYOUT",
    "ARRAYS",
    "AUTOGRAD",
    "ZEROED_GRAD",
    "NARROW_BOXES",
    "NARROW_SCALE",
    "PRECISION",
    "SCRATCH",
    "VERSION",
)
# A name this much like a kernel's is taken to be meant for it.
_ALIKE = 0.85


@dataclass(frozen=True)
class Kernel:
    """One function of a plug-in."""

    target: Target  # without the inputs that a kernel has to ask for, if it does not
    function: Callable[..., Any]
    prepares: bool
    names: frozenset[str]
    takes_all: bool

    @staticmethod
    def find(plugin: object, target: Target) -> "Kernel | None":
        prepare = getattr(plugin, f"prepare_{target.name}", None)
        function = prepare or getattr(plugin, target.name, None)
        if not callable(function) or is_reference(function):
            return None
        if _is_only_imported(function, plugin):
            return None
        attributes = [attribute.name for attribute in target.signature.attributes]
        if modules.is_module(function):
            function = modules.functional(function, target.signature.arguments({}), attributes)
        offered = (*target.inputs, *target.signature.nested, *attributes, *_ON_REQUEST)
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            raise InputError(f"{target.name} has no signature; wrap it in a def") from None
        for p in parameters:
            named = p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if named and p.default is p.empty and p.name not in offered:
                home = getattr(function, "__module__", None)
                if home and home != getattr(plugin, "__name__", home):
                    raise InputError(
                        f"{target.name} is imported from {home} and is not a kernel; "
                        "import it under another name"
                    )
                raise unknown(f"parameter of {target.name}", p.name, offered)
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
        names = frozenset(p.name for p in parameters)
        # A bundled adapter takes `call`, and with it every input.
        unasked = () if "call" in names else set(target.signature.on_request) - names
        target = Target(target.op.without(unasked), target.gradient)
        return Kernel(target, function, prepare is not None, names, takes_all)

    @property
    def fills(self) -> bool:
        return "into" in self.names

    def require_parameters(self, case: Case) -> None:
        """Skip a case that depends on an input or attribute which the function does not take."""
        for name in self.target.signature.absent & case.inputs.keys():
            raise Skip(f"{self.target.name} has no parameter {name}, which this case gives")
        for attribute in self.target.signature.attributes:
            name, value = attribute.name, case.attrs[attribute.name]
            if self.takes_all or name in self.names or attribute.informative:
                continue
            has_default = attribute.default is not None or attribute.optional
            if (has_default and value != attribute.default) or (
                attribute.derived and self._needs(name, case)
            ):
                raise Skip(f"{self.target.name} has no parameter {name}, which is {value!r} here")

    def _needs(self, derived: str, case: Case) -> bool:
        """True if the function needs a derived attribute to know its outputs' shapes.

        A function that takes `into` or grad_out can read the shapes from those.
        """
        if self.fills or self.target.gradient:
            return False
        try:
            guessed = case.signature.complete(case.attrs | {derived: None}, case.inputs)
        except InputError:
            return True
        return case.signature.outputs(case.with_attrs(**guessed)) != case.signature.outputs(case)

    def bind(self, call: Call, inputs: Mapping[str, Any], /, **extras: Any) -> Callable[..., Any]:
        """Bind the function's arguments, and return the callable to time."""
        signature = call.target.signature
        if maps := [name for name, tensor in signature.inputs.items() if tensor.layout]:
            extras["channels"] = call.case.inputs[maps[0]].shape[1]
        flat = dict.fromkeys(self.target.inputs) | {**inputs, **call.case.attrs}
        given = flat if "call" in self.names else signature.arguments(flat)
        given = {name: v for name, v in given.items() if name not in self.target.signature.absent}
        arguments = {name: v for name, v in (extras | flat | given).items() if name in self.names}
        arguments |= given if self.takes_all else {}
        return self.function(**arguments) if self.prepares else partial(self.function, **arguments)


def named_outputs(target: Target, returned: Any) -> dict[str, Any]:
    """Name the outputs that a kernel returned. One that the case lacks may be None."""
    wanted, count = target.returned, sum(1 for _ in trees.leaves(returned))
    try:
        found = trees.by_name(returned, wanted if count == len(wanted) else target.whole.returned)
        if missing := [name for name in wanted if found[name] is None]:
            raise ValueError(f"{count} arrays" if count < len(wanted) else f"no {missing[0]}")
    except ValueError as error:
        message = f"{target.name} returned {error}; it must return {', '.join(wanted)}"
        raise Malformed(message) from None
    # Nobody asks for the gradient of an absent input.
    for name in () if target.gradient else found.keys() - set(wanted):
        if found[name] is not None:
            raise Malformed(f"{target.name} returned {name}, where the reference has None")
    return {name: found[name] for name in wanted}


def likely_targets(names: Iterable[str], found: Collection[str]) -> dict[str, str]:
    """The names that seem meant for a kernel which is missing, each with its right name."""
    likely = {}
    for name in sorted(set(names) - TARGETS.keys()):
        plain = re.sub(r"_?(backward|back|bwd|bw|bprop|gradient|vjp)$", "_grad", name.lower())
        plain = re.sub(r"_?(forward|fwd|fw)$", "", plain)
        spellings = {target.replace("_", ""): target for target in TARGETS}
        close = get_close_matches(plain.replace("_", ""), spellings, 1, _ALIKE)
        if close and spellings[close[0]] not in found and not name.startswith("_"):
            likely[name] = spellings[close[0]]
    return likely


def _own_functions(plugin: object) -> list[str]:
    """The names of a plug-in's functions or a library's symbols, without `prepare_`."""
    functions = [name for name, value in vars(plugin).items() if _is_function(value)]
    return [name.removeprefix("prepare_") for name in getattr(plugin, "SYMBOLS", functions)]


def _is_only_imported(function: object, plugin: object) -> bool:
    """True for a built-in kernel that a user's module has imported."""
    is_users = inspect.ismodule(plugin) and plugin.__name__ != "roicheck.kernels"
    return is_users and getattr(function, "__module__", None) == "roicheck.kernels"


def _is_function(value: object) -> bool:
    return callable(value) and not inspect.isclass(value)


def find_kernels(plugin: object, name: str) -> dict[str, Kernel]:
    found = {key: Kernel.find(plugin, target) for key, target in TARGETS.items()}
    kernels = {key: kernel for key, kernel in found.items() if kernel}
    if not kernels:
        _refuse_near_names(plugin, kernels)
        absent = f"{name} has no function named after an operator: {', '.join(TARGETS)}"
        raise InputError("; ".join(_references_in(plugin)) or absent)
    return kernels


def _refuse_near_names(plugin: object, kernels: Collection[str]) -> None:
    """Refuse a name that is nearly a missing kernel's, since that kernel would go untested."""
    for own, right in likely_targets(_own_functions(plugin), kernels).items():
        raise InputError(
            f"unknown kernel {own!r}; did you mean {right!r}? "
            "If it is only a helper, start its name with _"
        )


def describe(plugin: object, name: str, device: str, kernels: Mapping[str, Kernel]) -> Capabilities:
    _refuse_near_names(plugin, kernels)
    declared = getattr(plugin, "CONVENTION", None) or {}
    if not isinstance(declared, Mapping):
        declared = dict.fromkeys(OPERATORS, declared)
    for op, convention in declared.items():
        if op not in TARGETS:
            raise unknown("operator in CONVENTION", str(op), OPERATORS)
        if str(convention).lower() not in CONVENTIONS:
            raise unknown_convention(str(convention))
    conventions = {TARGETS[op].op.name: value.lower() for op, value in declared.items()}
    if any(conventions[TARGETS[op].op.name] != value.lower() for op, value in declared.items()):
        raise InputError("CONVENTION must be the same for an operator and its gradient")
    return Capabilities(
        name=name,
        device=device,
        targets=tuple(kernels),
        conventions=conventions,
        follows_cases=getattr(plugin, "FOLLOWS_CASES", False),
        narrow_coordinates=getattr(plugin, "NARROW_BOXES", False),
        takes_narrow_boxes=getattr(plugin, "NARROW_BOXES", True),
        narrow_scale=getattr(plugin, "NARROW_SCALE", False),
        precision=Tolerance(getattr(plugin, "PRECISION", None)).precision,
        accepts=parse_accepts(getattr(plugin, "ACCEPTS", ())),
        accepts_line=getattr(plugin, "ACCEPTS_LINE", 'ACCEPTS = "{}"'),
        scratch=parse_scratch(getattr(plugin, "SCRATCH", ()), [k.target for k in kernels.values()]),
        untested=getattr(plugin, "UNTESTED", {}),
        version=str(getattr(plugin, "VERSION", "")),
        warnings=tuple(_warnings(plugin, kernels)),
    )


def _warnings(plugin: object, kernels: Mapping[str, Kernel]) -> Iterator[str]:
    yield from _references_in(plugin)
    # A gradient may well do without some of the forward's inputs.
    for name, kernel in kernels.items():
        is_exempt = kernel.takes_all or kernel.target.gradient or "call" in kernel.names
        seen = {input for word in kernel.names for input in kernel.target.inputs_called(word)}
        if not is_exempt and (unseen := [n for n in kernel.target.inputs if n not in seen]):
            yield f"{name} has no parameter {' or '.join(unseen)}, so it never sees that input"


def _references_in(plugin: object) -> Iterator[str]:
    """Yield a warning for each declared reference that is imported under its kernel's name."""
    for name in TARGETS:
        if is_reference(getattr(plugin, name, None)) and not hasattr(plugin, f"prepare_{name}"):
            yield f"the plug-in's {name} is the declared reference itself, so it is not tested"
