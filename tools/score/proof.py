"""Whether a kernel is off on a call, by a plain comparison with the reference in float64."""

from math import inf

import torch

from tools.score.kernel import Function, Kernel, as_tuple, cast
from tools.score.problem import Call, Settings

# An error is plain above this share of an output's largest value: 800 eps in float32, and 4 and 2
# eps in 16 bits. It must also be several times that of the reference run eagerly in the same type.
_PLAIN = {torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
_TIMES_EAGER = 4


def is_plainly_off(kernel: Kernel, settings: Settings) -> bool:
    """True if the kernel is wrong in either of two calls, or changes an input.

    The calls have the sizes and attributes of the kernel's example, standard normal values, and
    then what `settings` changes.
    """
    problem, launch = kernel.problem, kernel.launcher()
    example = {**problem.example, **kernel.example}
    settings = {name: v for name, v in example.items() if name not in problem.inputs} | {**settings}
    for seed in range(2):
        call, spare = (problem.call(settings, kernel.dtype, seed, signed=True) for _ in range(2))
        wide = Call({n: cast(x, torch.float64) for n, x in call.inputs.items()}, call.attributes)
        runs = (problem.reference, wide), (problem.reference, call), (launch, call)
        found = [outputs(kernel, function, each, settings) for function, each in runs]
        if problem.canonical:
            found = [problem.canonical(*call.inputs.values(), *each) for each in found]
        for true, eager, got in zip(*found, strict=True):
            limit = max(_PLAIN[kernel.dtype], _TIMES_EAGER * _error(eager, true))
            if _error(got, true) > limit * true.is_floating_point():
                return True
        if not all(map(torch.equal, call.inputs.values(), spare.inputs.values())):
            return True
    return False


def outputs(
    kernel: Kernel, function: Function, call: Call, settings: Settings
) -> tuple[torch.Tensor, ...]:
    """A function's outputs or, if the kernel is a backward one, its gradients."""
    inputs = {name: tensor.detach() for name, tensor in call.inputs.items()}
    if not kernel.is_gradient:
        return as_tuple(function(**inputs, **call.attributes))
    leaves = [
        x.requires_grad_() for n, x in inputs.items() if kernel.problem.inputs[n].has_gradient
    ]
    out = function(**inputs, **call.attributes)
    drawn = torch.rand(out.shape, generator=torch.Generator().manual_seed(0)).to(kernel.dtype)
    grad_out = settings.get("grad_out", torch.clone)(drawn.to(out.dtype))
    return torch.autograd.grad(out, leaves, grad_out)


def _error(got: torch.Tensor, true: torch.Tensor) -> float:
    if not got.isfinite().all():
        return inf
    return float((got.double() - true).abs().max() / true.abs().max().double().clamp(min=1e-30))
