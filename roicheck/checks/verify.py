"""Verifying one kernel on one case."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np

from roicheck import checks
from roicheck.checks import inputs
from roicheck.checks.admission import admit, checks_for
from roicheck.checks.diagnosis.conclusion import conclude
from roicheck.checks.diagnosis.observation import observe
from roicheck.checks.inputs import schedule
from roicheck.checks.inputs.attempt import Declined, TooSlow
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.account import NOT_EMULATED
from roicheck.core.implementation import (
    Capabilities,
    Crash,
    Implementation,
    Malformed,
    Raised,
    Timeout,
    Violation,
)
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.core.request import CHECKS, Request
from roicheck.core.results import Check, Result
from roicheck.core.strategies import drawn_output_gradients
from roicheck.core.validation import cast_case
from roicheck.core.variants import VARIANTS
from roicheck.errors import FallsBack, InputError, Message, Refused, Skip, symptom_of
from roicheck.fixtures.write import write_cases
from roicheck.host import files
from roicheck.references.foreign import Foreign
from roicheck.runtime.loading import is_bundled
from roicheck.runtime.worker.shared import worker_for


def convention_in_force(request: Request, impl: Implementation, case: Case) -> tuple[str, bool]:
    """The convention in force, and whether it was chosen rather than defaulted to."""
    capabilities, reference = impl.capabilities, case.op.reference
    own = capabilities.conventions.get(case.op.name)
    if capabilities.follows_cases or _is_a_port(impl, case):
        own = case.convention
    chosen = request.convention or own
    if chosen == "torch" and chosen not in reference.conventions:
        chosen = "torchvision"
    return reference.convention_or_default(chosen), chosen in reference.conventions


def _is_a_port(impl: Implementation, case: Case) -> bool:
    """Tell whether a kernel is held to the convention of the program that gave a case."""
    return impl.capabilities.is_port and case.is_from_a_program


def _reference(request: Request, target: Target) -> Reference:
    if request.reference is None:
        return target.op.reference
    is_cuda_c = str(request.reference).endswith(".cu")
    theirs = replace(request, impl=request.reference, device="cuda" if is_cuda_c else "cpu")
    return Foreign(worker_for(replace(theirs, layout=None, reference=None)), target.op.reference)


def prepare(request: Request, impl: Implementation, target: Target, case: Case) -> Trial:
    """Build the trial of a case as the implementation will receive it, or raise Skip."""
    convention, explicit = convention_in_force(request, impl, case)
    target = target.on(case)
    if target.gradient and not case.signature.has_gradient:
        raise Skip("none of its tensors has a gradient")
    if target.gradient and not case.has_output_gradients:
        case = replace(case, inputs=drawn_output_gradients(case, request.seed) | case.inputs)
    if not target.gradient:
        case = replace(case, inputs={name: case.inputs[name] for name in target.inputs})
    dtype = dtypes.named(request.dtype) if request.dtype else case.dtype
    try:
        case = impl.capabilities.as_received(cast_case(case, dtype))
    except InputError as error:
        raise Skip(f"not valid in {dtype}: {error}") from None
    reference = _reference(request, target)
    tolerance = request.tolerance(impl.capabilities.precision)
    follows = "reference" in request.checks or "recorded" not in request.checks
    return Trial(
        impl, target, case, convention, reference, explicit, request.seed, tolerance, follows
    )


def verify(
    request: Request,
    impl: Implementation,
    target: Target,
    case: Case,
    diagnose: bool = True,
    save: Path | None = None,
    alone: bool = True,
    keep: bool = False,
) -> Result:
    """Run the requested checks on one case.

    Unless the case is `alone`, its diagnosis is left for `conclude` to finish. That is not so
    for a very large failure, unless the caller wants to `keep` its evidence.
    """
    result, role = skipped(request, impl, target, case), case.op.samples.role_of(case.id)
    try:
        trial = prepare(request, impl, target, case)
        result.dtype = trial.case.dtype.name
        admit(trial, role)
        own = replace(request, checks=checks_for(request.checks, role, impl.capabilities))
        _run_checks(own, trial, result, role.example_of)
        if result.status == "pass":
            _try_variants(request, trial, result)
        elif result.failed and role.example_of:
            result.notes += _way_out(impl.capabilities, [role.example_of])
    except Skip as reason:
        result.notes.append(str(reason))
        result.is_too_slow = isinstance(reason, TooSlow)
        result.is_required = isinstance(reason, FallsBack) or (
            result.is_too_slow and request.strict
        )
        return result
    printed = impl.printed()
    trial = next(iter(trial.failed_siblings), trial)
    if diagnose and (result.failed or not alone):
        observe(trial, result, keep)
    if alone:
        conclude([result], impl)
    if result.failed:
        if printed:
            result.diagnosis.append(f"it printed:\n{printed}")
        if save:
            _save(trial, result, save)
    return result


def skipped(request: Request, impl: Implementation, target: Target, case: Case) -> Result:
    """The result of a case on which no check has run."""
    return Result(
        op=target.name,
        gradient=target.gradient,
        case=case.id,
        dtype=request.dtype or case.dtype.name,
        device=impl.capabilities.device,
        impl=impl.capabilities.name,
        convention=request.reference_name or convention_in_force(request, impl, case)[0],
        follows_record=_is_a_port(impl, case) and not request.convention,
        loosened=str(request.tolerance(impl.capabilities.precision)),
        shapes={name: case.inputs[name].shape for name in case.signature.inputs},
        replay=replaying(request, target, case),
    )


def replaying(request: Request, target: Target, case: Case) -> str:
    """The command that runs this case alone."""
    if request.checks != CHECKS and not target.gradient:
        # Naming a check that cannot run would make the replay incomplete.
        others = tuple(name for name in request.checks if name != "finite_difference")
        request = replace(request, checks=others or request.checks)
    return replace(request, ops=(target.name,), cases=(glob.escape(case.id),)).command()


def _try_variants(request: Request, trial: Trial, result: Result) -> None:
    capabilities = trial.impl.capabilities
    for variant in schedule.variants_for(request, capabilities, trial.case):
        may_raise = schedule.may_raise(request, capabilities, variant)
        if check := inputs.check(variant, trial, may_raise):
            result.checks.append(check)
            if check.status == "fail":
                trial.impl.stop()  # the input may have corrupted its process
    result.notes += [line for line in result.skipped_checks if line not in result.notes]
    if failed := [check for check in result.checks if check.status == "fail"]:
        result.status = "fail"
        result.diagnosis += [f"{check.name}: {check.message}" for check in failed]
        named = replace(request, checks=tuple(result.failures))
        result.replay = replaying(named, trial.target, trial.case)
        result.diagnosis += _way_out(capabilities, result.failures)


def _way_out(capabilities: Capabilities, variants: list[str]) -> list[str]:
    """Advice on how to opt out of those input variants that the plug-in has not claimed."""
    if is_bundled(capabilities.name):
        return []  # its source is not the user's
    unclaimed = [name for name in variants if name not in capabilities.accepts]
    line = schedule.opting_out(capabilities, unclaimed)
    return [f"if the kernel is never given such input, say so: {line}"] if unclaimed else []


def _run_checks(request: Request, trial: Trial, result: Result, variant: str) -> None:
    """Run the checks on the case as it is, which may be an example of an input `variant`."""
    name = request.checks[0]
    try:
        _ = trial.first
        for name in checks.BY_NAME:
            if name in request.checks:
                result.checks += _run_check(name, trial)
        for name in VARIANTS:
            if name in request.checks and (check := inputs.check(name, trial)):
                result.checks.append(check)
        if len(trial.outcomes) == 1 and trial.impl.capabilities.is_timed:
            _ = trial.second  # the first call may have compiled
    except Malformed as problem:
        message = Message(str(problem), symptom_of(problem, "an output is missing or malformed"))
        result.checks.append(Check(name, trial.output, "fail", message=message, code="malformed"))
    except Violation as violation:
        message = Message(str(violation), symptom_of(violation, "it breaks a rule of CUDA"))
        check = Check("memory", trial.output, "fail", message=message, code="violation")
        result.checks.append(check)
    except Crash as crash:
        may_raise = variant and schedule.may_raise(request, trial.impl.capabilities, variant)
        if may_raise and isinstance(crash, Raised) and not trial.outcomes:
            error = str(crash).strip().splitlines()[-1]
            raise Declined(f"it refuses {VARIANTS[variant]}: {error}") from None
        result.status = "timeout" if isinstance(crash, Timeout) else "crash"
        result.symptom = symptom_of(crash, "times out" if isinstance(crash, Timeout) else "crashes")
        result.diagnosis.append(
            f"during the {name} check: {crash}" if trial.outcomes else str(crash)
        )
    statuses = {check.status for check in result.checks}
    passed = {check.name for check in result.checks if check.status == "pass"}
    if "reference" in request.checks and not passed & {"reference", "recorded"}:
        statuses.discard("pass")  # intact guard bands alone are no verdict
    if not result.failed:
        result.status = "fail" if "fail" in statuses else "pass" if "pass" in statuses else "skip"
    if trial.impl.capabilities.is_timed:
        times = [outcome.seconds for outcome in trial.outcomes if outcome.seconds is not None]
        result.seconds = min(times, default=None)
    failed = [check for check in result.checks if check.status == "fail"]
    # Where the record and the reference agree, one of the two messages is enough.
    repeated = {"recorded"} if any(check.name == "reference" for check in failed) else set()
    result.diagnosis += [f"{c.name}: {c.message}" for c in failed if c.name not in repeated]
    remarks = [check.remark for check in result.checks if check.vacuous]
    remarks += [f"{c.name} skipped: {c.message}" for c in result.checks if c.status == "skip"]
    result.is_emulated = _is_emulated(trial)
    remarks += [NOT_EMULATED] * (result.is_emulated is False)
    result.notes += dict.fromkeys(trial.notes + remarks)
    if not result.checks and not result.failed:
        result.notes.append(f"none of the checks applies: {', '.join(request.checks)}")


def _is_emulated(trial: Trial) -> bool | None:
    """Tell whether the emulator ran a kernel. None if it is not in use, or nothing was to do."""
    launches = {outcome.launches for outcome in trial.outcomes}
    if launches != {0}:
        return any(launches) or None
    has_work = not trial.case.is_empty and all(a.size for a in trial.first.outputs.values())
    return False if has_work else None


def _run_check(name: str, trial: Trial) -> list[Check]:
    try:
        return checks.BY_NAME[name](trial)
    except Skip as reason:
        return [Check(name, trial.output, "skip", message=str(reason))]
    except Refused as error:
        _ = trial.answer  # this raises if the case itself is refused, and not only a probe
        return [Check(name, trial.output, "skip", message=f"on other values, {error}")]


def saved_path(folder: Path, kernel: str, case_id: str) -> Path:
    return folder / f"{kernel}.{files.slug(case_id)}.h5"


def _save(trial: Trial, result: Result, folder: Path) -> None:
    extras = {}
    if trial.outcomes:
        found = trial.comparisons
        extras = {
            "failure/got": trial.first.outputs,
            "failure/expected": {name: found[name].value for name in found},
            "failure/bound": {
                name: np.zeros(c.got.shape) if c.bound is None else c.bound
                for name, c in found.items()
            },
        }
    path = saved_path(folder, result.op, result.case)
    write_cases(path, [trial.case.as_fixture()], extras=extras)
    result.notes.append(f"saved as {path}")
