"""Auditing a back end: each node of an ONNX model is judged on the inputs that it really got."""

from collections.abc import Generator

from roicheck.commands.audit import whole_run
from roicheck.commands.audit.judge import IS_RANDOM, Judge
from roicheck.commands.audit.onnx_reference import is_random, node_case
from roicheck.commands.audit.saving import Saver
from roicheck.commands.recording.onnx_graph import Runner, Step
from roicheck.commands.recording.onnx_model import Model
from roicheck.core.dtypes import Arrays
from roicheck.core.results import Result
from roicheck.errors import Skip


def audit(
    judge: Judge, runner: Runner, inputs: Arrays, saver: Saver
) -> Generator[Result, None, None]:
    """Yield the verdict on each node in turn, and then on a plain run of the whole model."""
    whole, is_right = whole_run.WholeRun(runner, inputs), True
    for step in runner.steps(whole.start()):
        result = _verdict(judge, runner.model, step)
        if result.failed:
            is_right = False
            saver.onnx_nodes(result, runner.model, [step])
        elif is_right:
            whole.follow(step)
        yield result
    if is_right:
        yield whole.verdict(judge)


def _verdict(judge: Judge, model: Model, step: Step) -> Result:
    kind = step.node.op_type
    try:
        if step.omission or is_random(step):
            return judge.unjudged(kind, step.name, step.omission or Skip(IS_RANDOM))
        return judge.verdict(kind, step.name, node_case(model, step.node, step.arrays))
    except Skip as reason:
        return judge.unjudged(kind, step.name, reason)
