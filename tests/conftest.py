import os

# The tests share few cores, on which idle threads would spin. Libraries read this as they load.
os.environ["OMP_NUM_THREADS"] = "1"

import functools
import gc
import json
import sys
import textwrap
import warnings
from copy import deepcopy
from dataclasses import dataclass, replace
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from declarations import RIGHT, SCALED_TANH, write

from roicheck import Unavailable
from roicheck.checks.diagnosis import search
from roicheck.cli import main
from roicheck.core.request import Request
from roicheck.fixtures import suites
from roicheck.fixtures.read import read_standard_case
from roicheck.host import environment
from roicheck.runtime import opening
from roicheck.runtime.loading import load
from roicheck.runtime.worker.client import Worker


def pytest_collection_finish():
    gc.freeze()  # spares every collection a walk through torch, Numba and ONNX


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Keep a run in one process unless it has --jobs, since the other cores run other tests."""
    monkeypatch.setattr(environment, "cores", lambda: 1)


@pytest.fixture(autouse=True, scope="session")
def standard_suite_is_read_once():
    known = {}

    def read(file, name, op):
        if (key := (file.filename, name, op)) not in known:
            known[key] = read_standard_case(file, name, op)
        case = known[key]
        return replace(case, inputs=deepcopy(case.inputs), expected=deepcopy(case.expected))

    with patch.object(suites, "read_standard_case", read):
        yield


@pytest.fixture
def short_search(monkeypatch):
    """For tests that need no cause, since the search for one takes seconds on a large call."""
    monkeypatch.setattr(search, "_BUDGET", 2e8)


@pytest.fixture
def in_process(request, monkeypatch, tmp_path):
    """Load kernels here, which saves starting a worker. A test marked `worker` still starts one."""

    def forget_the_tests_modules():
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]

    def start(source, timeout, variables, resources):
        if source.device != "cpu" or source.record or variables:
            return Worker(source, timeout, variables, resources)
        with resources, monkeypatch.context() as loading:
            loading.setattr(sys, "path", sys.path.copy())
            loading.setattr(sys, "dont_write_bytecode", True)  # tests edit a file within a second
            resources.callback(forget_the_tests_modules)
            return load(source)

    if not request.node.get_closest_marker("worker"):
        # A kernel's warnings would stay in its worker.
        warnings.filterwarnings("ignore", category=RuntimeWarning)
        monkeypatch.setattr(opening, "Worker", start)


@functools.cache
def missing_gpu():
    try:
        opening.start(Request(device="cuda")).close()
    except Unavailable as reason:
        return str(reason)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        pytest.skip(missing_gpu())


@pytest.fixture
def without_gpu():
    if not missing_gpu():
        pytest.skip("there is a GPU")


@dataclass
class Ran:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def text(self):
        """Everything printed, without the terminal's line breaks."""
        return " ".join((self.out + self.err).split())

    @property
    def results(self):
        return self.report["results"]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder. A bug of ours fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        words = [*command.split(), *map(str, more)]
        report = tmp_path / "last-report.json"
        report.unlink(missing_ok=True)
        if words[0] in ("run", "gate", "bench", "selftest", "fuzz"):
            words += ["--json", str(report)]
        if words[0] == "audit":
            words[1:1] = ["--json", str(report)]
        done = CliRunner().invoke(main, words, catch_exceptions=False)
        assert "a bug in roicheck" not in done.stderr, f"status {done.exit_code}: {done.stderr}"
        parsed = json.loads(report.read_text()) if report.exists() else None
        return Ran(done.exit_code, done.stdout, done.stderr, parsed)

    return run


@pytest.fixture
def plugin(tmp_path):
    """Writes a plug-in. In it, `right(name, **arguments)` is the reference's answer."""
    preamble = """
        import os, signal, sys, time
        import numpy as np
        from roicheck.ops import TARGETS
        from roicheck.core.validation import make_case

        def right(name, **given):
            target = TARGETS[name]
            inputs = {key: given.pop(key) for key in target.inputs}
            case = make_case("", target.op, given, inputs)
            outputs = tuple(target.compute(case, target.op.reference.default_convention).values())
            return outputs if len(outputs) > 1 else outputs[0]
    """

    def written(source, name="kernels.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(preamble) + textwrap.dedent(source))
        return path

    return written


@pytest.fixture
def declared(cli):
    """Runs a command on a declaration and a kernel, in ops.py and kernel.py."""

    def run(command, kernel=RIGHT, operators=SCALED_TANH):
        write("ops.py", operators)
        if kernel:
            write("kernel.py", kernel)
        return cli(command, "--operators", "ops.py", *["--impl", "kernel.py"] * bool(kernel))

    return run
