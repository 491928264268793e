"""Saving a wrong node as a case that replays alone."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.results import Result
from roicheck.host import files

if TYPE_CHECKING:
    from roicheck.commands.recording.onnx_model import Model
    from roicheck.commands.recording.onnx_steps import Step

_MOST_SAVED = 3  # of each type of node


@dataclass
class Saver:
    """Writes the first few wrong nodes of each type to a folder, if there is one."""

    folder: Path | None
    options: Sequence[str] = ()  # those that a replay needs
    _saved: Counter[str] = field(default_factory=Counter)

    def onnx_nodes(
        self, result: Result, model: "Model", steps: Sequence["Step"], source: Array | None = None
    ) -> None:
        """Save some steps as a model with its inputs. `source` is what the last should give."""
        if not (stem := self._stem(result)):
            return
        from onnx import helper

        made = {name for step in steps for name in step.outputs}
        given = {n: v for step in steps for n, v in step.inputs.items() if n not in made}
        feeds = {
            n: v.data for n, v in given.items() if v.is_live and isinstance(v.data, np.ndarray)
        }
        nodes, constants = [step.node for step in steps], dict[str, Array]()
        for name in given.keys() - feeds.keys():
            if isinstance(data := given[name].data, list):
                constants |= (parts := {f"{name}[{at}]": x for at, x in enumerate(data)})
                nodes.insert(0, helper.make_node("SequenceConstruct", [*parts], [name]))
            else:
                constants[name] = data
        part = model.of_nodes(nodes, feeds, constants, steps[-1].outputs)
        words = [_write(f"{stem}.onnx", part.SerializeToString())]
        words += [_write_arrays(f"{stem}.npz", feeds)] if feeds else []
        if source is not None:
            node = helper.make_node("Identity", ["recorded"], ["source"], "the source")
            other = model.of_nodes([node], feeds, {"recorded": source}, ["source"])
            words += ["--against", _write(f"{stem}.source.onnx", other.SerializeToString())]
        self._note(result, words)

    def torch_call(self, result: Result, record: bytes, script: str) -> None:
        """Save a call's record, and a script that makes the call again."""
        if stem := self._stem(result):
            self._note(result, [_write(f"{stem}.call", record)])
            again = self.command(["--", _write(f"{stem}.py", script.encode())])
            result.notes.append(f"to call the kernel again on those inputs: {again}")

    def command(self, words: Sequence[str]) -> str:
        return shlex.join(["roicheck", "audit", *self.options, *words])

    def _stem(self, result: Result) -> Path | None:
        self._saved[result.op] += 1
        if not self.folder or self._saved[result.op] > _MOST_SAVED:
            return None
        return self.folder / f"{files.slug(result.op)}.{files.slug(result.case)}"

    def _note(self, result: Result, words: list[str]) -> None:
        result.notes.append(f"saved as {words[0]}")
        result.replay = self.command(words)


def _write(name: str, content: bytes) -> str:
    with files.replacing(Path(name)) as partial:
        partial.write_bytes(content)
    return name


def _write_arrays(name: str, arrays: Arrays) -> str:
    plain: Any = {
        n: x.astype(np.float32) if dtypes.is_extension(x.dtype) else x for n, x in arrays.items()
    }
    with files.replacing(Path(name)) as partial, partial.open("wb") as file:
        np.savez(file, **plain)
    return name
