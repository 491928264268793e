"""Pairing a model's outputs with its source's. A caller takes them by name or by position."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from roicheck.commands.audit.counterparts import Made, Matcher
from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.source import Tensor
from roicheck.commands.audit.whole_run import NAME, TYPE
from roicheck.commands.recording.onnx_graph import Runner, Value
from roicheck.core.results import Check, Result
from roicheck.errors import FallsBack, Skip, some


@dataclass
class Outputs:
    unmade: list[Tensor]  # the source's that are none of the model's
    differing: list[Made] = field(default_factory=list)  # the model's that are to blame for that
    misnamed: list[str] = field(default_factory=list)
    misplaced: list[str] = field(default_factory=list)

    def objection(self, judge: Judge) -> Result | None:
        """What is wrong with the outputs of a model that has no wrong node."""
        if self.misnamed:
            said = f"the outputs are mixed up: {some(self.misnamed, 3)}"
            check = Check("reference", "out", "fail", message=said, code="wrong_values")
            result = replace(judge.unjudged(TYPE, NAME, Skip()), notes=[], checks=[check])
            return replace(result, status="fail", symptom=said, causes=[said], diagnosis=[said])
        if self.unmade:
            makers = some([tensor.maker for tensor in self.unmade], 3)
            said = f"no output of the model agrees with the source's from {makers}"
        elif self.misplaced:
            said = f"the outputs are in another order: {some(self.misplaced, 3)}"
        else:
            return None
        return judge.unjudged(TYPE, NAME, FallsBack(said))


def paired(matcher: Matcher, runner: Runner) -> Outputs:
    source, outputs = matcher.source, Outputs(list(matcher.source.outputs))
    parts = [(name, value) for name, output in runner.outputs.items() for value in _parts(output)]
    names = {tensor: name for name, tensors in source.named.items() for tensor in tensors}
    is_by_position = len(parts) == len(source.outputs)
    for at, (name, value) in enumerate(parts):
        own = source.named.get(name, source.outputs[at : at + 1] if is_by_position else [])
        match = matcher.find(TYPE, name, value, among=[t for t in own if t in outputs.unmade])
        if not match and (match := matcher.find(TYPE, name, value, among=outputs.unmade)):
            if name in source.named:
                outputs.misnamed.append(f"{name} holds the source's {names[match.tensor]}")
            elif own:
                theirs = source.outputs.index(match.tensor)
                outputs.misplaced.append(f"output {at} ({name}) is the source's output {theirs}")
        if match:
            outputs.unmade.remove(match.tensor)
        elif value.is_live:
            outputs.differing += matcher.parents(value)
    # An output that is some inner tensor of the source is to blame only if no other is.
    unknown = [made for made in outputs.differing if not made.counterpart]
    outputs.differing = (unknown or outputs.differing) if outputs.unmade else []
    return outputs


def _parts(output: Value | None) -> Iterator[Value]:
    if output and isinstance(output.data, list):
        for at in range(len(output.data)):
            yield Value.of(lambda arrays, at=at: arrays[at], output)
    elif output:
        yield output
