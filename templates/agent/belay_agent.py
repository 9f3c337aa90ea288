"""Makes one function an agent of Belay's. It needs only the standard library.

Whatever the function prints is the agent's log. An exception other than `Failure` ends the
process, which Belay reports as CRASHED with the end of the traceback, and retries.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Message = dict[str, Any]


class Failure(Exception):
    """An error that the contract declares.

    Raise `Failure(code, message)`, or make a subclass that sets `code` and give it the message.
    """

    code: int

    def __init__(self, *arguments: object) -> None:
        if not hasattr(self, "code"):
            code, arguments = arguments[0], arguments[1:]
            if not isinstance(code, int):
                raise TypeError("a Failure needs its code: raise Failure(101, message)")
            self.code = code
        super().__init__(*arguments)


class Call:
    """One attempt at a step."""

    def __init__(self, message: Message, send: Callable[[Message], None]) -> None:
        self.key: str = message["key"]
        """The idempotency key: the same on every attempt of this step, and on no other."""
        self.run_id: str = message["run_id"]
        self.attempt: int = message["attempt"]
        self.checkpoint: Any = message.get("checkpoint")
        """What an earlier attempt last saved, or None."""
        self.previous_error: Message | None = message.get("previous_error")
        self.traceparent: str | None = message.get("traceparent")
        self.budget: Message | None = message.get("budget")
        self.usage: Message | None = None
        """Set it to what a model call cost, and that counts towards the run's budgets."""
        self._id, self._send = message["id"], send

    def save(self, state: Any) -> None:
        """Stores progress, which a later attempt gets as `checkpoint`."""
        self._send({"type": "checkpoint", "id": self._id, "state": state})

    def send_delta(self, text: str) -> None:
        """Sends the next piece of a text to readers of the run's stream. It is not stored."""
        self._send({"type": "delta", "id": self._id, "text": text})


def serve(handle: Callable[[Any, Call], Any], threads: int = 1) -> None:
    """Calls `handle(input, call)` for each call until Belay stops.

    Set `threads` to the contract's `run.concurrency`.
    """
    # Belay's lines get pipes of their own, which no print and no child process can disturb.
    calls, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    sending = threading.Lock()

    def send(message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        sys.stderr.flush()
        with sending:
            answers.write(line)
            answers.flush()

    def answer(message: Message) -> None:
        call = Call(message, send)
        try:
            try:
                output = handle(message["input"], call)
                reply = {"type": "result", "id": message["id"], "output": output}
            except Failure as failure:
                error = {"code": failure.code, "message": str(failure)}
                reply = {"type": "error", "id": message["id"], **error}
            send({**reply, "usage": call.usage})
        except BaseException:  # noqa: BLE001 (a thread would swallow it)
            traceback.print_exc()
            sys.stderr.flush()
            os._exit(1)

    send({"type": "ready", "protocol": 1})
    with ThreadPoolExecutor(threads) as pool:
        for message in map(json.loads, calls):
            if message["type"] == "call" and threads == 1:
                answer(message)
            elif message["type"] == "call":
                pool.submit(answer, message)
