"""How a call of the stand-in reaches a Python function, and how its errors go back."""

import ctypes
import inspect
import traceback
from collections.abc import Callable
from ctypes import c_uint64
from enum import IntEnum
from itertools import count
from typing import Annotated, Any, NamedTuple, TypeVar

from roicheck.emulator.errors import Fault, Unsupported
from roicheck.emulator.watch import Watch

NAME = "libcuda.so.1"

Function = TypeVar("Function", bound=Callable[..., int | None])


class Status(IntEnum):
    """Error codes, which have the same numbers in the driver and the runtime."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NO_DEVICE = 100
    INVALID_CONTEXT = 201
    NOT_FOUND = 500
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801


class Export(NamedTuple):
    function: Callable[..., int | None]
    masks: list[int]  # the bits of each word that its parameter uses
    waits: bool


FUNCTIONS: dict[str, Export] = {}

Int32 = Annotated[int, "32 bits"]


def exports(names: str, waits: bool = False) -> Callable[[Function], Function]:
    """Register a function. A parameter is a pointer or a size unless it is annotated as Int32."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        masks = [2**32 - 1 if each.annotation is Int32 else 2**64 - 1 for each in parameters]
        FUNCTIONS.update(dict.fromkeys(names.split(), Export(function, masks, waits)))
        return function

    return register


def dispatch(name: str, arguments: int) -> int:
    function, masks, waits = FUNCTIONS[name]
    if waits and Watch.current.error:
        return Status.LAUNCH_FAILED
    words = (c_uint64 * len(masks)).from_address(arguments)
    try:
        return function(*(word & mask for word, mask in zip(words, masks, strict=True))) or 0
    except (Fault, Unsupported) as error:
        return stop(error)
    except Exception:  # any other error is the emulator's, not the kernel's
        return stop(Unsupported(f"this call of {name}:\n{traceback.format_exc()}"))


def stop(error: Fault | Unsupported) -> Status:
    Watch.current.stop(error)
    return Status.LAUNCH_FAILED if isinstance(error, Fault) else Status.NOT_SUPPORTED


def give(pointer: int, value: Any, type: Any = c_uint64) -> None:
    """Write a result through the caller's pointer, unless that is null."""
    if pointer:
        type.from_address(pointer).value = value


def gives(names: str, value: int, type: Any = ctypes.c_int) -> None:
    """Register functions that only write a constant through their first parameter."""

    @exports(names)
    def constant(result: int) -> None:
        give(result, value, type)


handles: dict[int, Any] = {}
_numbers = count(0x2000, 16)


def new_handle(thing: object = None) -> int:
    number = next(_numbers)
    if thing is not None:
        handles[number] = thing
    return number
