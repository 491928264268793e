"""A library that follows roicheck.h, as a plug-in."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from roicheck.core import dtypes, layouts
from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.implementation import Call
from roicheck.core.layouts import Layout
from roicheck.core.model import Target
from roicheck.errors import InputError, unknown
from roicheck.ops import TARGETS

ABI_VERSION = 2
DTYPES: tuple[str, ...] = (
    *dtypes.NAMES,
    *("int32", "int64", "bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64"),
    *dtypes.FLOAT8,
    *dtypes.PARTS,
)
ORDERS = ("NCHW", "NHWC", "NCxHWx", "CxNHWx")
_OK, _UNSUPPORTED = 0, -1
MAX_RANK = 6
# The choices that the header has constants for.
ENUMS = {"mode": ("avg", "max"), "data_format": ("NCHW", "NHWC")}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int64),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("dtype", ctypes.c_int64),
        ("layout", ctypes.c_int64),
        ("block", ctypes.c_int64),
    )


class Named(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("count", ctypes.c_int64),
        ("numbers", ctypes.POINTER(ctypes.c_double)),
        ("text", ctypes.c_char_p),
    )


class Reply(ctypes.Structure):
    _fields_ = (("reason", ctypes.c_char_p), ("unknown_attribute", ctypes.c_char_p))


class Attributes(ctypes.Structure):
    """The header's struct of attributes. New fields go last, to keep built libraries working."""

    _fields_ = (
        ("pooled_height", ctypes.c_int64),
        ("pooled_width", ctypes.c_int64),
        ("spatial_scale", ctypes.c_double),
        ("output_channels", ctypes.c_int64),
        ("sampling_ratio", ctypes.c_int64),
        ("aligned", ctypes.c_int64),
        ("mode", ctypes.c_int64),
        ("seg_num", ctypes.c_int64),
        ("shift_ratio", ctypes.c_double),
        ("data_format", ctypes.c_int64),
        ("min_level", ctypes.c_int64),
        ("max_level", ctypes.c_int64),
        ("refer_level", ctypes.c_int64),
        ("refer_scale", ctypes.c_double),
        ("pixel_offset", ctypes.c_int64),
        ("num_images", ctypes.c_int64),
        ("count", ctypes.c_int64),
        ("named", ctypes.POINTER(Named)),
        ("reply", ctypes.POINTER(Reply)),
    )


_FIELD_TYPES = {name: ctype for name, ctype, *_ in Attributes._fields_[:-3]}


def has_field(attribute: Attribute) -> bool:
    """True if the struct has a field of the attribute's name that can hold its value."""
    if attribute.kind is str:
        return attribute.choices == ENUMS.get(attribute.name)
    c_types = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}
    fits = attribute.kind in c_types and c_types[attribute.kind] is _FIELD_TYPES.get(attribute.name)
    return fits and not attribute.optional and attribute.name not in ENUMS


def attribute_fields(target: Target, attrs: Attrs) -> dict[str, float]:
    """The values of the struct's fields. A choice is stored as its index among the choices."""
    return {
        a.name: a.choices.index(attrs[a.name]) if a.choices else attrs[a.name] + 0
        for a in filter(has_field, target.signature.attributes)
    }


def numbers_of(value: Any) -> tuple[float, ...]:
    if value is None or isinstance(value, str):
        return ()
    return value if isinstance(value, tuple) else (value + 0,)


def _named(name: str, value: Any) -> Named:
    numbers, text = numbers_of(value), value if isinstance(value, str) else ""
    array = (ctypes.c_double * len(numbers))(*numbers)
    return Named(name.encode(), len(numbers), array, text.encode())


def library(path: Path, layout_name: str | None) -> object:
    try:
        handle = ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(f"the library cannot be loaded: {error}") from None

    def constant(name: str, ctype: Any) -> Any:
        return ctype.in_dll(handle, name).value if hasattr(handle, name) else None

    def text(name: str) -> str | None:
        value = constant(name, ctypes.c_char_p)
        return value and value.decode(errors="replace")

    version = constant("roicheck_abi_version", ctypes.c_int64)
    if version is None:
        raise InputError("the library does not say ROICHECK_PLUGIN; see roicheck.h")
    if version != ABI_VERSION:
        raise InputError(
            f"the library has ABI version {version}, and this roicheck {ABI_VERSION}; "
            "rebuild it with the roicheck.h that `roicheck list` names"
        )
    layout = layouts.named(layout_name or text("roicheck_layout") or "NCHW")
    takes = re.findall(r"\w+", text("roicheck_takes") or "")
    kernels = {
        f"prepare_{name}": partial(
            _prepare, getattr(handle, f"roicheck_{name}"), target, layout, takes
        )
        for name, target in TARGETS.items()
        if hasattr(handle, f"roicheck_{name}")
    }
    symbols = re.findall(rb"\0roicheck_(\w+)(?=\0)", path.read_bytes())
    return SimpleNamespace(
        SYMBOLS=[name.decode() for name in symbols],
        # A roicheck_tensor has no strides.
        ACCEPTS_LINE='ROICHECK_ACCEPTS("{}");',
        ACCEPTS=f"{text('roicheck_accepts') or ''} no-strided",
        NARROW_BOXES=False,
        LAYOUT=layout.name,
        CONVENTION=text("roicheck_convention"),
        PRECISION=text("roicheck_precision"),
        SCRATCH=text("roicheck_scratch") or (),
        ZEROED_GRAD=bool(constant("roicheck_zeroed_grad", ctypes.c_int64)),
        **kernels,
    )


def _prepare(
    function: Any,
    target: Target,
    layout: Layout,
    takes: list[str],
    into: Any,
    call: Call,
    **given: Any,
) -> Callable[[], None]:
    for name in target.signature.on_request:
        if given[name] is not None and name not in takes:
            raise NotImplementedError(f'the library does not say ROICHECK_TAKES("{name}");')

    def tensors(arrays: dict[str, Any]) -> Any:
        described = [_tensor(call, name, array, layout) for name, array in arrays.items()]
        return (Tensor * len(described))(*described)

    inputs = tensors({name: given[name] for name in target.inputs})
    filled = into if isinstance(into, tuple) else (into,)
    outputs = tensors(dict(zip(target.returned, filled, strict=True)))
    named, reply = [_named(*item) for item in call.case.attrs.items()], Reply()
    table = {"count": len(named), "named": (Named * len(named))(*named)}
    fields = attribute_fields(target, call.case.attrs)
    attributes = ctypes.pointer(Attributes(**fields, **table, reply=ctypes.pointer(reply)))

    def run() -> None:
        status = function(inputs, outputs, attributes, None)
        if reply.unknown_attribute:
            name = reply.unknown_attribute.decode(errors="replace")
            raise unknown(f"attribute of {target.name}", name, call.case.attrs)
        if status == _UNSUPPORTED:
            usual = f"roicheck_{target.name} returned ROICHECK_UNSUPPORTED"
            raise NotImplementedError((reply.reason or b"").decode(errors="replace") or usual)
        if status != _OK:
            raise RuntimeError(f"roicheck_{target.name} returned the error status {status}")

    return run


def _tensor(call: Call, name: str, array: Any, layout: Layout) -> Tensor:
    if array is None:
        return Tensor()
    logical = call.spec_of(name)
    if len(logical.shape) > MAX_RANK:
        raise NotImplementedError(f"roicheck.h describes tensors of at most {MAX_RANK} axes")
    interface = getattr(array, "__cuda_array_interface__", None) or array.__array_interface__
    layout = call.layout_of(name, layout)
    return Tensor(
        data=interface["data"][0],
        rank=len(logical.shape),
        shape=logical.shape,
        dtype=DTYPES.index(logical.dtype.name),
        layout=ORDERS.index(layout.order),
        block=layout.block,
    )
