import functools
import json
import textwrap
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from roicheck import Unavailable
from roicheck.cli import main
from roicheck.core.request import Request
from roicheck.runtime.opening import start


@functools.cache
def missing_gpu():
    try:
        start(Request(device="cuda")).close()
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

    def write(source, name="kernels.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(preamble) + textwrap.dedent(source))
        return path

    return write
