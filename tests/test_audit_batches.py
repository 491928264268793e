"""`audit` on a back end that compiles slowly, and so gets many nodes in one model."""

import numpy as np
import pytest
from onnx_models import F32, altered, detector, failures, node, plant, save

from roicheck.errors import FallsBack
from roicheck.runtime.frameworks import models

AUDIT = "audit model.onnx model.npz"
X = np.random.default_rng(0).standard_normal((6, 8), F32)
CHAIN = [node("Neg", "x", "neg"), node("Relu", "neg", "relu"), node("Add", "relu x", "sum")]


@pytest.fixture(autouse=True)
def slow_compiler(monkeypatch):
    monkeypatch.setattr(models.BackEnd, "compiles_slowly", property(lambda self: True))


def test_every_node_is_judged_with_few_compilations_and_none_can_fuse(cli, monkeypatch):
    graphs = []
    save(*(parts := detector()))
    plant(monkeypatch, graphs.append)
    ran = cli(AUDIT)
    passed = [result["case"] for result in ran.results if result["status"] == "pass"]
    assert (ran.status, passed) == (0, [*(each.name for each in parts[0]), "outputs"])
    assert [len(each.node) for each in graphs] == [1, 3, 2, 3, 1, 10]
    for batch in graphs[:-1]:
        made = {name for each in batch.node for name in each.output}
        assert made.isdisjoint(name for each in batch.node for name in each.input)


def test_the_nodes_after_a_wrong_one_get_what_it_really_gave(cli, monkeypatch):
    save(CHAIN, {"x": X})
    plant(monkeypatch, altered("neg", "Abs"))
    assert failures(cli(AUDIT)) == ["neg"]


def test_a_refusal_is_that_of_one_node(cli, monkeypatch):
    def refuse(graph):
        if any(each.op_type == "Relu" for each in graph.node):
            raise FallsBack("no Relu")

    save(CHAIN, {"x": X})
    plant(monkeypatch, refuse)
    ran = cli(AUDIT)
    assert (ran.status, [r["status"] for r in ran.results]) == (3, ["pass", "skip", "pass", "skip"])
