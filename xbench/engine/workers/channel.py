"""Lines of JSON between processes, on a socket of their own.

Frameworks write to standard output, and a worker may run in another Python, so neither standard
streams nor pickles would do.
"""

import json
import select
import signal
import socket
from importlib.metadata import version

from xbench.graph.codec import Json

# Two releases may word messages or compute ops differently, so both sides must be the same one.
PROTOCOL = version("xbench-dl")
# This signal makes a worker that hangs print its Python stacks.
SHOW_STACKS = signal.SIGUSR1


class Channel:
    """One end of a socket that carries JSON messages, one to a line, and file descriptors."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._buffer = b""
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        # File descriptors that came with messages.
        self.descriptors: list[int] = []

    def send(self, message: Json, descriptor: int | None = None) -> None:
        data = json.dumps(message).encode() + b"\n"
        if descriptor is not None:
            data = data[socket.send_fds(self.connection, [data], [descriptor]) :]
        if data:
            self.connection.sendall(data)

    def receive(self, timeout: float | None = None) -> Json:
        """Return the next message. Raise EOFError if the other process is gone, and TimeoutError if
        it stays silent."""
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
        message: Json = json.loads(line)
        return message

    def close(self) -> None:
        self.connection.close()
