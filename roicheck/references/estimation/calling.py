"""Calling a user's reference, and saying what went wrong in the user's own terms."""

import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from roicheck.core import dtypes
from roicheck.errors import InputError, Refused, RoicheckError

Function = Callable[..., Any]
T = TypeVar("T")

RANDOM = (
    "the reference draws random numbers, so it has no one right answer; "
    "pass them in as an input, such as a mask for dropout"
)

_NOT_THEIRS = (
    str(Path(__file__).parents[2]) + "/",
    "<frozen ",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


@contextmanager
def blaming(function: Function | None, what: str = "the reference") -> Iterator[None]:
    """Turn an exception into a refusal that shows the last line of the user's own code."""
    try:
        yield
    except (RoicheckError, MemoryError):
        raise
    except Exception as error:
        code = getattr(function and inspect.unwrap(function), "__code__", None)
        home = getattr(code, "co_filename", "")
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_NOT_THEIRS)]
        theirs = theirs or [frame for frame in frames if frame.filename == home]
        message = f"{what} raised {type(error).__name__}: {error}"
        where = "".join(f"  {f.filename}, line {f.lineno}: {f.line}" for f in theirs[-1:])
        raise Refused(message, where) from error


def counting_lines(call: Callable[[], T]) -> tuple[T, int]:
    """The result of a call, and how many lines of the user's own Python it ran."""
    lines = 0

    def count(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal lines
        lines += event == "line"
        return None if frame.f_code.co_filename.startswith(_NOT_THEIRS) else count

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        return call(), lines
    finally:
        sys.settrace(earlier)


def several(returned: Any) -> list[Any]:
    """The outputs of a function that returns one, or a tuple or list of them."""
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def not_an_output(returned: Any, wanted: str) -> InputError:
    got = "None" if returned is None else f"a {type(returned).__name__}"
    return InputError(f"the reference returned {got}; it must return {wanted}, or a tuple of them")


def unsupported(dtype: str) -> InputError:
    return InputError(f"{dtype} is not supported; use one of {', '.join(dtypes.ALL)}")
