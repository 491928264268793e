"""The mode that shows where a torch reference has a choice, among tied values or of an order."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from roicheck.references.estimation import torch_rules as rules
from roicheck.references.estimation.calling import several
from roicheck.references.estimation.noise import Noise, Ordering
from roicheck.references.estimation.torch_rounding import array_of, is_real


class Ties(TorchFunctionMode):
    """Makes maxima and sorts choose differently among equal values.

    The mode lies above autograd, so that the gradient follows the choice.
    """

    def __init__(self, noise: Noise) -> None:
        super().__init__()
        self.noise = noise

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        result = function(*args, **kwargs)
        if name not in rules.SELECTIONS or kwargs.get("stable") or not (args and is_real(args[0])):
            return result
        self.noise.selects = True
        if self.noise.ties:
            return _like(result, self._untied(function, args, kwargs, several(result)))
        if (at := rules.ORDERINGS.get(name)) and args[0].ndim:
            axis = kwargs.get("dim", args[at] if len(args) > at else -1) % args[0].ndim
            is_sorted = name != "topk" or kwargs.get("sorted", args[4] if len(args) > 4 else True)
            if self.noise.reverses and not is_sorted:
                return _like(result, [item.flip(axis) for item in result])
            if self.noise.is_clean:
                keys, indices = (array_of(x).copy() for x in (args[0], several(result)[-1]))
                self.noise.orderings.append(Ordering(keys, axis, indices, is_sorted))
        return result

    def _untied(self, function: Any, args: Any, kwargs: Any, true: list[Any]) -> list[Any]:
        """Choose among untied values, but return the true ones."""
        untied = args[0].clone()
        self.noise.untie(array_of(untied))
        chosen = [item.clone() for item in several(function(untied, *args[1:], **kwargs))]
        for item, own in zip(chosen, true, strict=True):
            if is_real(item) or function.__name__ in rules.FIRST_INDEX:
                array_of(item)[...] = array_of(own)
        return chosen


def _like(result: Any, items: list[Any]) -> Any:
    return items[0] if torch.is_tensor(result) else type(result)(items)
