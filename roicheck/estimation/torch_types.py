"""The types that a torch reference's tensors would have, if it did not run in float64."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from roicheck.estimation.calling import several

_CASTS_BY_NAME = {
    torch.Tensor.double: torch.float64,
    torch.Tensor.float: torch.float32,
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
}
_CASTS_LIKE = (torch.Tensor.to, torch.Tensor.type_as)
# They round their data out of the dispatcher's sight, so that cast is made a step of its own.
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)


class OwnTypes(TorchFunctionMode):
    """Follows each tensor's own type, and gives that as its `dtype`.

    So `.to(x.dtype)` can be told from `.to(torch.float64)`, and `torch.finfo(x.dtype)` is the
    kernel's. `inputs` are the float64 copies, each with its own type.
    """

    def __init__(self, inputs: Iterable[tuple[torch.Tensor, torch.dtype]]) -> None:
        super().__init__()
        self._own = WeakIdKeyDictionary()
        for tensor, dtype in inputs:
            self._own[tensor] = dtype
        self._of_inputs = set(self._own.values())
        self._default = torch.get_default_dtype()

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function == torch.Tensor.dtype.__get__:  # type: ignore[attr-defined, unused-ignore]
            return self._type_of(args[0])
        if function in _CASTS_LIKE and args[1:] and _is_floating(args[1]):
            function, args = torch.Tensor.to, (args[0], self._type_of(args[1]))
        given = [*_flat((*args, *kwargs.values()))]
        named = _CASTS_BY_NAME.get(function) or next(filter(_is_floating_type, given), None)
        if function is torch.nn.functional.rms_norm and kwargs.get("eps") is None:
            kwargs["eps"] = torch.finfo(_widest({self._promoted(given), torch.float32})).eps
        if function in _FROM_DATA and kwargs.get("dtype") in self._of_inputs:
            wide = function(*args, **kwargs | {"dtype": torch.float64})
            function, args, kwargs = torch.Tensor.to, (wide, named), {}
        result = function(*args, **kwargs)
        if named and args and result is args[0]:
            result = result.view_as(result)  # .double() of what is float64 already
        for tensor in filter(_is_floating, several(result)):
            if tensor.dtype == torch.float64 and tensor not in self._own:
                self._own[tensor] = named or self._promoted(given)
        return result

    def _type_of(self, tensor: torch.Tensor) -> torch.dtype:
        return self._own.get(tensor, tensor.dtype)

    def _promoted(self, arguments: list[Any]) -> torch.dtype:
        """By torch's rule, in which a scalar yields to a tensor with axes."""
        floating = [*filter(_is_floating, arguments)]
        deciding = [tensor for tensor in floating if tensor.ndim] or floating
        return _widest({*map(self._type_of, deciding)} or {self._default})


def _widest(types: set[torch.dtype]) -> torch.dtype:
    """torch.promote_types is an operator, and so would be kept in float64 like any other."""
    if len(types) == 1:
        return types.pop()
    return torch.float64 if torch.float64 in types else torch.float32


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    return (item for argument in arguments for item in several(argument))


def _is_floating(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_floating_point()


def _is_floating_type(item: Any) -> bool:
    return isinstance(item, torch.dtype) and item.is_floating_point
