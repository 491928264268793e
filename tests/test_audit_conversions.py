"""`audit --against`: a model beside the ONNX model or the torch program that it was made from."""

import shlex

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import F32, changed, detector, failures, node, plant, save

AUDIT = "audit model.onnx model.npz --against source.onnx"
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    plant(monkeypatch)


def converted():
    """The detector with other names, a split Gemm, and its sum in another layout."""
    nodes, inputs, constants = detector()
    nodes[8:9] = [node("MatMul", "flatten w2", "product"), node("Add", "product b2", "gemm")]
    nodes[4:5] = [
        *(
            node("Transpose", name, f"{name}_last", perm=[0, 2, 3, 1])
            for name in ("resize", "conv1")
        ),
        node("Add", "resize_last conv1_last", "add_last"),
        node("Transpose", "add_last", "add", perm=[0, 3, 1, 2]),
    ]
    made = {name for each in nodes for name in each.output}
    for each in nodes:
        for names in (each.input, each.output):
            names[:] = [name.upper() if name in made else name for name in names]
    return nodes, inputs, constants


def test_a_sound_conversion_passes(cli):
    save(*detector(), name="source")
    save(*converted())
    ran = cli(AUDIT)
    unjudged = [result["case"] for result in ran.results if result["status"] != "pass"]
    assert (ran.status, unjudged, "agreement resumes" in ran.text) == (0, ["product"], True)


@pytest.mark.parametrize(
    ("name", "kind", "attributes", "words"),
    [
        ("resize", None, {"mode": "linear"}, "the source matches mode=nearest"),
        ("align", None, {"coordinate_transformation_mode": "output_half_pixel"}, "aligned=True"),
        ("pool", None, {"strides": [2, 1]}, "the source matches strides=(2, 2)"),
        ("transpose", None, {"perm": [0, 3, 2, 1]}, "the source matches perm=(0, 2, 3, 1)"),
        ("add_last", "Sub", {}, "differs from that of Add add"),
        ("relu", "Identity", {}, "the source matches Relu, where this node is Identity"),
    ],
)
def test_the_node_that_was_changed_is_named(cli, name, kind, attributes, words):
    save(*detector(), name="source")
    save(*converted())
    changed(name, kind, **attributes)
    ran = cli(f"{AUDIT} --save wrong")
    assert (ran.status, failures(ran), words in ran.text) == (1, [name], True), ran.text
    replay = shlex.split(next(result["replay"] for result in ran.results if result["replay"]))
    again = cli(" ".join(replay[1:]))
    assert (replay[2].startswith("wrong/"), again.status) == (True, 1), again.text


def test_a_wrong_constant_picks_the_culprit_within_a_split_operator(cli):
    save(*detector(), name="source")
    nodes, inputs, constants = converted()
    save(nodes, inputs, constants | {"b2": constants["b2"] * F32(1.01)})
    ran = cli(AUDIT)
    assert (failures(ran), "tells these apart: product, gemm" in ran.text) == (["gemm"], True)


def test_a_missing_node_is_named_at_the_next_and_a_missing_end_fails(cli):
    save(*detector(), name="source")
    nodes, inputs, constants = detector()
    save(nodes[:-1], inputs, constants)
    assert failures(cli(AUDIT)) == ["gemm"]
    nodes[2].input[0] = "conv1"
    save([nodes[0], *nodes[2:]], inputs, constants)
    ran = cli(AUDIT)
    assert (failures(ran), "the model lacks Relu relu" in ran.text) == (["pool"], True), ran.text


def test_an_output_that_the_model_lacks_makes_the_audit_incomplete(cli):
    save(*detector(), outputs="scores add", name="source")
    save(*detector())
    ran = cli(AUDIT)
    assert (ran.status, "agrees with the source's from Add add" in ran.text) == (3, True)


@pytest.mark.parametrize("narrow", ["float16", "int8"])
def test_a_narrower_model_agrees_until_it_is_changed(cli, narrow):
    x, w = RNG.standard_normal((16, 32), F32), RNG.standard_normal((32, 32), F32) / 6
    rest = [node("Gemm", "given w", "gemm"), node("Tanh", "gemm", "y")]
    save([node("Identity", "x", "given"), *rest], {"x": x}, {"w": w}, name="source")
    if narrow == "float16":
        first, constants = (
            [node("Cast", "x", "given", to=TensorProto.FLOAT16)],
            {"w": w.astype(narrow)},
        )
    else:
        first = [node("QuantizeLinear", "x s z", "q"), node("DequantizeLinear", "q s z", "given")]
        constants = {"w": w, "s": F32(0.035), "z": np.int8(0)}
    save([*first, *rest], {"x": x}, constants)
    assert cli(AUDIT).status == 0
    changed("gemm", alpha=1.25)
    assert failures(cli(AUDIT)) == ["gemm"]


def test_a_torch_program_with_a_folded_batch_norm(cli):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 3, bias=False), torch.nn.BatchNorm2d(4), torch.nn.GELU()
    module, x = torch.nn.Sequential(*layers), torch.randn(2, 3, 8, 8)
    module(x + 1)
    torch.export.save(torch.export.export(module.eval(), (x,)), "source.pt2")
    folded = torch.nn.utils.fuse_conv_bn_eval(*layers[:2])
    constants = {name: p.detach().numpy() for name, p in folded.named_parameters()}
    save(
        [node("Conv", "x weight bias", "conv"), node("Gelu", "conv", "gelu")],
        {"x": x.numpy()},
        constants,
    )
    command = AUDIT.replace("source.onnx", "source.pt2")
    assert cli(command).status == 0
    changed("gelu", approximate="tanh")
    ran = cli(command)
    assert failures(ran) == ["gelu"]
    assert "that of aten.gelu in 2" in ran.text
    assert "the source matches approximate=none" in ran.text


def test_ties_in_a_topk_follow_the_source_and_a_wrong_topk_is_named(cli):
    inputs = {"x": RNG.permutation(np.repeat(RNG.standard_normal(10, F32), 2))}
    constants = {"k": np.int64([12]), "rows": RNG.standard_normal((20, 3), F32)}
    constants |= {"reverse": np.arange(20)[::-1], "last": np.int64(19)}
    pick = node("Gather", "rows indices", "y")
    backwards = [node("Gather", "x reverse", "reversed"), node("TopK", "reversed k", "top at")]
    save([*backwards, node("Sub", "last at", "indices"), pick], inputs, constants, name="source")
    save([node("TopK", "x k", "top indices"), pick], inputs, constants)
    assert cli(AUDIT).status == 0
    changed("top", largest=0)
    ran = cli(AUDIT)
    assert (failures(ran), "the source matches largest=1" in ran.text) == (["top"], True), ran.text


def test_outputs_that_agree_by_chance_vouch_for_nothing(cli):
    nodes, inputs, constants = detector()
    nodes.append(node("IsNaN", "scores", "is_nan"))
    save(nodes, inputs, constants, name="source")
    save(nodes, inputs, constants)
    assert cli(AUDIT).status == 0
    changed("resize", mode="linear")
    assert cli(AUDIT).status == 3


def test_a_wrong_layout_that_stops_the_run_is_named(cli):
    nodes = [node("Transpose", "x", "turned", perm=[1, 0]), node("MatMul", "turned w", "y")]
    given = {"x": RNG.standard_normal((4, 6), F32)}, {"w": RNG.standard_normal((4, 3), F32)}
    save(nodes, *given, name="source")
    save(nodes, *given)
    changed("turned", perm=[0, 1])
    assert failures(cli(AUDIT)) == ["turned"]


def test_a_mask_of_the_lowest_number_agrees_with_one_of_infinity(cli):
    nodes = [node("Where", "is_seen x fill", "masked"), node("Softmax", "masked", "y")]
    inputs = {"x": RNG.standard_normal((6, 6), F32), "is_seen": np.tri(6, dtype=bool)}
    save(nodes, inputs, {"fill": F32(-np.inf)}, name="source")
    save(nodes, inputs, {"fill": np.finfo(F32).min})
    changed("y", "LogSoftmax")
    assert failures(cli(AUDIT)) == ["y"]


def test_outputs_must_keep_their_names_or_else_their_order(cli):
    inputs = {"x": RNG.standard_normal((4, 6), F32)}
    save([node("Sin", "x", "a"), node("Cos", "x", "b")], inputs, outputs="a b", name="source")
    for sine, cosine, outputs, status, words in [
        ("a", "b", "b a", 0, "3 passed"),
        ("c", "d", "c d", 0, "3 passed"),
        ("b", "a", "a b", 1, "a holds the source's b"),
        ("c", "d", "d c", 3, "output 0 (d) is the source's output 1"),
    ]:
        save([node("Sin", "x", sine), node("Cos", "x", cosine)], inputs, outputs=outputs)
        ran = cli(AUDIT)
        assert (ran.status, words in ran.text) == (status, True), ran.text


def test_a_small_change_is_named_though_later_bounds_outgrow_it(cli):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.standard_normal((8, 16)).astype(np.float16) / 2}
    nodes = [node("Mul", "x scale", "scaled"), node("Softmax", "scaled", "weights")]
    nodes += [node("CumSum", "weights one", "sums"), node("Tanh", "sums", "y")]
    save(nodes, inputs, {"scale": np.float16(0.35), "one": np.int64(1)}, name="source")
    save(nodes, inputs, {"scale": np.float16(0.343), "one": np.int64(1)})
    assert failures(cli(AUDIT)) == ["scaled"]


def test_a_small_factor_that_has_only_moved_is_no_change(cli):
    inputs, w = {"x": RNG.standard_normal((8, 16), F32)}, RNG.standard_normal((16, 4), F32)
    nodes = [node("Mul", "x scale", "scaled"), node("MatMul", "scaled w", "y")]
    save(nodes, inputs, {"scale": F32(0.35), "w": w}, name="source")
    save(nodes, inputs, {"scale": F32(0.35 / 1.02), "w": w * F32(1.02)})
    assert cli(AUDIT).status == 0


def test_a_source_that_takes_other_inputs_is_named(cli):
    save([node("Neg", "x", "y")], {"x": np.ones(3, F32)}, name="source")
    save([node("Neg", "x", "y")], {"x": np.ones(4, F32)})
    ran = cli(AUDIT)
    assert (ran.status, "source.onnx cannot run on these inputs" in ran.text) == (2, True)


def test_one_wrong_weight_is_named_though_later_bounds_outgrow_it(cli):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((8, 64), F32), rng.standard_normal((64, 64), F32) / 8
    nodes = [node("MatMul", "x first", "h0"), node("Mul", "h0 gate", "h1")]
    nodes += [node("MatMul", f"h{at} w", f"h{at + 1}") for at in range(1, 9)]
    constants = {"w": w, "gate": F32([0.001, *[1] * 63]), "first": w.copy()}
    save(nodes, {"x": x}, constants, name="source")
    constants["first"][0, 0] += 0.1
    save(nodes, {"x": x}, constants)
    ran = cli(AUDIT)
    assert (failures(ran), "agreement resumes" in ran.text) == (["h0"], True), ran.text
