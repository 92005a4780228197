"""Pickled messages over a socket. Large arrays travel beside the pickle, without a copy."""

import pickle
import struct
from collections.abc import Callable
from socket import socket
from typing import Any

_LENGTH = struct.Struct("!Q")
_LARGE = 2**16  # bytes


class Channel:
    """One end of a connection. `on_timeout` is called each time that the socket times out."""

    def __init__(self, end: socket) -> None:
        self._socket = end
        self.on_timeout: Callable[[], None] = lambda: None

    def send(self, message: object) -> None:
        large: list[memoryview] = []

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= _LARGE:
                large.append(view)
            return view.nbytes < _LARGE

        body = pickle.dumps(message, 5, buffer_callback=is_small)
        head = pickle.dumps((body, [view.nbytes for view in large]))
        for view in (memoryview(_LENGTH.pack(len(head)) + head), *large):
            self._move(self._socket.send, view)

    def receive(self) -> Any:
        """The next message; ConnectionError if the other end is gone."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        body, sizes = pickle.loads(self._read(length))
        return pickle.loads(body, buffers=[self._read(size) for size in sizes])

    def _read(self, size: int) -> bytearray:
        received = bytearray(size)
        self._move(self._socket.recv_into, memoryview(received))
        return received

    def _move(self, transfer: Callable[[memoryview], int], view: memoryview) -> None:
        while view:
            try:
                done = transfer(view)
            except TimeoutError:
                self.on_timeout()
                continue
            if not done:
                raise ConnectionResetError
            view = view[done:]
