"""Writes the lines of many threads to one transport, in order and in few writes."""

import threading
import time
from collections import deque
from queue import SimpleQueue

from .transport import Transport

LINGER_SECONDS = 0.01


class Outbox:
    """The lines that are on their way to Belay. Each is JSON, without a newline."""

    def __init__(self, transport: Transport) -> None:
        self.is_concurrent = False
        """Whether several calls run at once, so that each write costs a switch of threads."""
        self._transport = transport
        self._unsent: deque[str] = deque()
        self._sending = threading.Lock()
        # It is a lock that is never released, so that only one thread starts the writer.
        self._writer_started = threading.Lock()
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        self._is_woken = False

    def send(self, line: str) -> None:
        """Returns once the transport has the line."""
        with self._sending:
            self._unsent.append(line)
            self._write()
        self._write_unless_busy()

    def post(self, line: str) -> None:
        """Sends a line, or leaves it to a thread that is sending.

        Waiting for that thread would cost more than the rest of a step.
        """
        self._unsent.append(line)
        self._write_unless_busy()

    def post_soon(self, line: str) -> None:
        """Leaves a line to the writer thread, so that it may share a write with the next ones.

        The writer waits `LINGER_SECONDS` first, unless calls are concurrent.
        """
        self._unsent.append(line)
        if not self._is_woken:
            self._is_woken = True
            self._wakes.put(True)
            if self._writer_started.acquire(False):
                threading.Thread(target=self._run_writer, name="belay-writer", daemon=True).start()

    def close(self) -> None:
        """Ends the writer thread, once it has written what was left to it."""
        self.is_concurrent = False
        self._wakes.put(False)

    def _run_writer(self) -> None:
        while self._wakes.get():
            if not self.is_concurrent:
                time.sleep(LINGER_SECONDS)
            self._is_woken = False
            self._write_unless_busy()

    def _write_unless_busy(self) -> None:
        while self._unsent and self._sending.acquire(False):
            try:
                self._write()
            finally:
                self._sending.release()

    def _write(self) -> None:
        lines = []
        while self._unsent:
            lines.append(self._unsent.popleft())
        if lines:
            self._transport.send("\n".join(lines).encode() + b"\n")
