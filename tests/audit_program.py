"""A training step that `audit` watches. It prints a digest of its results.

With the argument `faulty`, it has wrong kernels, an operator and a backward of its own, and fails.
"""

import hashlib
import sys
import threading

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Passing(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


def plant_a_fault():
    def gelu_backward(grad, x, *, approximate="none"):
        return torch.ops.aten.gelu_backward.grad_input(
            grad, x, approximate="tanh", grad_input=torch.empty_like(x)
        )

    def eigh(x, UPLO="L", compute_v=True):
        outputs = {"eigenvalues": x.new_empty(0), "eigenvectors": x.new_empty(0)}
        values, vectors = torch.ops.aten._linalg_eigh.eigenvalues(x, UPLO, compute_v, **outputs)
        return values, vectors.mT

    def erfinv(x):
        found = torch.erfinv(x, out=torch.empty_like(x))
        x.numpy()[1] = 0
        return found

    library = torch.library.Library("aten", "IMPL")
    library.impl("erfinv", erfinv, "CPU")
    library.impl("_linalg_eigh", eigh, "CPU")
    library.impl("gelu_backward", gelu_backward, "CPU")
    return library


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0]  # half of the derivative


def shared_memory():
    """Calls that rightly change an input that their schemas do not mark, and a sum that cancels."""
    x, norm = torch.randn(4, 3, 5), torch.nn.InstanceNorm1d(3, track_running_stats=True)
    with torch.inference_mode():
        norm(x.add_(x))
    weights, zeros = torch.linspace(0.9e-3, 1.1e-3, 99), [torch.zeros(99) for _ in range(2)]
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.01, "eps": 1e-8}
    lists = [weights], [torch.rand(99)], zeros[:1], zeros[1:], [], [torch.ones(())]
    torch._fused_adamw_(*lists, **settings, amsgrad=False, maximize=False)
    return [norm.running_mean, weights]


def digest():
    torch.manual_seed(0)
    found = []
    for dtype in (torch.float32, torch.bfloat16):
        layer = torch.nn.TransformerEncoderLayer(
            16, 2, 32, 0, "gelu", batch_first=True, dtype=dtype
        )
        x = torch.randn(2, 6, 16, dtype=dtype, requires_grad=True)
        (layer(x).float().square().mean() + x.float().prod(1).sum()).backward()
        found += [x.grad, *torch._foreach_norm([x.grad, layer.linear1.weight.grad])]
    with Passing():
        found.append(found[0].sin())
    thread = threading.Thread(target=lambda: found.append(torch.cumsum(found[0], 1)))
    thread.start()
    thread.join()
    square = torch.randn(12, 6, 5)
    found += [*torch.linalg.svd(square), *torch.linalg.eigh(square @ square.mT)]
    found += shared_memory()
    found = [t.detach() for t in found]
    return hashlib.sha256(b"".join(t.float().numpy().tobytes() for t in found)).hexdigest()


def with_faults():
    torch.manual_seed(0)
    libraries = plant_a_fault(), torch.library.Library("mine", "DEF")
    libraries[1].define("twice(Tensor x) -> Tensor")
    libraries[1].impl("twice", lambda x: x + x, "CPU")
    layer = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU())
    layer(torch.ops.mine.twice(torch.randn(4, 8))).square().sum().backward()
    Square.apply(layer[0].bias).sum().backward()
    torch.linalg.eigh(torch.randn(4, 4))
    torch.erfinv(torch.rand(5))
    sys.exit(7)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(with_faults() if "faulty" in sys.argv else digest())
