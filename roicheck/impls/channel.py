"""Objects over a socket. Arrays travel out of band, which saves two copies of each."""

import pickle
import socket
import struct
from typing import Any

import numpy as np

_HEADER = struct.Struct("Q")


def send(connection: socket.socket, message: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    envelope = pickle.dumps((body, [buffer.raw().nbytes for buffer in buffers]))
    connection.sendall(_HEADER.pack(len(envelope)) + envelope)
    for buffer in buffers:
        if buffer.raw().nbytes:
            connection.sendall(buffer.raw())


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
