"""`--device cudasim` with Triton."""

from pathlib import Path

from sources import failures, line_of, written

TRITON = """
import torch, triton, triton.language as tl

ARRAYS, ACCEPTS = "torch", "no-all"

@triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=[])
@triton.jit
def gather(indices, grad_out, grad_x, count, reach, small, large, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(indices + at, mask=at < reach, other=0)  # HARMLESS_READ
    values = tl.load(grad_out + at // small * large + index, mask=at < count)
    tl.store(grad_x + at, values, mask=at < count)

def unpool_grad(indices, grad_out):
    assert indices.is_cuda
    grad_x, count = torch.empty(indices.shape, device=DEVICE), indices.numel()
    sizes = indices[0, 0].numel(), grad_out[0, 0].numel()
    with torch.cuda.device(indices.device):
        gather[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](
            indices, grad_out, grad_x, count, REACH, *sizes
        )
    return grad_x
"""


def test_triton(cli):
    def run(device="indices.device", reach="count"):
        source = written("k.py", TRITON.replace("DEVICE", device).replace("REACH", reach))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run().status == 0
    (check,) = failures(run(reach="count + 1"))
    line = line_of(Path("k.py"), "HARMLESS_READ")
    assert check["message"].startswith(f"it reads past the end of indices at {line};")
    ran = run(device="'cuda'")
    assert ran.status == 3
    assert "device=x.device" in ran.text


# A gradient that is halved, and then doubled in place by tiles that are smaller than a block.
REPLICAS = """
import torch, triton, triton.language as tl

ARRAYS, ACCEPTS = "torch", "no-all"

@triton.jit
def double(halves, sums, count):
    first = tl.program_id(0) * 16
    at = first + tl.arange(0, 16)
    values = tl.load(halves + at, mask=at < count, other=0)
    tl.store(halves + at, 2 * values, mask=at < count)
    shares = tl.arange(0, 32).to(tl.float32) / 7 + tl.program_id(0)
    tl.store(sums + tl.program_id(0), tl.sum(shares * shares))

@triton.jit
def take_turn(turn, halves, count):
    own, at = tl.load(turn), tl.arange(0, 1024)  # LATE
    tl.store(turn, own + 1)
    tl.store(halves + at, tl.load(halves + at, mask=at < count) * (own < 2), mask=at < count)

def unpool_grad(indices, grad_out):
    halves, count = grad_out.flatten(2).gather(2, indices.flatten(2).long()) / 2, indices.numel()
    assert torch.cuda.get_device_capability(torch.cuda.current_device()) == (8, 0)
    assert torch.cuda.get_device_properties(halves.device).multi_processor_count > 1
    double[(triton.cdiv(count, 16),)](halves, torch.empty(count), count, num_warps=2)
    if TAKES_TURN:
        take_turn[(1,)](torch.zeros(1, dtype=torch.int32), halves, count)
    return halves.reshape(indices.shape)
"""


def test_tritons_replicas_of_a_value_race_only_if_a_late_one_is_used(cli):
    def run(takes_turn):
        source = written("k.py", REPLICAS.replace("TAKES_TURN", str(takes_turn)))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run(False).status == 0
    (check,) = failures(run(True))
    line = line_of(Path("k.py"), "LATE")
    assert check["message"].startswith(f"it has a race on turn, between the read at {line} and")
