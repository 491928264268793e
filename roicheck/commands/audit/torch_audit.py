"""Auditing a torch program: each call of an operator is judged on the inputs that it really got."""

import selectors
import socket
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from roicheck.commands.audit.aten_reference import call_case
from roicheck.commands.audit.judge import IS_RANDOM, Judge
from roicheck.commands.audit.saving import Saver
from roicheck.commands.recording import program
from roicheck.commands.recording.hook import SOCKET, messages
from roicheck.core import trees
from roicheck.core.account import INCOMPLETE, Account, Finding
from roicheck.core.results import Result
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.runtime.worker.cleanup import temporary_folder

Message = tuple[dict[str, Any], list[Any]]

_LEFT = {
    "idle": Skip("it computes nothing"),
    "random": Skip(IS_RANDOM),
    "foreign": FallsBack("there is no reference for an operator of an extension"),
    "derivative": FallsBack(
        "the calls in an autograd.Function are judged, but not whether they add up to its "
        "derivative; use assert_matches for that"
    ),
    "compiled": FallsBack(
        "compiled kernels are not seen; set TORCHDYNAMO_DISABLE=1 to audit the eager ones"
    ),
}
_POLL_SECONDS = 0.05
_SCRIPT = '''"""Calls {op} again, on the inputs that it was wrong on."""

from pathlib import Path

from roicheck.commands.audit.torch_audit import call_again

# Import here whatever registers the kernel or its device.
call_again(Path(__file__).with_suffix(".call"))
'''


def audit(judge: Judge, calls: Iterable[Message], saver: Saver) -> Iterator[Result]:
    runs: Counter[tuple[str, str]] = Counter()
    for header, payload in calls:
        kind, name = header["op"].replace("::", "."), header["name"]
        runs[kind, name] += 1
        name += f" #{runs[kind, name]}" * (runs[kind, name] > 1)
        try:
            if reason := header.get("left"):
                left = _LEFT.get(reason, FallsBack(reason))
                raise type(left)(str(left))
            result = _verdict(judge, kind, name, header, payload)
        except Skip as reason:
            yield judge.unjudged(kind, name, reason)
            continue
        leaves = trees.leaves(header["results"])
        result.device = next((item for path, item in leaves if path[-1] == "device"), "cpu")
        if result.failed:
            record = b"".join(messages.parts(header, payload))
            saver.torch_call(result, record, _SCRIPT.format(op=kind))
        yield result


def _verdict(judge: Judge, kind: str, name: str, header: dict[str, Any], payload: Any) -> Result:
    """An input that has changed is one more output, which fails unless the reference changes it."""
    overwritten = header.get("overwritten", ())
    result = judge.verdict(kind, name, call_case(header, payload), diagnose=not overwritten)
    wrong = {check.output.partition("[")[0] for check in result.checks if check.status == "fail"}
    for key in (key for key in overwritten if f"updated_{key}" in wrong):
        cause = f"it overwrites its input {key}, which its schema does not mark as mutable"
        result.causes.append(cause)
        result.diagnosis.append(cause)
    return result


def calls_of(command: Sequence[str], account: Account) -> Generator[Message, None, None]:
    """Run a program, and yield its calls. It waits whenever its socket is full."""
    with temporary_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(folder / "calls"))
        listener.listen()
        with program.running(command, {SOCKET: address}) as process, ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            selector.register(listener, selectors.EVENT_READ)
            while True:
                has_ended = process.poll() is not None
                if not (ready := selector.select(0 if has_ended else _POLL_SECONDS)) and has_ended:
                    break
                for peer in (key.fileobj for key, _ in ready):
                    assert isinstance(peer, socket.socket)
                    if peer is listener:
                        peer = stack.enter_context(listener.accept()[0])
                        selector.register(peer, selectors.EVENT_READ)
                        continue
                    try:
                        yield messages.read(peer.recv_into)
                    except EOFError:
                        selector.unregister(peer)
                        peer.close()
    if status := program.shell_status(process):
        message = f"the program ended with status {status}"
        account.findings.append(Finding("", "", "stopped", message, INCOMPLETE))


def saved_call(path: Path) -> Message:
    try:
        with path.open("rb") as file:
            header, payload = messages.read(file.readinto)
        for part in ("arguments", "results"):
            messages.decoded(list(header[part].values()), payload)
        if header["op"].split("::")[0] not in ("aten", "torchvision"):
            raise ValueError
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except Exception:
        raise InputError(f"{path} is not a call that --save wrote") from None
    return header, payload


def call_again(path: Path) -> Any:
    """Make a saved call, with its tensors' own devices and strides."""
    header, payload = saved_call(path)
    op = messages.operator(header)
    given = {n: messages.decoded(item, payload, True) for n, item in header["arguments"].items()}
    positional = (formal.name for formal in op._schema.arguments if not formal.kwarg_only)
    return op(*[given.pop(name) for name in positional if name in given], **given)
