"""Auditing a conversion: each tensor of an ONNX model is held to its counterpart in the source."""

import tempfile
from collections.abc import Generator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from roicheck.commands.audit import whole_run
from roicheck.commands.audit.counterparts import Made, Matcher
from roicheck.commands.audit.departure import (
    departure,
    is_outgrown,
    long_gaps,
    lost_before,
    near_misses,
    resumes_narrowly,
    suspects,
    unmatched_before,
)
from roicheck.commands.audit.drift import MOVES
from roicheck.commands.audit.inquiry import Finding, Inquiry
from roicheck.commands.audit.judge import IS_RANDOM, Judge
from roicheck.commands.audit.onnx_reference import is_random
from roicheck.commands.audit.outputs import paired
from roicheck.commands.audit.saving import Saver
from roicheck.commands.audit.source import Source
from roicheck.commands.audit.turns import wrong_turn
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_steps import Step
from roicheck.core.dtypes import Arrays
from roicheck.core.results import Result
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.references.estimation import backend

_NOT_LIVE = "it works on shapes and constants, and is judged by what it leads to"
_RESUMES = "the source has no such tensor, but agreement resumes after it"
_LOST = "it cannot be compared until the wrong node is mended"
_UNUSED = "the source has no such tensor, and nothing after it could be compared"
_STOPS = "agrees with the source, but the next node cannot run on it"
_UNSTABLE = "departs from the source, but by a decision that rounding or a tie can change"
_FADES = "departs from the source, and the difference only fades in the layers after it"

_MOST_MISSES = 8


def audit(
    judge: Judge, runner: Runner, inputs: Arrays, path: Path, saver: Saver
) -> Generator[Result | None, None, None]:
    """Yield None for each step, and then the verdicts, which depend on what comes after them."""
    with tempfile.TemporaryFile() as file:
        matcher = Matcher(judge, _source(Source(file), path, inputs))
        results: dict[str, Result] = {}
        stopping: list[Made] = []
        for step, result in matcher.steps(runner, inputs):
            reason = step.omission or Skip(IS_RANDOM if is_random(step) else _NOT_LIVE)
            if not result or step.omission:
                result = judge.unjudged(step.node.op_type, step.name, reason)
            results[step.name] = result
            # A wrong shape may well keep a later node from running.
            if not step.outputs and runner.model.schema(step.node):
                inputs_of = (m for value in step.inputs.values() for m in matcher.parents(value))
                stopping += [
                    made for made in inputs_of if not made.counterpart or made.type in MOVES
                ]
            yield None
        outputs = paired(matcher, runner)
        order = list(matcher.made.values())
        lost = lost_before(outputs.differing + stopping, order)
        _give_reasons(results, order, lost)
        found: Finding | None
        if first := departure(order, lost):
            found = _at_the_departure(matcher, runner, inputs, first, lost, stopping)
        elif outputs.failures:
            found = Finding(outputs.failures[0])
        else:
            found = _hidden_change(matcher, runner, inputs)
        if found:
            results[found.result.case] = found.result
            if found.wanted is not None:
                saver.onnx_nodes(found.result, runner.model, found.steps, found.wanted)
        yield from results.values()
    if found:
        return
    if objection := outputs.objection(judge):
        yield objection
    else:
        whole = whole_run.WholeRun(again := Runner(runner.model, runner.back_end), inputs)
        for step in again.steps(whole.start()):
            whole.follow(step)
        result = whole.verdict(judge)
        yield replace(result, notes=result.notes + outputs.notes)


def _at_the_departure(
    matcher: Matcher,
    runner: Runner,
    inputs: Arrays,
    first: Made,
    lost: set[Made],
    stopping: list[Made],
) -> Finding:
    """The wrong node, or else the reason why the departure proves nothing."""
    judge, order = matcher.judge, list(matcher.made.values())
    if turn := wrong_turn(matcher, runner, inputs, first, suspects(first, order, lost)):
        lost = turn.lost(matcher)
        if not (deciding := departure(order, lost)):
            makers = filter(None, map(matcher.origins.get, turn.by.makers))
            return Finding(judge.failure(*next(makers, (turn.type, turn.name)), turn.words))
        first = deciding
    steps = _steps_again(suspects(first, order, lost), matcher, runner, inputs)
    if is_random(steps[first]):
        return Finding(judge.unjudged(first.type, first.step, FallsBack(IS_RANDOM)))
    found = Inquiry(matcher, runner, first, steps).finding()
    if not found.is_explained and (first.is_unstable or (first in stopping and first.counterpart)):
        return Finding(_doubt(judge, first, _UNSTABLE if first.is_unstable else _STOPS))
    if turn:
        found.result.causes.append(turn.words)
        found.result.diagnosis.append(turn.words)
    return found


def _doubt(judge: Judge, made: Made, words: str) -> Result:
    return judge.unjudged(made.type, made.step, FallsBack(f"{made.step} {words}"))


def _source(source: Source, path: Path, inputs: Arrays) -> Source:
    if path.suffix.lower() == ".onnx":
        source.run_onnx(path, inputs)
    elif path.suffix.lower() == ".pt2":
        backend("torch")
        from roicheck.commands.audit import exported

        exported.run(source, path, inputs)
    else:
        raise InputError(
            f"--against takes an .onnx file, or a .pt2 from torch.export.save, not {path}"
        )
    return source


def _hidden_change(matcher: Matcher, runner: Runner, inputs: Arrays) -> Finding | None:
    """A node that misses the source though the outputs agree, if rounding cannot be the reason."""
    order = matcher.made.values()
    misses = near_misses(order)[:_MOST_MISSES]
    gaps = dict(islice(long_gaps(order).items(), _MOST_MISSES))
    wanted = [*misses, *chain(*gaps.values())]
    steps = _steps_again(wanted, matcher, runner, inputs) if wanted else {}
    for made in misses:
        found = Inquiry(matcher, runner, made, {made: steps[made]}).finding()
        if found.is_explained or is_outgrown(made):
            return found
    doubts = []
    for first, among in gaps.items():
        found = Inquiry(matcher, runner, first, {made: steps[made] for made in among}).finding()
        if found.is_repaired:
            return found
        # Quantisation noise alone can fill much of a bound.
        if found.wanted is not None and resumes_narrowly(first) and not matcher.drift.has_dithered:
            doubts.append(_doubt(matcher.judge, first, _FADES))
    return next(map(Finding, matcher.slight + doubts), None)


def _give_reasons(results: dict[str, Result], order: list[Made], lost: set[Made]) -> None:
    resumed = unmatched_before(made for made in order if made.counterpart)
    for made in order:
        if (result := results.get(made.step)) and result.notes == [_NOT_LIVE]:
            result.notes = [_LOST if made in lost else _RESUMES if made in resumed else _UNUSED]
            # The outputs may agree only because they are empty, or a few labels.
            result.is_required = result.notes == [_UNUSED] and not made.is_clean


def _steps_again(
    wanted: list[Made], matcher: Matcher, runner: Runner, inputs: Arrays
) -> dict[Made, Step]:
    """Run the model again for the values of a few steps, since the first run kept none."""
    names, steps = {made.step for made in wanted}, dict[str, Step]()
    again = Matcher(matcher.judge, matcher.source)
    for step, _ in again.steps(Runner(runner.model, runner.back_end), inputs):
        steps |= {step.name: step} if step.name in names else {}
        if len(steps) == len(names):
            break
    return {made: steps[made.step] for made in wanted}
