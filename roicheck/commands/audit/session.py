"""A whole audit: which of the three it is, and its account."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.saving import Saver
from roicheck.commands.recording import program
from roicheck.core.account import Account
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError
from roicheck.host.heap import kept_pages
from roicheck.references.estimation import backend


@dataclass(frozen=True)
class Session:
    verdicts: Generator[Result | None, None, None]  # None is a step whose verdict comes later
    account: Account
    about: dict[str, Any]  # for the report's environment
    total: int | None = None  # about how many results there will be
    replay: str = ""

    def results(self) -> Iterator[Result | None]:
        for result in self.verdicts:
            if result:
                result.replay = result.replay or self.replay * result.failed
                self.account.add(result)
            yield result
        if not any(counts["pass"] or counts["fail"] for counts in self.account.verdicts.values()):
            self.account.omit("", "operator", "no node was really checked", required=True)


@contextmanager
def open_audit(
    words: Sequence[str],
    impl: str | None,
    against: Path | None,
    save: Path | None,
    request: Request,
) -> Iterator[Session]:
    account = Account(request)
    account.by_operator = False
    if loosened := str(request.tolerance()):
        account.warnings.append(f"the bounds were loosened: {loosened}")
    given = {"impl": impl, **request.tolerance().given}
    saver = Saver(
        save, [word for n, value in given.items() if value for word in (f"--{n}", str(value))]
    )
    with kept_pages(), ExitStack() as stack:
        if words[0].lower().endswith(".onnx"):
            impl = impl or "onnxruntime:CPU"
            session = _of_a_model(words, impl, against, saver, request, account, stack)
            words = [*words, *(["--against", str(against)] if against else [])]
        elif impl or against:
            raise InputError("--impl and --against are for an ONNX model, not for a program")
        else:
            session, words = _of_a_program(words, saver, request, account), ["--", *words]
        stack.callback(session.verdicts.close)
        yield replace(session, replay=saver.command(words))


def _of_a_model(
    words: Sequence[str],
    impl: str,
    against: Path | None,
    saver: Saver,
    request: Request,
    account: Account,
    stack: ExitStack,
) -> Session:
    from roicheck.runtime.frameworks.models import Isolated

    back_end = stack.enter_context(closing(Isolated(impl, request.timeout)))
    from roicheck.commands.audit import conversion, onnx_audit
    from roicheck.commands.recording.onnx_graph import Runner
    from roicheck.commands.recording.onnx_model import Model, nested

    model = Model.load(Path(words[0]))
    inputs, runner, judge = (
        model.read_inputs(words[1:]),
        Runner(model, back_end),
        Judge(request, impl),
    )
    subject = f"{model.path} on {impl}" + f", against {against}" * bool(against)
    about = {"subject": subject, "impl": impl, "impl_version": back_end.version}
    if against:
        verdicts = conversion.audit(judge, runner, inputs, against, saver)
    else:
        verdicts = onnx_audit.audit(judge, runner, inputs, saver)
    return Session(verdicts, account, about, sum(1 for _ in nested(model.proto.graph.node)) + 1)


def _of_a_program(
    words: Sequence[str], saver: Saver, request: Request, account: Account
) -> Session:
    is_saved = words[0].endswith(".call")
    command = [] if is_saved else program.command_for(words)
    backend("torch")
    from roicheck.commands.audit import torch_audit

    def verdicts() -> Generator[Result, None, None]:
        judge = Judge(request, "torch")
        if is_saved:
            yield from torch_audit.audit(
                judge, map(torch_audit.saved_call, map(Path, words)), saver
            )
            return
        with closing(torch_audit.calls_of(command, account)) as calls:
            yield from torch_audit.audit(judge, calls, saver)

    return Session(verdicts(), account, {"subject": " ".join(words), "impl": "torch"})
