"""`assert_matches` beside the test that it replaces, on rms_norm and its gradients."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch

import roicheck

ROWS, WIDTH = 2048, 4096


def reference(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def kernel(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Another formula, so that its rounding is not the reference's."""
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()
    return x / torch.sqrt(squares / x.shape[-1] + 1e-6) * weight


def with_assert_close(*inputs: torch.Tensor) -> None:
    wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
    ours, theirs = kernel(*inputs), reference(*wide)
    seed = torch.randn_like(ours)
    got = ours, *torch.autograd.grad(ours, inputs, seed)
    right = theirs, *torch.autograd.grad(theirs, wide, seed.double())
    torch.testing.assert_close(got, right, check_dtype=False, rtol=1e-4, atol=1e-3)


_WAYS: dict[str, Callable[..., object]] = {
    "assert_close": with_assert_close,
    "without probes": partial(roicheck.assert_matches, kernel, reference, probes=False),
    "with probes": partial(roicheck.assert_matches, kernel, reference),
}


def seconds(turns: int) -> dict[str, float]:
    """The median time of each way to test the kernel.

    Each has a process of its own, since the heap that one leaves behind can speed up another.
    """
    pools = {way: ProcessPoolExecutor(1, get_context("spawn")) for way in _WAYS}
    _, *samples = [
        {way: pool.submit(_timed, way).result() for way, pool in pools.items()}
        for _ in range(1 + turns)
    ]
    return {way: statistics.median(sample[way] for sample in samples) for way in _WAYS}


def _timed(way: str) -> float:
    torch.manual_seed(0)
    inputs = torch.randn(ROWS, WIDTH).requires_grad_(), (torch.rand(WIDTH) + 0.5).requires_grad_()
    started = time.perf_counter()
    _WAYS[way](*inputs)
    return time.perf_counter() - started
