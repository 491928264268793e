"""`audit --against`: the layout of outputs, the decisions of If and Loop, and slight changes."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import F32, failures, graph, node, plant, save

AUDIT = "audit model.onnx model.npz --against source.onnx"
X = np.random.default_rng(0).standard_normal((2, 3, 4, 5), F32)
LAST, FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    plant(monkeypatch)


@pytest.mark.parametrize(
    ("middle", "status", "words"),
    [
        (node("Transpose", "sin", "moved", perm=[1, 0, 2, 3]), 1, "its shape is (3, 2, 4, 5)"),
        (node("Flatten", "sin", "moved"), 1, "its shape is (2, 60)"),
        (node("Transpose", "sin", "moved", perm=LAST), 3, "y has its channels last"),
    ],
)
def test_an_output_in_another_layout_is_no_pass(cli, middle, status, words):
    save([node("Sin", "x", "sin"), node("Exp", "sin", "y")], {"x": X}, name="source")
    save([node("Sin", "x", "sin"), middle, node("Exp", "moved", "y")], {"x": X})
    ran = cli(AUDIT)
    named = ["moved"] * (status == 1)
    assert (ran.status, failures(ran), words in ran.text) == (status, named, True), ran.text


@pytest.mark.parametrize("rows", [4, 3])
def test_a_model_with_its_channels_last_at_both_ends_passes_with_a_note(cli, rows):
    corner = {"starts": np.int64([0, 0]), "ends": np.int64([rows, rows]), "axes": np.int64([2, 3])}
    save([node("Slice", "x starts ends axes", "y")], {"x": X}, corner, name="source")
    nodes = [
        node("Transpose", "x", "first", perm=FIRST),
        node("Slice", "first starts ends axes", "s"),
    ]
    save([*nodes, node("Transpose", "s", "y", perm=LAST)], {"x": X.transpose(LAST)}, corner)
    ran = cli(AUDIT)
    assert (ran.status, "y has its channels last" in ran.text) == (0, True), ran.text


def test_a_swapped_concat_that_undoes_a_split_is_named(cli):
    for name, halves in (("source", "b a"), ("model", "a b")):
        nodes = [
            node("Split", "x", "a b", axis=2, num_outputs=2),
            node("Concat", halves, "cat", axis=2),
        ]
        save(
            [*nodes, node("Softplus", "cat", "soft"), node("Neg", "soft", "y")], {"x": X}, name=name
        )
    ran = cli(AUDIT)
    assert (failures(ran), "inputs 0 and 1 swapped" in ran.text) == (["cat"], True), ran.text


@pytest.mark.parametrize("measure", ["ReduceMax", "Size"])
def test_a_wrong_condition_is_named_and_not_the_branch(cli, measure):
    zero = {"zero": np.int64(0) if measure == "Size" else F32(0)}
    for name, comparison, inner in [
        ("source", "Greater", "Sin"),
        ("model", "Less", "Sin"),
        ("branch", "Greater", "Tanh"),
    ]:
        choice = {"then_branch": graph([node(inner, "x", "inner")], {}, "inner")}
        choice["else_branch"] = graph([node("Cos", "x", "other")], {}, "other")
        nodes = [node(measure, "x", "most"), node(comparison, "most zero", "is_so")]
        nodes += [node("Squeeze", "is_so", "one"), node("If", "one", "if", **choice)]
        save([*nodes, node("Exp", "if", "y")], {"x": X}, zero, name=name)
    ran = cli(AUDIT)
    assert (failures(ran), "the other branch of if" in ran.text) == (["is_so"], True), ran.text
    assert failures(cli(AUDIT.replace("model", "branch"))) == ["inner"]


@pytest.mark.parametrize(
    ("trips", "below", "named", "words"),
    [
        (1, 9, "loop", "more trips where loop makes 1"),
        (5, 9, "loop", "3 trips where loop makes 5"),
        (9, 3, "goes_on #3", "3 trips where loop makes 4"),
    ],
)
def test_a_wrong_number_of_trips_is_named(cli, trips, below, named, words):
    ports = {"trip": TensorProto.INT64, "going": TensorProto.BOOL, "carried": TensorProto.FLOAT}
    body = [node("Less", "trip below", "goes_on"), node("Cos", "carried", "next")]
    nodes = [node("Loop", "trips yes x", "loop", body=graph(body, ports, "goes_on next"))]
    for name, counts in (("source", (3, 9)), ("model", (trips, below))):
        constants = dict(zip(("trips", "below"), np.int64(counts), strict=True)) | {"yes": True}
        save([*nodes, node("Exp", "loop", "y")], {"x": X}, constants, name=name)
    ran = cli(AUDIT)
    assert (failures(ran), words in ran.text) == ([named], True), ran.text


def test_a_wrong_epsilon_is_named_though_it_stays_within_the_bound(cli):
    x, ones = np.random.default_rng(0).standard_normal((8, 64), F32), {"w": np.ones(64, F32)}
    for name, epsilon in (("source", 1e-5), ("model", 1e-6)):
        save([node("LayerNormalization", "x w", "y", epsilon=epsilon)], {"x": x}, ones, name=name)
    ran = cli(AUDIT)
    assert (failures(ran), "matches epsilon=1e-05" in ran.text) == (["y"], True), ran.text


@pytest.mark.parametrize(
    ("kind", "epsilon", "named"),
    [("Add", 1e-6, []), ("Sub", 1e-6, ["sum"]), ("Add", 3e-6, ["sum"]), ("Add", 0, ["sum"])],
)
def test_a_wrong_epsilon_of_a_split_normalisation_is_named(cli, kind, epsilon, named):
    x = np.random.default_rng(0).standard_normal((8, 64), F32) * 0.7
    for name, adding, number in (("source", "Add", 1e-6), ("model", kind, epsilon)):
        nodes = [node("Mul", "x x", "squares"), node("ReduceMean", "squares axes", "mean")]
        nodes += [node(adding, "mean epsilon", "sum"), node("Sqrt", "sum", "root")]
        constants = {"epsilon": F32(number), "axes": np.int64([1])}
        save([*nodes, node("Div", "x root", "y")], {"x": x}, constants, name=name)
    ran = cli(AUDIT)
    assert (failures(ran), "the source adds 1e-06" in ran.text) == (named, bool(named)), ran.text
