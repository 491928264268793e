"""Packages import one way, and generic code names no built-in operator."""

import ast
from pathlib import Path

import pytest

import roicheck
from roicheck.core.model import Operator
from roicheck.ops import REGISTRY

PACKAGE = Path(roicheck.__file__).parent
# Each may import those before it. docs/architecture.md has them in the same order.
LAYERS = (
    *("errors", "host", "core", "references", "mutants", "declare", "ops"),
    *("kernel_math", "cpu", "cuda", "emulator", "runtime", "fixtures", "checks", "report"),
    *("commands", "cli", "matching", "api", "kernels"),
)


def sources(layer):
    return [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]


def nodes(layer):
    for path in sources(layer):
        yield from ((path, node) for node in ast.walk(ast.parse(path.read_bytes())))


def imports(layer):
    """Each layer that a layer imports, even inside a function, with one file that does so."""
    found = {}
    for path, node in nodes(layer):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, name, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "roicheck" and name in LAYERS and name != layer:
                    found[name] = path
    return found


def test_every_package_has_a_layer():
    modules = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {name.removesuffix(".py") for name in modules} == {*LAYERS, "__init__", "__main__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_earlier_ones(layer):
    earlier = LAYERS[: LAYERS.index(layer)]
    assert not {name: path for name, path in imports(layer).items() if name not in earlier}


def test_the_emulator_knows_nothing_of_operators():
    assert imports("emulator").keys() == {"errors", "host"}


@pytest.mark.parametrize("layer", ["cpu", "cuda", "kernel_math"])
def test_the_kernels_share_nothing_with_the_references(layer):
    assert imports(layer).keys() <= {"errors", "kernel_math"}


@pytest.mark.parametrize(
    "layer", ["core", "references", "mutants", "declare", "fixtures", "checks", "report"]
)
def test_generic_code_names_no_operator_and_no_box(layer):
    names = {op.name for op in REGISTRY.builtin} | {"rois", "batch_index", "boxes"}
    constants = (node for node in nodes(layer) if isinstance(node[1], ast.Constant))
    assert not [(path, node.value) for path, node in constants if node.value in names]


def test_an_operator_is_a_record_and_not_a_base_class():
    assert not Operator.__subclasses__()
