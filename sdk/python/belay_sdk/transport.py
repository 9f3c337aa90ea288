"""How the lines of the agent protocol travel."""

import functools
import os
import sys
from typing import Protocol


class Transport(Protocol):
    """One connection to Belay, which carries lines of JSON both ways and in order."""

    def send(self, lines: bytes, /) -> None:
        """Sends whole lines, each with its newline. Only one thread sends at a time."""

    def receive(self) -> bytes | None:
        """Waits for the next line, or returns None once the connection has ended.

        Only one thread receives at a time, but another may send meanwhile.
        """


class StandardStreams:
    """The standard input and output of a process that Belay has started."""

    def __init__(self) -> None:
        # Belay's lines get pipes of their own, which no print and no child process can disturb.
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout.flush()
        sys.stdout = sys.stderr

    def send(self, lines: bytes, /) -> None:
        """Sends lines after all that has been printed, so that the log belongs to its call."""
        sys.stderr.flush()
        self._output.write(lines)
        self._output.flush()

    def receive(self) -> bytes | None:
        """Returns None once Belay has closed the input."""
        return self._input.readline() or None


@functools.cache
def standard_streams() -> Transport:
    """Takes over the standard streams, which can be done only once."""
    return StandardStreams()
