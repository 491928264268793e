"""Sending objects over a socket. Large arrays travel out of band, which saves two copies."""

import pickle
import socket
import struct
from typing import Any

import numpy as np

_HEADER = struct.Struct("Q")
_LARGE_BYTES = 2**16


def send(connection: socket.socket, message: object) -> None:
    large: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    body = pickle.dumps(message, protocol=5, buffer_callback=stays_in_band)
    envelope = pickle.dumps((body, [buffer.nbytes for buffer in large]))
    connection.sendall(_HEADER.pack(len(envelope)) + envelope)
    for buffer in large:
        connection.sendall(buffer)


def receive(connection: socket.socket) -> Any:
    (length,) = _HEADER.unpack(_read(connection, _HEADER.size))
    body, sizes = pickle.loads(_read(connection, length))
    return pickle.loads(body, buffers=[_read(connection, size) for size in sizes])


def _read(connection: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while rest:
        if not (count := connection.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return whole
