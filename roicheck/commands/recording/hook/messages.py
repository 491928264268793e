"""The form in which a call travels from a program to `audit`, and is saved.

A message is the length of a JSON header, the header, and the bytes of each tensor in C order.
"""

from __future__ import annotations

import json
from typing import Any, Callable  # noqa: UP035

import torch

_MOST_HEADER_BYTES = 2**26


class Unsupported(Exception):
    """A call has an argument that no message can hold."""


def encoded(item: Any, payload: list[bytearray]) -> Any:
    """An argument as JSON. Its tensors' bytes are added to `payload`."""
    if isinstance(item, (list, tuple)):
        return [encoded(each, payload) for each in item]
    if torch.is_tensor(item):
        if item.layout != torch.strided or item.is_quantized or item.is_nested:
            raise Unsupported("it has a sparse, nested or quantized tensor")
        payload.append(bytes_of(item))
        about = {"shape": list(item.shape), "strides": item.stride(), "device": str(item.device)}
        return {"tensor": len(payload) - 1, "dtype": _name(item.dtype), **about}
    if isinstance(item, (torch.dtype, torch.layout, torch.memory_format)):
        return {"constant": _name(item)}
    if isinstance(item, torch.device):
        return {"device": str(item)}
    if isinstance(item, complex):
        return {"complex": [item.real, item.imag]}
    if item is None or type(item) in (bool, int, float, str):
        return item
    raise Unsupported(f"it takes or returns a {type(item).__name__}")


def bytes_of(tensor: torch.Tensor) -> bytearray:
    if raw := bytearray(tensor.numel() * tensor.element_size()):
        torch.frombuffer(raw, dtype=tensor.dtype).view(tensor.shape).copy_(tensor)
    return raw


def decoded(item: Any, payload: list[Any], as_it_was: bool = False) -> Any:
    """An argument from its JSON: on the CPU and in C order, or else with its device and strides."""
    if isinstance(item, list):
        return [decoded(each, payload, as_it_was) for each in item]
    if not isinstance(item, dict):
        return item
    if "constant" in item:
        return getattr(torch, item["constant"])
    if "complex" in item:
        return complex(*item["complex"])
    device = torch.device(item["device"] if as_it_was else "cpu")
    if "tensor" not in item:
        return device
    raw, dtype, shape = payload[item["tensor"]], getattr(torch, item["dtype"]), item["shape"]
    tensor = (torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)).view(
        shape
    )
    if not as_it_was:
        return tensor
    laid_out = torch.empty_strided(shape, item["strides"], dtype=dtype, device=device)
    once = tuple(slice(None if stride else 1) for stride in item["strides"])
    laid_out[once] = tensor[once]
    return laid_out


def parts(header: dict[str, Any], payload: list[Any]) -> list[bytes]:
    text = json.dumps({**header, "sizes": list(map(len, payload))}).encode()
    return [len(text).to_bytes(8, "little") + text, *payload]


def read(read_into: Callable[[memoryview], Any]) -> tuple[dict[str, Any], list[bytearray]]:
    """Read one message, or raise EOFError."""

    def exactly(size: int) -> bytearray:
        left = memoryview(buffer := bytearray(size))
        while left:
            if not (count := read_into(left)):
                raise EOFError
            left = left[count:]
        return buffer

    if (length := int.from_bytes(exactly(8), "little")) > _MOST_HEADER_BYTES:
        raise EOFError
    header = json.loads(exactly(length))
    return header, [exactly(size) for size in header.pop("sizes")]


def operator(header: dict[str, Any]) -> Any:
    namespace, name = header["op"].split("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), header["overload"] or "default")


def _name(constant: Any) -> str:
    return str(constant).removeprefix("torch.")
