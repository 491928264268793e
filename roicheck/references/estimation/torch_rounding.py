"""The mode that runs a torch reference in float64, and disturbs each of its operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode

from roicheck.core import dtypes
from roicheck.errors import InputError
from roicheck.references.estimation import torch_rules as rules
from roicheck.references.estimation.calling import RANDOM, several
from roicheck.references.estimation.formats import NARROW
from roicheck.references.estimation.noise import Noise, longest, only_scales
from roicheck.references.estimation.torch_types import name_of

Arguments = list[Any]
Options = dict[str, Any]

_WIDE = {torch.complex64: torch.complex128} | dict.fromkeys(
    (torch.float32, torch.float16, torch.bfloat16), torch.float64
)
_HEAD_DEPTH = 64  # the usual number of terms in a dot product of attention
_CPU = torch.device("cpu")


class Rounding(TorchDispatchMode):
    """Keeps every operator in float64 on the CPU, and disturbs it by its rule of rounding.

    The mode lies below autograd, and so sees the backward pass too.
    """

    supports_higher_order_operators = True  # so that they can be refused with a clear message

    def __init__(self, noise: Noise) -> None:
        super().__init__()
        self.noise = noise

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise the first operator imports the compiler, which takes seconds.
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, HigherOrderOperator):
            raise InputError(f"the reference uses {op.__name__}, which cannot be run in float64")
        rule = _rule(op)
        if rule is None:
            return op(*args, **kwargs or {})
        options = {key: self._widened(item) for key, item in (kwargs or {}).items()}
        with _refusing_chance(op, [*args, *options.values()]):
            result = rule(self, op, [self._widened(item) for item in args], options)
        self.noise.count(sum(x.numel() for x in several(result) if torch.is_tensor(x)))
        is_cast = op is torch.ops.aten._to_copy.default and kwargs.get("dtype") in _WIDE
        if is_cast and is_real(result):
            self.noise.store(array_of(result), NARROW.get(name_of(kwargs["dtype"])))
        return result

    def move(self, op: Any, args: Arguments, options: Options) -> Any:
        return op(*args, **options)

    def decide(self, op: Any, args: Arguments, options: Options) -> Any:
        return op(*(self.noise.threshold(x) if type(x) is float else x for x in args), **options)

    def basic(self, op: Any, args: Arguments, options: Options) -> Any:
        return self._rounded(op(*self._constants(args), **options))

    def multiply(self, op: Any, args: Arguments, options: Options) -> Any:
        if not only_scales(args[1]):
            return self.basic(op, args, options)
        self.noise.rounds = True
        return op(*args, **options)

    def add(self, op: Any, args: Arguments, options: Options) -> Any:
        result = self.basic(op, args, options)
        if is_real(result) and is_real(args[0]) and result is not args[0]:
            self.noise.cancel(array_of(result), array_of(args[0]))
        return result

    def divide(self, op: Any, args: Arguments, options: Options) -> Any:
        if options.get("rounding_mode"):
            return self.steps(op, args, options)
        if only_scales(args[1]):
            return self.multiply(op, args, options)
        operands = self._constants(args)
        dividend = operands[0].clone() if op._schema.is_mutable else operands[0]
        if is_real(result := op(*operands, **options)):
            given = (array_of(x) if torch.is_tensor(x) else x for x in (dividend, operands[1]))
            self.noise.divided(array_of(result), *given)
        return result

    def steps(self, op: Any, args: Arguments, options: Options) -> Any:
        if op is torch.ops.aten.pow.Tensor_Scalar and args[1] in (1, 2):
            return self.basic(op, args, options)
        return self._rounded(op(*self._operands(op, args), **options))

    def sequence(self, op: Any, args: Arguments, options: Options) -> Any:
        result = self._rounded(op(*args, **options))
        if is_real(result) and result.numel():
            self.noise.cancel(array_of(result), array_of(result)[:1].copy())
        return result

    def function(self, op: Any, args: Arguments, options: Options) -> Any:
        """Disturb an elementwise function, which libraries only approximate."""
        result = self._rounded(op(*self._operands(op, args), **options), exact=False)
        if _name(op) in rules.APPROXIMATED and is_real(value := several(result)[0]):
            self.noise.approximate(array_of(value))
        return result

    def sum(self, op: Any, args: Arguments, options: Options) -> Any:
        terms = rules.SUMS[_name(op)](*args)
        if _name(op) in rules.PRODUCTS:
            self.noise.autocast = self.noise.autocast or self.noise.autocast_in_force
            if terms > 1 and not self.noise.storing:
                self._narrow(args)
        result = op(*self._operands(op, args, terms), **options)
        if _name(op) in rules.PRODUCTS:
            self.noise.terms = max(self.noise.terms, result.numel() * terms)
        return self._rounded(result, terms)

    def reduce(self, op: Any, args: Arguments, options: Options) -> Any:
        if _name(op) in rules.ONLY_MOVES and rules.ONLY_MOVES[_name(op)](*args):
            return op(*args, **options)
        if not self.noise.sign:
            return self._rounded(op(*args, **options))
        result = args[0] if op._schema.is_mutable else several(op(*args, **options))[0]
        terms = max(x.numel() for x in args if torch.is_tensor(x)) / max(result.numel(), 1)
        exact = _name(op) not in rules.MEANS
        result = op(*self._operands(op, args, terms, exact), **options)
        return self._rounded(result, terms, exact)

    def open(self, op: Any, args: Arguments, options: Options) -> Any:
        if not self.noise.sign or not args[0].numel():
            return self._rounded(op(*args, **options))
        with self:
            return decomposition_table[op](*args, **options)

    def softmax_gradient(self, op: Any, args: Arguments, options: Options) -> Any:
        """Disturb a softmax's gradient, whose row sums flash attention takes from the output.

        That error stays where the softmax saturates, and the gradient itself vanishes.
        """
        result = self.open(op, args, options)
        if (self.noise.sign or self.noise.coarse_sign) and result.numel():
            gradient, shares, axis = args[:3]
            total = array_of(gradient.square().mean(axis, keepdim=True).sqrt())
            rounded = self.noise.perturbed(total, _HEAD_DEPTH, exact=False)
            array_of(result)[...] += array_of(shares) * (rounded - total)
        return result

    def sample(self, op: Any, args: Arguments, options: Options) -> Any:
        """Disturb grid_sample, which adds 1 to its coordinates, so those near 0 round coarsely."""
        at = rules.GRIDS[_name(op)]
        args[at] = args[at].clone()
        self.noise.cancel(array_of(args[at]), abs(array_of(args[at])) + 1)
        return self.closed(op, args, options)

    def closed(self, op: Any, args: Arguments, options: Options) -> Any:
        """Disturb the operands and the results of an operator that has no other rule."""
        result = op(*self._operands(op, args), **options)
        return self._rounded(result, longest(x.shape for x in args if torch.is_tensor(x)))

    def _narrow(self, factors: Arguments) -> None:
        """Round a product's wide factors, as a tensor core must beside 16-bit inputs.

        They change in place, because the backward pass of such a kernel sees them rounded too.
        """
        for factor in factors:
            if is_real(factor) and 0 not in factor.stride():
                self.noise.store(array_of(factor), self.noise.arithmetic.narrow)

    def _widened(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            # A tensor that is not among the inputs, such as a module's weight, may still be narrow.
            narrow = item.dtype in _WIDE or not item.is_cpu
            return item.to(_CPU, _WIDE.get(item.dtype, item.dtype)) if narrow else item
        if isinstance(item, torch.dtype) and item in _WIDE:
            self.noise.casts |= {name_of(item)} & set(dtypes.NAMES)
            return _WIDE[item]
        if isinstance(item, list | tuple):
            return [self._widened(each) for each in item]
        return _CPU if isinstance(item, torch.device) else item

    def _constants(self, args: Arguments) -> Arguments:
        return [self.noise.constant(x) if type(x) is float else x for x in args]

    def _operands(
        self, op: Any, args: Arguments, terms: float = 1, exact: bool = True
    ) -> Arguments:
        if not self.noise.sign:
            return args
        operands = self._constants(args)
        for at, (item, formal) in enumerate(zip(args, op._schema.arguments, strict=False)):
            if is_real(item) and not (formal.alias_info and formal.alias_info.is_write):
                operands[at] = item.clone()
                self.noise.perturb(array_of(operands[at]), terms, exact)
        return operands

    def _rounded(self, result: Any, terms: float = 1, exact: bool = True) -> Any:
        for tensor in filter(is_real, several(result)):
            self.noise.perturb(array_of(tensor), terms, exact)
        return result


_RULES: list[tuple[Any, Callable[..., Any]]] = [
    (rules.MOVES, Rounding.move),
    (rules.DECISIONS, Rounding.decide),
    (rules.ADDITIONS, Rounding.add),
    ({"mul"}, Rounding.multiply),
    (rules.BASIC, Rounding.basic),
    ({"div"}, Rounding.divide),
    (rules.STEPS, Rounding.steps),
    (rules.ELEMENTWISE, Rounding.function),
    (rules.SEQUENCES, Rounding.sequence),
    ({"_softmax_backward_data"}, Rounding.softmax_gradient),
    (rules.GRIDS, Rounding.sample),
    (rules.SUMS, Rounding.sum),
    (rules.REDUCTIONS | rules.MEANS, Rounding.reduce),
]


@cache
def _rule(op: Any) -> Callable[..., Any] | None:
    """The method of `Rounding` that disturbs an operator, or None for a view."""
    if op is torch.ops.aten.view.dtype:
        raise InputError("the reference reinterprets bits, so it cannot be run in float64")
    if op.is_view:
        return None
    for names, rule in _RULES:
        if _name(op) in names:
            return rule
    if _name(op) in rules.OPENED and op in decomposition_table:
        return Rounding.open
    return Rounding.function if torch.Tag.pointwise in op.tags else Rounding.closed


@contextmanager
def _refusing_chance(op: Any, arguments: Arguments) -> Iterator[None]:
    """Refuse an operator that draws random numbers. Many draw only with certain arguments."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        yield
        return
    if any(isinstance(item, torch.Generator) for item in arguments):
        raise InputError(RANDOM)
    state = torch.get_rng_state()
    yield
    if not torch.equal(state, torch.get_rng_state()):
        torch.set_rng_state(state)
        raise InputError(RANDOM)


def _name(op: Any) -> str:
    """An operator's name in ATen, which its in-place form shares."""
    return op.overloadpacket.__name__.removesuffix("_")


def is_real(item: Any) -> bool:
    return (
        isinstance(item, torch.Tensor)
        and item.dtype in (torch.float64, torch.complex128)
        and item.layout == torch.strided
    )


def array_of(tensor: torch.Tensor) -> Any:
    """A NumPy view of a tensor's memory, through which noise is written."""
    return tensor.numpy(force=True)
