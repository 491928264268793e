"""A page of the manual as a script, whose fenced blocks run in order in a scratch folder.

A block's first line gives its language and then its tags, which a reader does not see.

    sh, python      run. The last command must end with `status=N`, or 0, and the others with 0.
                    Python blocks share their variables, and an AssertionError is status 1.
    text            must be in the output of the block before it, where ... stands for anything.
    any, file=NAME  is added to the end of that file. A diff is applied to it.
    sh install      cannot run in a test, so its extras and make's targets need only exist.
    json report     must have the keys of a real report, which test_manual.py checks.
    needs=WHAT      runs only with that package, or with a GPU.
"""

import contextlib
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from click.testing import CliRunner
from helpers import ROOT

from roicheck.cli import main

FENCE = re.compile(r"^```(\w*)(.*)\n((?s:.*?))^```$", re.M)
CHECKED_APART = {"install", "report"}


@dataclass
class Block:
    language: str
    tags: dict[str, str]
    body: str

    @property
    def commands(self):
        return self.body.replace("\\\n", "").splitlines()


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text("utf-8")
        self.prose = FENCE.sub("", self.text)
        self.blocks = [
            Block(language, dict(tag.partition("=")[::2] for tag in tags.split()), body)
            for language, tags, body in FENCE.findall(self.text)
        ]

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    def run(self, having=None):
        """Run the page in the current folder, but for the blocks that need more than `having`."""
        shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
        variables, output = {"__name__": "__main__"}, None
        for block in self.blocks:
            if block.tags.get("needs", having) != having or block.tags.keys() & CHECKED_APART:
                output = None
            elif block.language == "text":
                assert output is not None, f"no command prints this:\n{block.body}"
                assert_shows(output, block.body)
            elif "file" in block.tags:
                save(block)
                output = None
            else:
                status, output = execute(block, variables)
                assert status == int(block.tags.get("status", 0)), f"{block.body}\n{output}"


def save(block):
    file = Path(block.tags["file"])
    if block.language == "diff":
        old, new = ("\n".join(re.findall(rf"^[ {sign}](.*)", block.body, re.M)) for sign in "-+")
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
    else:
        with file.open("a") as opened:
            opened.write(block.body)


def execute(block, variables):
    """Return a block's exit status and output."""
    if block.language == "python":
        return in_python(lambda: exec(block.body, variables))
    assert block.language == "sh", f"nothing runs this:\n{block.body}"
    *first, last = block.commands
    for command in first:
        status, output = in_shell(command)
        assert status == 0, f"{command}\n{output}"
    return in_shell(last)


def in_python(work):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            work()
        except AssertionError as error:
            return 1, f"{printed.getvalue()}{type(error).__name__}: {error}"
    return 0, printed.getvalue()


def in_shell(command):
    """Run a command. roicheck and scripts run in this process, which saves their imports."""
    match shlex.split(command, comments=True):
        case ["roicheck", *words]:
            done = CliRunner().invoke(main, words, catch_exceptions=False)
            return done.exit_code, done.output
        case ["python", "-m", package, *words]:
            done = CliRunner().invoke(import_module(f"{package}.__main__").main, words)
            return done.exit_code, done.output
        case ["python", script]:
            return in_python(lambda: runpy.run_path(script, run_name="__main__"))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def assert_shows(output, shown):
    """Ignore line breaks, rules and times, and the last digits, which vary with the processor."""

    def plain(text):
        text = re.sub(r"\b[\d.]+ ?[mµu]?s\b|─+", "", text)
        text = re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.4g}", text)
        return " ".join(text.split())

    pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
    assert re.search(pattern, plain(output)), f"the page shows\n{shown}\nbut it is\n{output}"
