"""`@operator`, which declares a user's function as the reference of an operator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from roicheck.core.attributes import Attribute
from roicheck.core.tensors import Size, Tensor
from roicheck.declare import arguments, modules
from roicheck.declare.function import Declaration
from roicheck.errors import InputError

# The declarations made in this process, by file and then by name.
DECLARED: dict[Path, dict[str, Declaration]] = {}
# Every decorated function is kept: a plug-in may hold one after its file has been run again.
_references: list[object] = []


def is_reference(function: object) -> bool:
    """True if `@operator` has decorated this function."""
    return any(function is reference for reference in _references)


def operator(
    *,
    inputs: Mapping[str, Any],
    outputs: str | Sequence[str] | Mapping[str, Tensor] = "out",
    attributes: Mapping[str, Any] | Sequence[Attribute] = (),
    sizes: Mapping[str, Size | int | Sequence[int] | Callable[..., int]] | None = None,
    cases: Mapping[str, Any] | None = None,
    large: Mapping[str, Any] | None = None,
    draw: Callable[..., Mapping[str, Any]] | None = None,
    arrays: str = "torch",
    gradient: Callable[..., Any] | None = None,
    name: str | None = None,
) -> Callable[[Any], Any]:
    """Declare the function below as an operator's reference. It stays an ordinary function.

        @operator(inputs={"x": Tensor("rows width")}, attributes={"scale": [1.0, 0.5]})
        def softmax(x, *, scale):
            return torch.softmax(x * scale, -1)

    Every command then knows `softmax` and `softmax_grad`, given `--operators` and this file.
    An `nn.Module` can stand in place of the function, and its parameters are then inputs too.

    Args:
        inputs: A `Tensor` for each array that the function takes, in the order of C kernels. An
            argument may also be a tuple or a dict of them.
        outputs: The output's name, or several names if the function returns tuples or a dict.
            Shapes and dtypes come from the function, unless each name is mapped to a `Tensor`.
        attributes: For each other argument, a list of the values to try. The first is the default.
        sizes: Limits on axes, by name: a `Size`, one size, a list of those allowed, or a function
            of the other sizes.
        cases: More cases for the standard suite, by name. Each maps axes to sizes, attributes to
            values and inputs to arrays. What it leaves out is drawn.
        large: The case of `--suite large` and `bench`, in that form, or several by name.
        draw: For inputs that belong together, such as tokens and their offsets: a function of a
            NumPy generator and the sizes, which returns those inputs in a dict.
        arrays: The library whose arrays the function takes and returns: "torch" or "numpy".
        gradient: For a NumPy function, one that also takes `grad_out` and returns each input's
            gradient. Without it, gradients are checked on small cases only.
        name: The operator's name, if it is not the function's.

    Raises:
        InputError: If the declaration is mistaken.
    """
    fields = arguments.fields(inputs, outputs, attributes, sizes or {})

    def declare(reference: Any) -> Any:
        own_name = name or getattr(reference, "__name__", "")
        if not own_name.isidentifier() or not own_name.isascii():
            raise InputError(f"an operator needs a name of letters, digits and _, not {own_name!r}")
        own_fields = fields
        if modules.is_module(reference):
            state = modules.declared_state(reference)
            for clash in state.keys() & inputs.keys():
                raise InputError(f"{clash} comes from the module, so leave it out of inputs")
            own_fields = arguments.fields({**inputs, **state}, outputs, attributes, sizes or {})
        file = Path(inspect.stack(0)[1].filename).resolve()
        DECLARED.setdefault(file, {})[own_name] = Declaration(
            own_name, own_fields, reference, arrays, gradient, draw, cases or {}, large or {}
        )
        _references.append(reference)
        return reference

    return declare
