"""The ops that are registered in one of torch's namespaces, as a plug-in."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from roicheck.core.implementation import Call
from roicheck.core.model import Operator, Target
from roicheck.errors import InputError, some, unknown
from roicheck.ops import OPERATORS, TARGETS
from roicheck.runtime.frameworks.common import Run, require
from roicheck.runtime.torch_signatures import SIGNATURES, Signature, Values

_AUTOGRAD_KEYS = ("Autograd", "AutogradCPU", "AutogradCUDA", "CompositeImplicitAutograd")


def registered(namespace: str) -> dict[str, list[str]]:
    """The overloads of each op in a namespace. A default one comes first."""
    found: dict[str, list[str]] = {}
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        home, _, name = qualified.partition("::")
        name, _, overload = name.partition(".")
        if home == namespace:
            found.setdefault(name, []).append(overload or "default")
    return found


def plugin(namespace: str, overload: str = "", accepts: object = ()) -> object:
    """Make a plug-in of the ops that take torchvision's arguments, or use our names for theirs.

    One overload of each op is called: the named one if the op has it, and otherwise its first.
    """
    overloads = registered(namespace)
    if overload and not any(overload in own for own in overloads.values()):
        raise unknown("overload", overload, sorted(set().union(*overloads.values())))
    ops = {
        name: attrgetter(f"{namespace}.{name}.{overload if overload in own else own[0]}")(torch.ops)
        for name, own in overloads.items()
    }
    kernels: dict[str, Callable[..., Any]] = {}
    untested = {}
    for operator in OPERATORS.values():
        kernels |= _kernels(operator, ops)
        for target in operator.targets:
            for name in _names(target):
                if len(own := overloads.get(name, [])) > 1 and overload not in own:
                    untested[target.name] = (
                        f"{name} has the overloads {', '.join(own)}, and only the first was "
                        f"tested; name each, as in --impl torch.ops.{namespace}@{own[1]}"
                    )
    if not kernels:
        known = dict.fromkeys([*(s.name for s in SIGNATURES.values()), *OPERATORS])
        raise InputError(
            f"torch.ops.{namespace} has {some(list(ops), 12)}, and none of {', '.join(known)}; "
            "to test an op of another name, call it from a Python plug-in"
        )
    return SimpleNamespace(
        ACCEPTS=accepts,
        ACCEPTS_LINE=f'ACCEPTS = "{{}}" in FILE.py, with --impl torch.ops.{namespace}:FILE.py',
        ARRAYS="torch",
        AUTOGRAD=True,
        CONVENTION="torchvision",
        NARROW_BOXES=True,
        SYMBOLS=list(ops),
        UNTESTED=untested,
        VERSION=f"(torch {torch.__version__})",
        **kernels,
    )


def _names(target: Target) -> list[str]:
    """The names of the ops that a kernel may call."""
    theirs = SIGNATURES[target.op.name].name if target.op.name in SIGNATURES else target.op.name
    return [theirs, target.op.name, *([target.name, f"_{theirs}_backward"] * target.gradient)]


def _kernels(operator: Operator, ops: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """An operator's forward kernel, and its gradient kernel unless autograd provides one."""
    signature, gradient = SIGNATURES.get(operator.name), f"{operator.name}_grad"
    op = ops.get(signature.name if signature else "") or ops.get(operator.name)
    if op is None:
        return {}
    is_ours = op is ops.get(operator.name) and _has_our_names(op, operator.name)
    kernels: dict[str, Callable[..., Any]]
    if signature and not is_ours:
        forward = _Fitted.of(op, signature.forms)
        kernels = {f"prepare_{operator.name}": partial(_forward, signature, forward)}
    else:
        forward, kernels = None, {operator.name: _by_name(op, operator.name)}
    if not operator.signature.has_gradient or _has_formula(op):
        return kernels
    if gradient in ops:
        return kernels | {gradient: _by_name(ops[gradient], gradient)}
    if signature and forward and (found := ops.get(f"_{signature.name}_backward")):
        backward = _Fitted.of(found, [signature.backward])
        return kernels | {f"prepare_{gradient}": partial(_backward, signature, forward, backward)}
    return kernels | {gradient: lambda **_: require(False, f"{op.name()} has no autograd formula")}


def _has_formula(op: Any) -> bool:
    # A custom_op always has an autograd kernel, which raises if it was given no formula.
    if definition := torch._library.custom_ops._maybe_get_opdef(op):
        return definition._backward_fn is not None
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), k) for k in _AUTOGRAD_KEYS)


def _our_names(target: str) -> list[str]:
    return [*TARGETS[target].inputs, *(a.name for a in TARGETS[target].signature.attributes)]


def _has_our_names(op: Any, target: str) -> bool:
    """True if an op takes every input under our name, and requires no other argument."""
    own = op._schema.arguments
    needed = {argument.name for argument in own if not argument.has_default_value()}
    ours = TARGETS[target].signature
    nullable = {a.name for a in own if isinstance(a.type, torch.OptionalType)}
    takes_inputs = ours.inputs.keys() - ours.on_request <= {argument.name for argument in own}
    return takes_inputs and needed <= {*_our_names(target)} - ({*ours.on_request} - nullable)


def _by_name(op: Any, target: str) -> Callable[..., Any]:
    """Wrap an op as a plug-in's function, with a signature that names the arguments it takes."""
    ours = _our_names(target)
    if not _has_our_names(op, target):
        raise InputError(f"{op._schema} must name its arguments {', '.join(ours)}")
    function: Any = partial(op)
    names = (argument.name for argument in op._schema.arguments if argument.name in ours)
    keyword = inspect.Parameter.KEYWORD_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(n, keyword) for n in names])
    return function


@dataclass(frozen=True)
class _Fitted:
    """An op, and for each of its arguments the name that torchvision has for it."""

    op: Any
    names: dict[str, str]

    @staticmethod
    def of(op: Any, forms: Sequence[str]) -> "_Fitted":
        for form in forms:
            if names := _fit(op._schema.arguments, torch._C.parse_schema(f"f({form}) -> ()")):
                return _Fitted(op, names)
        raise InputError(
            f"{op._schema} does not take torchvision's arguments, ({') or ('.join(forms)}); "
            "call it from a Python plug-in"
        )

    def bind(self, values: Values) -> Run:
        return partial(self.op, **{own: values[theirs] for own, theirs in self.names.items()})


def _fit(arguments: list[Any], form: Any) -> dict[str, str]:
    """Pair an op's arguments with a form's, by name and then in order.

    The result is empty if a type differs or a required argument is left over.
    """
    named = {a.name: a for a in arguments if a.name in {wanted.name for wanted in form.arguments}}
    others, names = (a for a in arguments if a.name not in named), {}
    for wanted in form.arguments:
        own = named.get(wanted.name) or next(others, None)
        if own is None or not wanted.type.isSubtypeOf(own.type):
            return {}
        names[own.name] = wanted.name
    return names if all(argument.has_default_value() for argument in others) else {}


def _forward(signature: Signature, forward: _Fitted, call: Call, **given: Any) -> Run:
    run = signature.run(forward.bind, signature.values(**given))
    return lambda: _as_tuple(run())[0]


def _backward(
    signature: Signature,
    forward: _Fitted,
    backward: _Fitted,
    call: Call,
    grad_out: Tensor,
    **given: Any,
) -> Run:
    values = signature.values(**given)
    saved = _as_tuple(forward.bind(values)())[-1]
    run = backward.bind(values | {"grad": grad_out, "argmax": saved, "channel_mapping": saved})

    def gradients() -> list[Tensor]:
        returned = _as_tuple(run())
        return [returned[at] for at in signature.gradients[: len(call.target.returned)]]

    return gradients


def _as_tuple(returned: Any) -> tuple[Tensor, ...]:
    return tuple(returned) if isinstance(returned, tuple | list) else (returned,)
