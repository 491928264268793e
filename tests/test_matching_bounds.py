"""The bounds of `assert_matches` are wide enough for rounding, and no wider."""

from functools import partial
from unittest.mock import patch

import pytest
from matched import failure, normal

from roicheck.matching import assert_matches

torch = pytest.importorskip("torch")

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("short_search")]


def test_a_long_axis_that_a_loss_only_indexes_does_not_widen_its_bound():
    def kernel(logits, labels, summed):
        return (logits[:, :summed].logsumexp(-1) - logits[range(8), labels]).mean()

    given = torch.nn.functional.cross_entropy, normal(8, 32_000), torch.arange(8) * 999
    assert_matches(partial(kernel, summed=32_000), *given)
    assert "1 of 1 wrong" in failure(partial(kernel, summed=31_936), *given)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.logsigmoid(x),
        lambda f, x: f.softplus(x),
        lambda f, x: f.hardswish(x),
        lambda f, x: f.prelu(x, x.new_full((1,), 0.3)),
        lambda f, x: f.mse_loss(x, x.detach().flip(-1), reduction="none"),
        lambda f, x: f.smooth_l1_loss(x, x.detach().flip(-1), reduction="none"),
        lambda f, x: f.max_pool1d(x, 3, 1),
        lambda f, x: f.avg_pool1d(x, 3, 1),
        lambda f, x: f.interpolate(x[None], scale_factor=2),
        lambda f, x: f.pad(x, (2, 2), mode="reflect"),
        lambda f, x: f.embedding_bag(torch.arange(90).view(30, 3), x.view(-1, 2)),
    ],
)
def test_an_axis_that_is_not_summed_does_not_widen_the_bound(function):
    reference, x = partial(function, torch.nn.functional), normal(1, 50_000, grad=True)

    def off_in_value(x):
        return reference(x) + reference(x).detach() * 3e-5

    def off_in_slope(x):
        return reference(x) + (reference(x) - reference(x).detach()) * 3e-5

    assert_matches(reference, reference, x)
    assert "Worst is out" in failure(off_in_value, reference, x)
    assert "Worst is grad_" in failure(off_in_slope, reference, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, x: f.interpolate(x, (299, 299), mode="bilinear"),
        lambda f, x: f.interpolate(x, scale_factor=2, mode="bicubic", align_corners=True),
        lambda f, x: f.interpolate(x, (100, 150), mode="bilinear", antialias=True),
        lambda f, x: f.pad(x, (0, 128, 0, 128), mode="replicate").square().mean(),
        lambda f, x: f.embedding_bag(
            torch.arange(7000) % 10, x[0, 0].abs(), torch.arange(2000), mode="sum"
        ),
    ],
)
def test_rounded_positions_and_uneven_sums_are_allowed_for(function):
    reference, x = partial(function, torch.nn.functional), normal(1, 1, 224, 224, grad=True)
    assert_matches(reference, reference, x, probes=False)
    with patch("roicheck.matching.diagnose"):  # which takes seconds at this size
        assert "Worst is out" in failure(lambda x: reference(x) * 1.01, reference, x)


def test_resampling_by_an_exact_scale_keeps_a_tight_bound():
    doubled = partial(torch.nn.functional.interpolate, scale_factor=2, mode="linear")
    assert "wrong" in failure(lambda x: doubled(x).half().float(), doubled, normal(1, 1, 9000))


def test_nan_is_no_legal_value_at_the_edge_of_a_domain():
    def unclamped(p, label):
        return -(label * p.log() + (1 - label) * (1 - p).log()).mean()

    given = torch.tensor([0.3, 1, 1 - 2**-23]), torch.ones(3)
    assert "got nan" in failure(unclamped, torch.nn.functional.binary_cross_entropy, *given)


def test_a_score_that_cancels_does_not_get_the_bound_of_the_masked_ones():
    a, mask = normal(300), torch.where(torch.arange(300) < 100, 0, -1e9)
    b = torch.cat([a[:1] * (1 + 2**-22), normal(299)])

    def scores(a, b, mask):
        return a - b + mask

    wrong = failure(lambda *given: scores(*given) + torch.eye(300)[0], scores, a, b, mask)
    assert "1 of 300 wrong" in wrong


def test_values_of_the_same_distribution_are_not_taken_for_misplaced_ones():
    def wave(x, position):
        return (x * position).sin()

    given = normal(5000), torch.arange(5000.0) ** 1.5
    assert "places" not in failure(lambda x, at: wave(x, at.bfloat16().float()), wave, *given)
    assert "in the wrong places" in failure(lambda x: x.sin().flip(0), torch.sin, given[0])


def test_gradients_that_cancel_to_nothing_do_not_narrow_the_bound_of_the_rest():
    def renormalised(x):
        best = x.softmax(-1).topk(2).values
        return best / best.sum(-1, keepdim=True)

    x = (5 * normal(256, 8)).requires_grad_()
    assert_matches(lambda x: x.topk(2).values.softmax(-1), renormalised, x)


def test_a_gradient_whose_terms_cancel_exactly_may_keep_their_rounding():
    """Off the map, every bicubic tap reads the border's pixel, and their slopes sum to 0."""
    sample = partial(
        torch.nn.functional.grid_sample, mode="bicubic", padding_mode="border", align_corners=False
    )
    x, grid = normal(2, 3, 4, 5, grad=True), (2 * normal(2, 5, 5, 2)).requires_grad_()
    assert assert_matches(sample, sample, x, grid).status == "pass"
