"""A stored answer saves time, and can never change a verdict."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from helpers import standard

from roicheck.ops import TARGETS
from roicheck.references import formula, stored

TARGET = TARGETS["roi_align_grad"]


@pytest.fixture(autouse=True)
def storing(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(formula, "remembered", stored.remembered)


@pytest.fixture
def computed(monkeypatch):
    """The cases whose answers were worked out."""
    cases, reference = [], type(TARGET.op.reference)
    gradient = reference.gradient

    def counted(self, case, *how):
        cases.append(case)
        return gradient(self, case, *how)

    monkeypatch.setattr(reference, "gradient", counted)
    return cases


def answer(case, target=TARGET, convention=None, precision=None):
    reference = target.op.reference
    return reference.answer(target, case, convention or reference.default_convention, precision, 0)


def entries():
    return [*stored.folder().glob("*")]


@pytest.mark.parametrize("name", TARGETS)
def test_a_stored_answer_is_the_one_that_was_worked_out(name):
    target = TARGETS[name]
    case = standard(f"{target.op.name}/{next(iter(target.op.samples.cases))}")
    first, again = answer(case, target), answer(case, target)
    assert len(entries()) == 1
    for output, expected in first.items():
        np.testing.assert_array_equal(again[output].value, expected.value, strict=True)
        np.testing.assert_array_equal(again[output].bound, expected.bound, strict=True)
        assert type(again[output].freedom) is type(expected.freedom)


def test_only_the_same_question_to_the_same_code_is_not_worked_out_again(computed, monkeypatch):
    case = standard("roi_align/simple")
    answer(case)
    answer(case)
    assert len(computed) == 1
    answer(case.with_inputs(grad_out=-case.inputs["grad_out"]))
    answer(case.with_attrs(aligned=not case.attrs["aligned"]))
    answer(case, convention="torchvision")
    monkeypatch.setattr(stored, "_code_digest", lambda: "edited")
    answer(case)
    assert len(computed) == 5
    answer(case, precision="tf32")
    assert len(entries()) == 6


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-99] + b"\1" + b[-98:], lambda b: b""]
)
def test_a_damaged_entry_is_worked_out_again(computed, damage):
    case = standard("roi_align/simple")
    right = pickle.dumps(answer(case)["grad_x"].value)
    (entry,) = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert pickle.dumps(answer(case)["grad_x"].value) == right
    assert len(computed) == 2


def test_nothing_of_a_users_own_case_is_stored():
    for name in ("model/layer1", "model/simple", "roi_align/custom"):
        answer(replace(standard("roi_align/simple"), id=name))
    assert not entries()


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "roicheck").touch()
    assert answer(standard("roi_align/simple"))["grad_x"].value.any()


def test_a_full_cache_is_emptied(monkeypatch):
    monkeypatch.setattr(stored, "_MOST_BYTES", 10)
    stored.folder().mkdir(parents=True)
    (stored.folder() / "old").write_bytes(bytes(11))
    answer(standard("roi_align/simple"))
    assert [entry.name == "old" for entry in entries()] == [False]
