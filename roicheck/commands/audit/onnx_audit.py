"""Auditing a back end: each node of an ONNX model is judged on the inputs that it really got."""

from collections.abc import Generator

from roicheck.commands.audit import whole_run
from roicheck.commands.audit.judge import IS_RANDOM, Judge
from roicheck.commands.audit.onnx_reference import is_random, node_case
from roicheck.commands.audit.quantised_groups import Group, Groups
from roicheck.commands.audit.saving import Saver
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Step
from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import Crash
from roicheck.core.results import Result
from roicheck.errors import Skip


def audit(
    judge: Judge, runner: Runner, inputs: Arrays, saver: Saver
) -> Generator[Result, None, None]:
    """Yield the verdict on each node in turn, and then on a plain run of the whole model."""
    whole, groups, is_right = whole_run.WholeRun(runner, inputs), Groups(), True
    for step in runner.steps(whole.start()):
        results = [_verdict(judge, runner.model, step)]
        if results[0].failed:
            saver.onnx_nodes(results[0], runner.model, [step])
            groups.wrong.update(step.outputs.values())
        elif group := groups.completed_by(step):
            results.append(_verdict_on_group(judge, runner, group, saver))
        if is_right := is_right and not any(result.failed for result in results):
            whole.follow(step)
        yield from results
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


def _verdict_on_group(judge: Judge, runner: Runner, group: Group, saver: Saver) -> Result:
    kind, name = f"quantised {group.main.node.op_type}", group.main.name
    try:
        result = judge.verdict(kind, name, group.case(runner))
    except (Skip, Crash) as reason:
        result = judge.unjudged(kind, name, reason)
    if result.failed:
        saver.onnx_nodes(result, runner.model, group.steps)
    return result
