"""The dtypes that a torch reference's tensors would have, if it did not run in float64."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from roicheck.references.estimation.calling import several
from roicheck.references.estimation.formats import NARROW, coarsest
from roicheck.references.estimation.noise import Noise

Options = dict[str, Any]

_CASTS_BY_NAME = {
    torch.Tensor.double: torch.float64,
    torch.Tensor.float: torch.float32,
    torch.Tensor.half: torch.float16,
    torch.Tensor.bfloat16: torch.bfloat16,
}
_CASTS_LIKE = (torch.Tensor.to, torch.Tensor.type_as)
# These functions round their data out of the dispatcher's sight, so their cast is made separately.
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor)
_ATTENTION = torch.nn.functional.scaled_dot_product_attention


def _norm_defaults(x: torch.Tensor, dtype: torch.dtype, given: Options) -> Options:
    return {"eps": torch.finfo(_widest({dtype, torch.float32})).eps}


def _finite_defaults(x: torch.Tensor, dtype: torch.dtype, given: Options) -> Options:
    return {"posinf": torch.finfo(dtype).max, "neginf": torch.finfo(dtype).min}


def _rank_defaults(x: torch.Tensor, dtype: torch.dtype, given: Options) -> Options:
    is_stated = any(given.get(name) is not None for name in ("tol", "rcond", "atol"))
    return {} if is_stated else {"rtol": torch.finfo(dtype).eps * max(x.shape[-2:])}


_NAN_TO_NUM = (
    torch.nan_to_num,
    torch.nan_to_num_,
    torch.Tensor.nan_to_num,
    torch.Tensor.nan_to_num_,
)
# The functions with a default that depends on the type: the names of the parameters that can
# follow the first by position, and the defaults for a given type.
_DEFAULTS: dict[Any, tuple[str, Callable[[torch.Tensor, torch.dtype, Options], Options]]] = {
    **dict.fromkeys(
        (torch.rms_norm, torch.nn.functional.rms_norm),
        ("normalized_shape weight eps", _norm_defaults),
    ),
    **dict.fromkeys(_NAN_TO_NUM, ("nan posinf neginf", _finite_defaults)),
    torch.linalg.matrix_rank: ("tol hermitian", _rank_defaults),
    torch.linalg.pinv: ("rcond hermitian", _rank_defaults),
}


class OwnTypes(TorchFunctionMode):
    """Follows each tensor's own type, and gives that as its `dtype`.

    So `.to(x.dtype)` can be told from `.to(torch.float64)`, and `torch.finfo(x.dtype)` is the
    kernel's. `inputs` are the float64 copies, each with its own type, and `updated` are those of
    them that the reference writes to.
    """

    def __init__(
        self,
        inputs: Iterable[tuple[torch.Tensor, torch.dtype]],
        noise: Noise,
        updated: Iterable[torch.Tensor],
    ) -> None:
        super().__init__()
        self._own = WeakIdKeyDictionary()
        for tensor, dtype in inputs:
            self._own[tensor] = dtype
        self._of_inputs = set(self._own.values())
        self._default = torch.get_default_dtype()
        self._noise = noise
        self._updated = [(tensor, tensor._version) for tensor in updated]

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
        if function in _DEFAULTS:
            args, kwargs = _with_defaults(function, args, kwargs, self._promoted(given[:1]))
        if isinstance(function, HigherOrderOperator) and function.__name__ == "flex_attention":
            function = import_module("torch._higher_order_ops.flex_attention").math_attention
        function = _scaled_product if function is torch._scaled_mm else function
        own = named or self._promoted(given)
        self._noise.storing = coarsest([NARROW.get(name_of(own)), self._noise.arithmetic.lowered])
        self._noise.autocast_in_force = _autocast()
        if function in _FROM_DATA and kwargs.get("dtype") in self._of_inputs:
            wide = function(*args, **kwargs | {"dtype": torch.float64})
            function, args, kwargs = torch.Tensor.to, (wide, named), {}
        # The reference may have asked for fused attention itself, which hides its sums.
        with sdpa_kernel(SDPBackend.MATH) if function is _ATTENTION else nullcontext():
            result = function(*args, **kwargs)
        self._round_updates()
        if named and args and result is args[0]:
            result = result.view_as(result)  # .double() of what is float64 already
        for tensor in filter(_is_floating, several(result)):
            if tensor.dtype == torch.float64 and tensor not in self._own:
                self._own[tensor] = own
        return result

    def _round_updates(self) -> None:
        """Round each input that was just written, since storing in it is a cast to its dtype."""
        for at, (tensor, version) in enumerate(self._updated):
            if tensor._version != version:
                self._noise.store(
                    tensor.detach().numpy(), NARROW.get(name_of(self._type_of(tensor)))
                )
                self._updated[at] = tensor, tensor._version

    def _type_of(self, tensor: torch.Tensor) -> torch.dtype:
        return self._own.get(tensor, tensor.dtype)

    def _promoted(self, arguments: list[Any]) -> torch.dtype:
        """The dtype of a result by torch's promotion, in which a scalar yields to other tensors."""
        floating = [*filter(_is_floating, arguments)]
        deciding = [tensor for tensor in floating if tensor.ndim] or floating
        return _widest({*map(self._type_of, deciding)} or {self._default})


def _with_defaults(
    function: Any, args: tuple[Any, ...], kwargs: Options, dtype: torch.dtype
) -> tuple[tuple[Any, ...], Options]:
    """The arguments, with the defaults that the function would choose for this type."""
    names, defaults = _DEFAULTS[function]
    given = dict(zip(names.split(), args[1:], strict=False)) | kwargs
    first = args[0] if args else kwargs.get("input")
    if not (isinstance(first, torch.Tensor) and first.is_floating_point()):
        return args, kwargs
    given = {name: value for name, value in given.items() if value is not None}
    return args[:1], defaults(first, dtype, given) | given


def _scaled_product(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> torch.Tensor:
    """Imitate torch._scaled_mm, which takes no float64 scales, for scales by tensor or by row."""
    if scale_result is not None:
        raise NotImplementedError("scale_result is not supported; apply it after the product")
    product = (a.double() * scale_a) @ (b.double() * scale_b)
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _autocast() -> str | None:
    """The 16-bit type that autocast gives products, if it is on."""
    on = (device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device))
    names = (name_of(torch.get_autocast_dtype(device)) for device in on)
    return next((name for name in names if name in NARROW), None)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _widest(types: set[torch.dtype]) -> torch.dtype:
    """Promote floating dtypes by hand: torch.promote_types is dispatched, and so gives float64."""
    if len(types) == 1:
        return types.pop()
    return torch.float64 if torch.float64 in types else torch.float32


def _flat(arguments: Iterable[Any]) -> Iterator[Any]:
    return (item for argument in arguments for item in several(argument))


def _is_floating(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.is_floating_point()


def _is_floating_type(item: Any) -> bool:
    return isinstance(item, torch.dtype) and item.is_floating_point
