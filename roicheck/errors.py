"""The errors that a user can cause, each with its exit status."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any, Self

INTERRUPTED = 130


class RoicheckError(Exception):
    """A problem that is reported in one line, without a traceback."""

    exit_status = 2

    def __init__(self, message: str, details: str = "") -> None:
        """`details` holds further lines of foreign text: a compiler's output, or a traceback."""
        super().__init__(message)
        self.details = details
        if details:
            self.add_note(details)


class InputError(RoicheckError, ValueError):
    """A wrong argument, fixture or settings file."""


class Refused(InputError):
    """A user's reference, or another function of a declaration, raised an exception."""


class Unavailable(RoicheckError):
    """Something that the run needs is missing: a GPU, a package or a compiler."""

    exit_status = 3


class Mismatch(AssertionError):
    """`assert_matches` found a kernel wrong. `inputs` are the caller's or a probe's, by name."""

    def __init__(self, message: str, result: Any = None, inputs: Any = None) -> None:
        super().__init__(message)
        self.result, self.inputs = result, inputs


class Skip(Exception):
    """An implementation, a reference or a check does not cover this case."""


class FallsBack(Skip):
    """A skip that makes the run incomplete, as when a back end would leave the case to another."""


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a mistyped name, with the closest known one."""
    names = list(dict.fromkeys(known))
    if close := difflib.get_close_matches(name, names, n=1):
        return InputError(f"unknown {what} {name!r}; did you mean {close[0]!r}?")
    listed = ", ".join(names[:16]) + (", …" if len(names) > 16 else "")
    return InputError(f"unknown {what} {name!r}; known: {listed or 'none'}")


def install_command(extra: str) -> str:
    """The command to install an extra. It uses a path: on an index, the name could be anyone's."""
    return f"pip install '.[{extra}]' in a clone of roicheck"


def missing_extra(package: str, extra: str) -> Unavailable:
    return Unavailable(f"{package} is not installed: {install_command(extra)}")


def some(names: Sequence[str], most: int, noun: str = "") -> str:
    """List the first `most` names, and say how many more there are."""
    rest = len(names) - most
    more = f" and {rest} more" + (f" {noun}{'s' * (rest > 1)}" if noun else "")
    return ", ".join(names[:most]) + (more if rest > 0 else "")


class Message(str):
    """A message about one failure. Its `symptom` has words that fit every case that fails alike."""

    symptom: str

    def __new__(cls, text: str, symptom: str = "") -> Self:
        message = super().__new__(cls, text)
        message.symptom = symptom
        return message


def detailed(symptom: str, details: str) -> Message:
    """The message "symptom: details", which is empty if there are no details to tell."""
    return Message(details and f"{symptom}: {details}", symptom)


def symptom_of(told: str | BaseException, otherwise: str = "") -> str:
    """The symptom of a message, or of the message of an exception."""
    message = next(iter(told.args), "") if isinstance(told, BaseException) else told
    return message.symptom if isinstance(message, Message) else otherwise
