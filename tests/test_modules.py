"""An `nn.Module` as the kernel, the reference or both."""

import copy

import pytest

from roicheck import InputError, assert_matches

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("error")


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        assert_matches(*arguments, **options)
    return str(raised.value)


def outputs(result):
    return [check.output for check in result.checks]


def reading(layer):
    return lambda x: x @ layer.weight.T + layer.bias


def capturing(layer):
    weight, bias = layer.weight, layer.bias
    return lambda x: x @ weight.T + bias


def naming(layer):
    return lambda x, weight, bias: x @ weight.T + bias


@pytest.mark.parametrize("function", [reading, capturing, naming, copy.deepcopy])
def test_parameters_have_their_gradients_checked_on_either_side(function):
    layer, x = nn.Linear(6, 3), normal(4, 6)
    for sides in ((function(layer), layer), (layer, function(layer))):
        assert outputs(assert_matches(*sides, x)) == ["out", "grad_weight", "grad_bias"]
    assert layer.weight.grad is None


def test_a_kernel_without_a_weight_gradient_fails():
    layer, x = nn.Linear(6, 3), normal(4, 6).requires_grad_()
    text = failure(lambda x: x @ layer.weight.detach().T + layer.bias, layer, x)
    assert "Worst is grad_weight" in text and "grad_bias" not in text
    frozen = copy.deepcopy(layer)
    frozen.weight.requires_grad_(False)
    assert "Worst is grad_weight" in failure(frozen, layer, x)


def test_a_kernel_that_ignores_fresh_parameters_fails():
    text = failure(lambda x: F.layer_norm(x, (8,)), nn.LayerNorm(8), normal(3, 8))
    assert "given random values" in text


def test_a_kernel_that_ignores_fresh_statistics_fails():
    norm = nn.BatchNorm1d(3, affine=False).eval()
    assert "wrong" in failure(lambda x: x / (1 + norm.eps) ** 0.5, norm, normal(5, 3))


def test_parameters_are_matched_by_name_whatever_their_values():
    def network():
        return nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.LayerNorm(7))

    result = assert_matches(network(), network(), normal(4, 5))
    assert {"grad_0.weight", "grad_2.bias"} <= set(outputs(result))
    with pytest.raises(InputError, match="only the reference has bias"):
        assert_matches(nn.Linear(5, 7, bias=False), nn.Linear(5, 7), normal(4, 5))
    with pytest.raises(InputError, match=r"weight is .*\(7, 5\) in the reference"):
        assert_matches(nn.Linear(5, 6), nn.Linear(5, 7), normal(4, 5))


def test_a_tied_parameter_gets_the_gradient_of_both_its_uses():
    tied = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    tied[1].weight = tied[0].weight
    assert_matches(lambda x: x @ (tied[0].weight @ tied[0].weight).T, tied, normal(3, 4))
    weight = tied[0].weight
    assert "grad_0.weight" in failure(
        lambda x: x @ (weight @ weight.detach()).T, tied, normal(3, 4)
    )


def test_buffers_that_change_are_checked_and_the_callers_are_left_alone():
    kernel, reference, x = nn.BatchNorm1d(3), nn.BatchNorm1d(3), normal(5, 3)
    before = copy.deepcopy(reference.state_dict())
    assert "updated_running_var" in outputs(assert_matches(kernel, reference, x))
    assert_matches(reference, reference, x)
    kernel.momentum = 0.2
    assert "Worst is updated_running_mean" in failure(kernel, reference, x)
    for module in (kernel, reference):
        assert all(
            torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items()
        )


def test_a_module_that_raises_is_left_as_it_was():
    class Counting(nn.Linear):
        def forward(self, x):
            self.calls = getattr(self, "calls", 0) + 1
            raise KeyError("its own error")

    kernel = Counting(3, 3)
    weight = kernel.weight.detach().clone()
    with pytest.raises(KeyError, match="its own error"):
        assert_matches(kernel, nn.Linear(3, 3), normal(2, 3))
    assert torch.equal(kernel.weight, weight) and not hasattr(kernel, "calls")


def test_a_table_that_a_module_computes_for_itself_is_its_own():
    class Scaled(nn.Module):
        def __init__(self, base):
            super().__init__()
            self.register_buffer("table", base ** torch.arange(4.0), persistent=False)

        def forward(self, x):
            return x * self.table

    assert_matches(Scaled(2), Scaled(2), normal(3, 4))
    assert "wrong" in failure(Scaled(3), Scaled(2), normal(3, 4))


def test_a_function_with_weights_of_its_own_is_compared_on_the_modules_values():
    layer, x = nn.Linear(6, 3), normal(4, 6)
    twin = copy.deepcopy(layer)
    for sides in ((lambda x: twin(x), layer), (layer, lambda x: twin(x))):
        with pytest.warns(UserWarning, match="gradients of 2 tensor"):
            assert_matches(*sides, x)


def test_a_module_that_was_made_in_inference_mode_has_only_its_outputs_checked():
    with torch.inference_mode():
        layer = nn.Linear(4, 3)
        assert outputs(assert_matches(layer, layer, normal(2, 4))) == ["out"]


def test_a_lazy_module_must_have_been_called():
    with pytest.raises(InputError, match="call it once first"):
        assert_matches(nn.LazyLinear(3), nn.Linear(4, 3), normal(2, 4))
