"""Declared operators and their kernels, as source. They are in NumPy, which loads quickly."""

import textwrap
from pathlib import Path

SCALED_TANH = """
    def slopes(x, gain, grad_out, *, bias):
        inner = grad_out * (1 - np.tanh(x * gain + bias) ** 2)
        return inner * gain, (inner * x).sum(0)

    @operator(
        inputs={"x": Tensor("rows width"), "gain": Tensor("width", values=(0.5, 2))},
        attributes={"bias": [0.25, -1.0]},
        large={"rows": 64, "width": 512},
        arrays="numpy",
        gradient=slopes,
    )
    def scaled_tanh(x, gain, *, bias):
        return np.tanh(x * gain + bias)
"""
RIGHT = """
    def scaled_tanh(x, gain, *, bias):
        return np.tanh(bias + gain * x)

    def scaled_tanh_grad(x, gain, grad_out, *, bias):
        inner = grad_out - grad_out * scaled_tanh(x, gain, bias=bias) ** 2
        return gain * inner, np.einsum("rw,rw->w", inner, x)
"""
# Columns past the last full block of 32 are left out.
TAIL = """
    def scaled_tanh(x, gain, *, bias):
        out = np.tanh(bias + gain * x)
        out[:, x.shape[1] // 32 * 32 or x.shape[1] :] = 0
        return out
"""
TOTALS = """
    @operator(inputs={"x": Tensor("n")}, sizes={"n": Size(least=1)}, arrays="numpy")
    def log_sum_exp(x):
        return x.max() + np.log(np.exp(x - x.max()).sum())

    @operator(inputs={"x": Tensor("n"), "at": Tensor("n", "int", (0, 4))}, arrays="numpy")
    def sums_by_index(x, at):
        return (x * (at == np.arange(4)[:, None])).sum(1)
"""
FEW = "--case simple --case awkward --case width_33"


def write(name, source):
    """The kernels here compute in their inputs' type, which is too coarse in 16 bits."""
    preamble = "import numpy as np\nfrom roicheck import Size, Tensor, operator; "
    preamble += "ACCEPTS = 'no-float16, no-bfloat16'\n"
    Path(name).write_text(preamble + textwrap.dedent(source))


def statuses(ran):
    return {result["status"] for result in ran.results}
