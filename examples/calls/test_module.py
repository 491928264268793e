"""A module held to the one that it replaces: pytest examples/calls/test_module.py"""

import torch
from torch import nn

import roicheck


class GatedMlp(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden), nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)

    def forward(self, x):
        return self.down(nn.functional.silu(self.gate(x)) * self.up(x))


class FusedGatedMlp(GatedMlp):
    """The same parameters, with one product for the gate and the values."""

    def forward(self, x):
        weight = torch.cat([self.gate.weight, self.up.weight])
        gate, up = (x @ weight.T + torch.cat([self.gate.bias, self.up.bias])).chunk(2, -1)
        return self.down(gate * gate.sigmoid() * up)


def test_fused_gated_mlp():
    # Both modules get the same random parameters, and each parameter's gradient is checked.
    x = torch.randn(5, 24, requires_grad=True)
    result = roicheck.assert_matches(FusedGatedMlp(24, 70), GatedMlp(24, 70), x)
    assert "grad_gate.weight" in [check.output for check in result.checks]
