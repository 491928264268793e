"""What a call of a torch operator should compute: the same operator, in float64 on the CPU.

The reference runs in roicheck's own process, where none of the program's kernels is loaded. The
table here stands in for the operators that have no float64 kernel there, or that hide their steps.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from math import inf
from typing import Any

import numpy as np
import torch

from roicheck.commands.audit.node import Definition, case_of, is_plain, subscripted
from roicheck.commands.recording import torch_ops
from roicheck.commands.recording.hook import messages
from roicheck.core import trees
from roicheck.core.dtypes import Arrays
from roicheck.core.limits import Limits
from roicheck.core.model import Case
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.references.estimation import torch_rules
from roicheck.references.estimation.in_torch import to_numpy

aten = torch.ops.aten
Arguments = dict[str, Any]

# The operators whose later outputs are working space, which differs between devices.
_FIRST_OUTPUTS = {
    **dict.fromkeys(("_ctc_loss", "log_sigmoid_forward"), 1),
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), 1),
    **dict.fromkeys(("cudnn_batch_norm", "miopen_batch_norm"), 3),
}
_FACTORISATIONS = {"_linalg_svd": "compute_uv", "_linalg_eigh": "compute_v"}  # with their switches
_SINGLES = {"norm": "linalg_vector_norm", "maximum_": "clamp_min_", "minimum_": "clamp_max_"}
_WORDS = {"approximate": ("none", "tanh"), "rounding_mode": ("trunc", "floor")}
_NUMBERS = {"eps": (0.0, 1e-3, 1e-5, 1e-6, 1e-12), "reduction": (0, 1, 2), "correction": (0, 1)}


def call_case(header: dict[str, Any], payload: list[Any]) -> Case:
    """The case of a call that a program has sent. May raise Skip."""
    namespace, name = header["op"].split("::")
    try:
        import_module(namespace.replace("aten", "torch"))
        op = messages.operator(header)
    except (ImportError, AttributeError):
        raise FallsBack("roicheck's own environment lacks this operator") from None
    defaults = {a.name: a.default_value for a in op._schema.arguments if a.has_default_value()}
    given, results = (
        {key: messages.decoded(item, payload) for key, item in header[part].items()}
        for part in ("arguments", "results")
    )
    given = {formal.name: (defaults | given)[formal.name] for formal in op._schema.arguments}
    inputs = _arrays(given, torch.is_tensor)
    outputs = _arrays(_judged(name, given, results), lambda item: item is not None)
    if not outputs:
        raise Skip("it computes nothing")
    # torch's own operators are their own reference; torchvision's have ours, with known faults.
    if header["op"] in torch_ops.TORCH_OPS and not header.get("overwritten"):
        with suppress(InputError, Skip):
            theirs = given | inputs | {"out": next(iter(outputs.values())), "trains_bias": False}
            translation = torch_ops.TORCH_OPS[header["op"]]
            return translation.case(name, theirs, torch_ops.CONVENTIONS, Limits(inf, inf))
    return case_of(name, _definition(op, given, inputs, list(results)), inputs, outputs)


def _definition(op: Any, given: Arguments, inputs: Arrays, results: list[str]) -> Definition:
    name = op._schema.name.partition("::")[2]
    found = {key: tuple(item) if isinstance(item, list) else item for key, item in given.items()}
    attributes = {key: item for key, item in found.items() if is_plain(item)}
    formula = _formula(op, name)
    indices = {key: x for key, x in inputs.items() if x.dtype.kind == "i" and x.size}

    def function(**changed: Any) -> Arguments:
        # Some kernels trust their indices, so a hypothesis must not move those out of range.
        for key in indices if "backward" in name or "unpool" in name else ():
            if changed[key].min() < indices[key].min() or changed[key].max() > indices[key].max():
                raise InputError(f"{key} is out of range")
        arguments = trees.mapped(lambda path, item: changed.get(subscripted(path), item), given)
        arguments |= {key: changed[key] for key in attributes}
        returned = formula(arguments)
        results_now = {key: arguments[key] if key else returned for key in results}
        leaves = trees.leaves(_judged(name, given, results_now))
        return {subscripted(path): torch.as_tensor(x) for path, x in leaves if x is not None}

    rank = next((array.ndim for array in inputs.values()), 0)
    others = {key: _alternatives(key, value, rank) for key, value in attributes.items()}
    return Definition(function, "torch", attributes, others, name in torch_rules.SUMS)


def _judged(name: str, given: Arguments, results: Arguments) -> Arguments:
    """Name a call's results, as in out, out1 and updated_self, without its working space."""
    returned = results[""]
    parts = list(returned) if isinstance(returned, list | tuple) else [returned]
    updated = {f"updated_{key}": item for key, item in results.items() if key}
    count = _FIRST_OUTPUTS.get(name)
    if _is_attention(name):
        count = 3 if name.endswith("backward") else 1 + name.endswith("for_cpu")
    elif name.endswith(("batch_norm", "no_training")) and not given.get("training"):
        count = 1
    elif name in _FACTORISATIONS and given[_FACTORISATIONS[name]]:
        return _of_factors(*parts) | updated
    word = "result" if any(key.rstrip("0123456789") == "out" for key in given) else "out"
    named = {f"{word}{at if len(parts) > 1 else ''}": x for at, x in enumerate(parts[:count])}
    return named | updated


def _of_factors(*parts: Any) -> Arguments:
    """What an SVD or an eigendecomposition fixes. Its vectors may have any sign, or any basis."""
    left, values, right = parts if len(parts) == 3 else (parts[1], parts[0], parts[1].mH)
    rank = values.shape[-1]
    return {
        "values": values,
        "product_of_factors": left[..., :rank] * values[..., None, :] @ right[..., :rank, :],
        "gram_of_left": left.mH @ left,
        "gram_of_right": right @ right.mH,
    }


def _arrays(tree: Arguments, is_wanted: Callable[[Any], bool]) -> Arrays:
    try:
        return {
            subscripted(path): to_numpy(item) if torch.is_tensor(item) else np.array(item)
            for path, item in trees.leaves(tree)
            if is_wanted(item)
        }
    except InputError as error:
        raise FallsBack(str(error).partition(";")[0]) from None


def _alternatives(name: str, value: Any, rank: int) -> list[Any]:
    values: Any = _WORDS.get(name) or _NUMBERS.get(name, ())
    values = [not value] if isinstance(value, bool) else values
    if name == "dim" and isinstance(value, int) and rank:
        values = [dim for dim in range(rank) if dim != value % rank]
    return [other for other in values if other != value]


def _formula(op: Any, name: str) -> Callable[[Arguments], Any]:
    if _is_attention(name):
        backward = partial(_attention_backward, trusts_totals="for_cpu" in name)
        return backward if name.endswith("backward") else _attention
    if name.startswith("_foreach_"):
        single = name.removeprefix("_foreach_")
        return lambda given: _for_each(_SINGLES.get(single, single), given)
    if name.startswith(("cudnn_batch_norm", "miopen_batch_norm")):
        return _batch_norm_backward if name.endswith("backward") else _batch_norm
    if name.startswith(("_fused_adam", "_fused_sgd", "_fused_adagrad")):
        return lambda given: _optimiser(op, given)
    # The estimator knows a selection by the name of the whole packet, and lets its ties go any way.
    callee = op.overloadpacket if name in torch_rules.SELECTIONS else op
    return lambda given: _called(callee, op, given)


def _called(callee: Any, op: Any, given: Arguments) -> Any:
    formals = op._schema.arguments
    return callee(
        *(given[formal.name] for formal in formals if not formal.kwarg_only),
        **{formal.name: given[formal.name] for formal in formals if formal.kwarg_only},
    )


def _for_each(name: str, given: Arguments) -> list[Any]:
    """One operator for each tensor of a list, so that each gets its own rule of rounding."""
    lists = next(item for item in given.values() if isinstance(item, list))
    if name.startswith("addc"):
        scale = given.get("value", given.get("scalars"))
        given = {key: given[key] for key in ("self", "tensor1", "tensor2")}
        given["value"] = scale.tolist() if torch.is_tensor(scale) else scale
    found = []
    for at in range(len(lists)):
        own = {key: item[at] if isinstance(item, list) else item for key, item in given.items()}
        keywords = {key: own.pop(key) for key in ("alpha", "value") if key in own}
        own.pop("dtype", None)
        found.append(getattr(aten, name)(*own.values(), **keywords))
    return found


def _optimiser(op: Any, given: Arguments) -> None:
    """A fused step, with the rounding of its operands in place of that of its hidden steps."""
    for key, item in given.items():
        for tensor in item if isinstance(item, list) and key != "state_steps" else ():
            tensor.mul_(1 + 2.0**-52)  # a factor of 1 would be exact
    _called(op, op, given)


def _batch_norm(given: Arguments) -> Any:
    tensors = _ordered(given, "input weight bias running_mean running_var")
    settings = _ordered(given, "training exponential_average_factor epsilon")
    return aten.native_batch_norm(*tensors, *settings)


def _batch_norm_backward(given: Arguments) -> Any:
    tensors = _ordered(
        given, "grad_output input weight running_mean running_var save_mean save_var"
    )
    return aten.native_batch_norm_backward(*tensors, True, given["epsilon"], [True] * 3)


def _ordered(given: Arguments, names: str) -> list[Any]:
    return [given[name] for name in names.split()]


def _is_attention(name: str) -> bool:
    return name.startswith("_scaled_dot_product_") and "math" not in name


def _scores(given: Arguments) -> tuple[Any, Any, Any, float]:
    """The masked scores, the keys and values for each head of the query, and the scale."""
    query = given["query"]
    key, value = (
        x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in _ordered(given, "key value")
    )
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    scores = query.double() @ key.mT * scale
    for mask in (given.get(name) for name in ("attn_mask", "attn_bias")):
        # In float32, a mask such as −1e9 leaves nothing of the score that it is added to.
        scores = scores if mask is None else torch.where(mask < -(2**29), mask, scores + mask)
    if given.get("is_causal"):
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1) > 0, -inf)
    return scores, key, value, scale


def _attention(given: Arguments) -> list[Any]:
    """Fused attention, whose kernels store the weights in the tensors' own dtype."""
    scores, _, value, _ = _scores(given)
    weights = aten._safe_softmax(scores, -1).to(value.dtype)
    return [weights @ value, scores.logsumexp(-1).nan_to_num(neginf=0.0)]


def _attention_backward(given: Arguments, trusts_totals: bool) -> list[Any]:
    """The gradients. Only on the CPU is the forward's logsumexp judged, and so taken as given."""
    scores, key, value, scale = _scores(given)
    query, grad = given["query"], given["grad_out" if "grad_out" in given else "grad_out_"]
    if trusts_totals:
        weights = (scores - given["logsumexp"][..., None]).exp()
    else:
        weights = aten._safe_softmax(scores, -1)
    stored = (grad.double() * given["out"]).sum(-1, keepdim=True)
    of_scores = (weights * (grad.double() @ value.mT - stored)).to(query.dtype)
    of_key, of_value = of_scores.mT @ query * scale, weights.to(query.dtype).mT @ grad
    shared = [x.unflatten(1, (given["key"].shape[1], -1)).sum(2) for x in (of_key, of_value)]
    return [of_scores @ key * scale, *shared]
