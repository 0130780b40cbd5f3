"""Messages between processes: lines of JSON on a socket of their own, and arrays as .npy files.

Frameworks write to standard output, and a worker may run in another Python, so neither standard
streams nor pickles would do.
"""

import json
import os
import select
import socket
from collections.abc import Mapping
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from xbench.ops.base import Array

# Two releases may word messages or compute ops differently, so both sides must be the same one.
PROTOCOL = version("xbench-dl")

Message = dict[str, Any]
_file_numbers = count()


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = b""
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        # File descriptors that came with messages.
        self.descriptors: list[int] = []

    def send(self, message: Message, descriptor: int | None = None) -> None:
        data = json.dumps(message).encode() + b"\n"
        if descriptor is not None:
            data = data[socket.send_fds(self.connection, [data], [descriptor]) :]
        if data:
            self.connection.sendall(data)

    def receive(self, timeout: float | None = None) -> Message:
        """Raises EOFError if the other side is gone, and TimeoutError if it stays silent."""
        while b"\n" not in self._buffer:
            if not self._poller.poll(None if timeout is None else timeout * 1000):
                raise TimeoutError
            try:
                data, descriptors, _, _ = socket.recv_fds(self.connection, 2**16, 1)
            except ConnectionError:
                raise EOFError from None
            if not data:
                raise EOFError
            self._buffer += data
            self.descriptors += descriptors
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def close(self) -> None:
        self.connection.close()


def save_arrays(arrays: Mapping[str, Array], folder: Path) -> Message:
    saved = {}
    for label, array in arrays.items():
        # Written in the order in which it lies in memory, which is many times faster.
        axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        file = folder / f"{os.getpid()}-{next(_file_numbers)}.npy"
        np.save(file, array.transpose(axes), allow_pickle=False)
        saved[label] = {"file": str(file), "axes": axes}
    return saved


def take_arrays(saved: Message) -> dict[str, Array]:
    """The files are deleted; their contents last as long as the arrays do."""
    arrays = {}
    for label, entry in saved.items():
        file = Path(entry["file"])
        array = np.load(file, mmap_mode="r" if file.stat().st_size > 2**20 else None)
        arrays[label] = np.asarray(array).transpose(np.argsort(entry["axes"]).astype(int))
        file.unlink()
    return arrays
