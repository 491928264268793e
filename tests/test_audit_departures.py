"""`audit --against` where the first tensor to differ is not that of the wrong node."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import F32, changed, failures, node, plant, save

AUDIT = "audit model.onnx model.npz --against source.onnx"
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    plant(monkeypatch)


def test_the_second_half_of_a_split_operator(cli):
    inputs, limits = {"x": RNG.standard_normal(40, F32)}, {"low": F32(-0.5), "high": F32(0.5)}
    save([node("Clip", "x low high", "y")], inputs, limits, name="source")
    save([node("Max", "x low", "raised"), node("Min", "raised high", "y")], inputs, limits)
    assert cli(AUDIT).status == 0
    changed("y", "Max")
    ran = cli(AUDIT)
    assert (failures(ran), "matches Min, where this node is Max" in ran.text) == (["y"], True)


def corners(first=0):
    nodes = [
        node("Gather", "box first", "centre", axis=1),
        node("Gather", "box second", "width", axis=1),
        node("Mul", "width share", "half"),
        node("Sub", "centre half", "left"),
        node("Add", "centre half", "right"),
        node("Concat", "left right", "ends", axis=0),
    ]
    box = np.random.default_rng(1).standard_normal((20, 2), F32)
    return nodes, {"box": box}, {"first": np.int64(first), "second": np.int64(1), "share": F32(0.5)}


def test_a_wrong_node_that_makes_another_tensor_of_the_source(cli):
    save(*corners(), name="source")
    save(*corners())
    changed("right", "Sub")
    assert failures(cli(AUDIT)) == ["right"]
    save(*corners(first=1))
    ran = cli(AUDIT)
    assert (failures(ran), "has the constant 1" in ran.text) == (["centre"], True)


@pytest.mark.parametrize("kind", ["Abs", "Exp"])
def test_a_choice_of_all_the_rows_does_not_clear_the_node_that_made_it(cli, kind):
    nodes = [
        node("Sqrt", "areas", "sizes"),
        node("Mul", "sizes scale", "levels"),
        node("Greater", "levels limit", "is_large"),
        node("Compress", "rows is_large", "large", axis=0),
        node("Cast", "large", "same", to=TensorProto.FLOAT),
        node("Tanh", "same", "pooled"),
    ]
    inputs = {"areas": np.linspace(5, 12, 6, dtype=F32), "rows": RNG.standard_normal((6, 9), F32)}
    for name in ("source", "model"):
        save(nodes, inputs, {"scale": F32(0.7), "limit": F32(2)}, name=name)
    changed("sizes", kind)
    assert failures(cli(AUDIT)) == ["sizes"]


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"coordinate_transformation_mode": "output_half_pixel"}, "matches aligned=True"),
        ({"spatial_scale": 0.93}, "no tensor that tells these apart"),
    ],
)
def test_the_nodes_that_take_an_input_apart_are_not_blamed_for_the_operator(cli, attributes, words):
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")

    class Pool(torch.nn.Module):
        def forward(self, x, rois):
            return ops.roi_align(x, rois, 2, sampling_ratio=2, aligned=True)

    inputs = {"x": RNG.standard_normal((1, 3, 9, 9), F32)}
    inputs["rois"] = F32([[0, 0.7, 1.2, 6.1, 5.3], [0, 2.2, 0.4, 7.3, 7]])
    given = tuple(map(torch.from_numpy, inputs.values()))
    torch.export.save(torch.export.export(Pool(), given), "source.pt2")
    nodes = [
        node("Gather", "rois first", "column", axis=1),
        node("Cast", "column", "owners", to=TensorProto.INT64),
        node("Gather", "rois rest", "boxes", axis=1),
        node(
            "RoiAlign", "x boxes owners", "align", output_height=2, output_width=2, sampling_ratio=2
        ),
    ]
    save(nodes, inputs, {"first": np.int64(0), "rest": np.arange(1, 5)})
    command = AUDIT.replace("source.onnx", "source.pt2")
    assert cli(command).status == 0
    changed("align", **attributes)
    ran = cli(command)
    assert (failures(ran), words in ran.text) == (["align"], True), ran.text


@pytest.mark.parametrize(
    ("elements", "words"), [("b a", "in another order"), ("a b a", "more elements")]
)
def test_a_sequence_must_have_the_sources_elements_in_order(cli, elements, words):
    def listing(names, name):
        nodes = [
            node("Tanh", "x", "a"),
            node("Exp", "x", "b"),
            node("SequenceConstruct", names, "y"),
        ]
        save(nodes, {"x": np.linspace(-1, 1, 12, dtype=F32)}, name=name)

    listing("a b", "source")
    listing("a b", "model")
    assert cli(AUDIT).status == 0
    listing(elements, "model")
    ran = cli(AUDIT)
    assert (ran.status, words in ran.text) == (1, True), ran.text


def test_a_change_that_makes_a_node_do_nothing_is_no_cause(cli):
    inputs, nodes = {"x": RNG.random(30, F32) * 200}, [node("Div", "x most", "y")]
    save(nodes, inputs, {"most": F32(255)}, name="source")
    save(nodes, inputs, {"most": F32(256)})
    (wrong,) = (result for result in cli(AUDIT).results if result["status"] == "fail")
    assert "the source matches 255, where this node has the constant 256" in wrong["causes"]


def test_a_wrong_transpose_of_equal_axes_is_not_taken_for_a_layout(cli):
    nodes = [
        node("Transpose", "x", "moved", perm=[1, 2, 0]),
        node("Sigmoid", "moved", "shares"),
        node("Tanh", "shares", "squashed"),
        node("Mul", "squashed weights", "y"),
    ]
    given = {"x": RNG.standard_normal((4, 4, 4), F32)}, {"weights": RNG.random(4, F32)}
    for name in ("source", "model"):
        save(nodes, *given, name=name)
    changed("moved", perm=[2, 1, 0])
    assert failures(cli(AUDIT)) == ["moved"]


@pytest.mark.parametrize("keepdims", [0, 1])
def test_scores_that_tie_only_in_16_bits_may_give_another_label(cli, keepdims):
    scores = RNG.uniform(0, 0.9, (40, 8)).astype(F32)
    scores[:5, 2], scores[:5, 6] = 0.95, 0.950001
    best = node("ArgMax", "scores", "labels", axis=1, keepdims=keepdims)
    given = {"x": scores}, {"rows": RNG.standard_normal((8, 3), F32)}
    pick = node("Gather", "rows labels", "y")
    save([node("Identity", "x", "scores"), best, pick], *given, name="source")
    save([node("Cast", "x", "scores", to=TensorProto.FLOAT16), best, pick], *given)
    ran = cli(AUDIT)
    assert ran.status == 0, ran.text
    changed("labels", "ArgMin")
    assert failures(cli(AUDIT)) == ["labels"]


@pytest.mark.parametrize("form", ["triples", "boxes alone"])
def test_an_nms_that_orders_ties_otherwise_hides_no_later_fault(cli, form):
    corners = np.arange(40, dtype=F32)[:, None] * 10 + F32([0, 0, 8, 8])
    corners[30:] = corners[:10] + 1
    scores = np.repeat(np.linspace(0.9, 0.1, 20, dtype=F32), 2)
    inputs = {"boxes": corners[None], "scores": scores[None, None]}
    constants = {"most": np.int64([40]), "iou": F32([0.5]), "two": np.int64(2)}
    constants |= {"rows": RNG.standard_normal((40, 3), F32), "reverse": np.arange(40)[::-1]}
    constants |= {"last": np.int64(39), "ends": np.int64([0, 0, 39]), "signs": np.int64([1, 1, -1])}
    backwards = [
        node("Gather", "boxes reverse", "turned_boxes", axis=1),
        node("Gather", "scores reverse", "turned_scores", axis=2),
        node("NonMaxSuppression", "turned_boxes turned_scores most iou", "turned"),
    ]
    column = node("Gather", "kept two", "at", axis=1)
    if form == "triples":
        backwards += [node("Mul", "turned signs", "less"), node("Add", "less ends", "kept"), column]
    else:
        backwards += [node("Gather", "turned two", "less", axis=1), node("Sub", "last less", "at")]
    head = [node("Gather", "rows at", "picked"), node("Tanh", "picked", "y")]
    save([*backwards, *head], inputs, constants, name="source")
    nms = node("NonMaxSuppression", "boxes scores most iou", "kept")
    save([nms, column, *head], inputs, constants)
    ran = cli(AUDIT)
    assert ran.status == 0, ran.text
    changed("y", "Sigmoid")
    assert failures(cli(AUDIT)) == ["y"]
    save([nms, column, *head], inputs, constants | {"iou": F32([0.7])})
    assert failures(cli(AUDIT)) == ["kept"]


def test_saturated_scores_may_give_another_label(cli):
    inputs = {"x": RNG.standard_normal((4, 200), F32) * 6}
    scores, best = node("Sigmoid", "x", "wide"), node("ArgMax", "scores", "y", axis=1)
    save([scores, node("Identity", "wide", "scores"), best], inputs, name="source")
    save([scores, node("Cast", "wide", "scores", to=TensorProto.FLOAT16), best], inputs)
    ran = cli(AUDIT)
    assert ran.status == 0, ran.text


def test_other_boxes_with_the_same_scores_are_no_tie(cli):
    corners = np.arange(60, dtype=F32)[:, None] + F32([0, 0, 8, 8])
    inputs = {"boxes": corners[None], "scores": np.full((1, 1, 60), 0.7, F32)}
    nms, most = node("NonMaxSuppression", "boxes scores most iou", "y"), np.int64([10])
    save([nms], inputs, {"most": most, "iou": F32([0.1])}, name="source")
    save([nms], inputs, {"most": most, "iou": F32([0.9])})
    assert failures(cli(AUDIT)) == ["y"]


def test_a_step_that_is_left_out_is_named_though_no_related_operator_fits(cli):
    inputs = {"x": np.linspace(-2, 2, 30, dtype=F32)}
    nodes = [node("Tanh", "x", "a"), node("Softsign", "a", "b"), node("Exp", "b", "y")]
    for name in ("source", "model"):
        save(nodes, inputs, name=name)
    changed("b", "Identity")
    ran = cli(AUDIT)
    assert (failures(ran), "it leaves out a step" in ran.text) == (["b"], True), ran.text
