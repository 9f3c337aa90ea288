"""One process of the agent, with all that it starts."""

from __future__ import annotations

import json
import os
import queue
import selectors
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, cast

from ..client.server import TOKEN_VARIABLE

LOG_PREFIX = b"2>"
MAX_LOG_LINE_BYTES = 4096
READ_BYTES = 1 << 16
# The agent is held up once this many reads of its output wait to be sent.
MAX_WAITING_READS = 256
# It ends the agent once its own input closes, which happens even if the worker is killed.
GUARD = ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"']


class AgentProcess:
    """Its standard output and standard error come as one stream of whole lines."""

    def __init__(self, command: Sequence[str]) -> None:
        environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            env=environment,
            start_new_session=True,
        )
        self._guard = subprocess.Popen(
            [*GUARD, str(self._child.pid)],
            stdin=pipe,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.is_ready = False
        self.start_log: deque[str] = deque(maxlen=50)
        """The last lines that it printed before it was ready, and so before it had any call."""
        self.output: queue.Queue[bytes | None] = queue.Queue(MAX_WAITING_READS)
        """None follows its last line."""
        self._input: queue.SimpleQueue[tuple[bytes, Callable[[], bool]] | None] = (
            queue.SimpleQueue()
        )
        self._settled = threading.Event()
        self._has_exited = threading.Event()
        for work in (self._read, self._write, self._reap):
            threading.Thread(target=work, daemon=True).start()

    def has_started(self, timeout: float) -> bool:
        """Waits until it is ready or has exited, and returns whether either is so."""
        return self._settled.wait(timeout)

    def has_exited(self) -> bool:
        return self._has_exited.is_set()

    def write(self, data: bytes, is_allowed: Callable[[], bool]) -> None:
        """Queues input. `is_allowed` is asked at the last moment."""
        self._input.put((data, is_allowed))

    def end(self) -> str:
        """Kills what is left of it, and returns how it ended."""
        if not self._has_exited.is_set():
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)
        self._has_exited.wait()
        status = self._child.returncode
        return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"

    def _reap(self) -> None:
        self._child.wait()
        self._guard.communicate()
        self._input.put(None)
        self._has_exited.set()

    def _write(self) -> None:
        with suppress(OSError), cast(IO[bytes], self._child.stdin) as stdin:
            for data, is_allowed in iter(self._input.get, None):
                rest = memoryview(data)
                while rest:
                    if not is_allowed():
                        return
                    rest = rest[stdin.write(rest) :]

    def _read(self) -> None:
        stdout = cast(IO[bytes], self._child.stdout)
        stderr = cast(IO[bytes], self._child.stderr)
        unfinished = {stderr: bytearray(), stdout: bytearray()}
        with selectors.DefaultSelector() as selector, stdout, stderr:
            for pipe in unfinished:
                selector.register(pipe, selectors.EVENT_READ)
            # A process that left the group may hold the pipes open.
            while selector.get_map() and (
                (found := selector.select(timeout=0.5)) or not self._has_exited.is_set()
            ):
                # The log goes first, since what was printed before an answer belongs to that call.
                for pipe in [it for it in unfinished if any(key.fileobj is it for key, _ in found)]:
                    data = pipe.read(READ_BYTES)
                    if not data:
                        selector.unregister(pipe)
                    self._take(data or b"\n", unfinished[pipe], is_log=pipe is stderr)
        self._settled.set()
        self.output.put(None)

    def _take(self, data: bytes, unfinished: bytearray, is_log: bool) -> None:
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines = bytes(unfinished + whole).split(b"\n")
            unfinished.clear()
            self._pass_on([line for line in lines if line], is_log)
        unfinished += rest
        if is_log:
            del unfinished[MAX_LOG_LINE_BYTES:]

    def _pass_on(self, lines: list[bytes], is_log: bool) -> None:
        while lines and not self.is_ready:
            if not is_log and _is_ready_line(lines[0]):
                self.is_ready = True
                self._settled.set()
            else:
                self.start_log.append(lines.pop(0).decode(errors="replace"))
        if lines:
            prefix = LOG_PREFIX if is_log else b""
            self.output.put(b"".join(prefix + line + b"\n" for line in lines))


def _is_ready_line(line: bytes) -> bool:
    with suppress(ValueError, LookupError, TypeError):
        return bool(json.loads(line)["type"] == "ready")
    return False
