"""What an agent's function knows of its call, and can ask of Belay."""

import threading
from contextvars import ContextVar
from typing import Any, NoReturn

from .connection import Connection, Message, encode
from .exchange import Exchange, Scope, running_step
from .options import StepOptions
from .values import canonical, to_json


class Call:
    """One attempt at a call of an agent."""

    def __init__(self, message: Message, connection: Connection) -> None:
        self.key: str = message["key"]
        """The idempotency key: the same on every attempt of this call, and on no other."""
        self.run_id: str = message["run_id"]
        self.attempt: int = message["attempt"]
        self.checkpoint: Any = message.get("checkpoint")
        """What an earlier attempt last saved, or None."""
        self.previous_error: Message | None = message.get("previous_error")
        self.traceparent: str | None = message.get("traceparent")
        self.budget: Message | None = message.get("budget")
        self.usage: Message | None = None
        """Set it to what a model call outside any step cost."""
        self._id: int = message["id"]
        self._may_start_steps: bool = message.get("may_start_steps", False)
        self._connection = connection
        self._scope = Scope()
        self._asking = threading.Lock()
        self._unfinished_line = ""

    def save(self, state: Any) -> None:
        """Stores progress, which a later attempt gets as `checkpoint`."""
        self.send("checkpoint", state=to_json(state))

    def send_delta(self, text: str) -> None:
        """Sends the next piece of a text to readers of the run's stream. It is not stored."""
        self.send("delta", text=text)

    def invoke(self, contract: str, input: Any) -> Any:
        """Calls another agent as an inner step. The contract must list it under `invokes`."""
        return self._invocation(contract, input).run(_no_body)

    async def invoke_async(self, contract: str, input: Any) -> Any:
        """Like `invoke`, for a coroutine."""
        return await self._invocation(contract, input).run_async(_no_body)

    def write_log(self, text: str) -> None:
        """Adds text to the call's log, where a line appears once it has ended."""
        lines, _, self._unfinished_line = (self._unfinished_line + text).rpartition("\n")
        if lines:
            self.send("log", text=lines.encode(errors="replace").decode())

    def send(self, kind: str, /, **fields: Any) -> None:
        """Sends a line of the agent protocol about this call."""
        self._connection.send({"type": kind, "id": self._id, **fields})

    def exchange(self, name: str, input: Any, options: StepOptions) -> Exchange:
        """Prepares an inner step that runs in this process."""
        may_start = self._may_start_steps and not options.needs_permission
        return self._exchange(name, input, options, options.fields, may_start)

    def _invocation(self, contract: str, input: Any) -> Exchange:
        return self._exchange(contract, to_json(input), StepOptions(), '"type":"invoke"', False)

    def _exchange(
        self, name: str, input: Any, options: StepOptions, fields: str, may_start: bool
    ) -> Exchange:
        # A prompt may be large, so it is encoded once, for both the id and the line.
        text = canonical(input)
        outer = running_step.get()
        step_id = (self._scope if outer is None else outer.scope).next_id(name, text)
        fields = f'{fields},"id":{self._id},"step":"{step_id}","name":{encode(name)},"input":{text}'
        key = self.key if may_start else None
        return Exchange(self._connection, self._id, step_id, fields, options, self._asking, key)


def _no_body() -> NoReturn:
    raise AssertionError("Belay runs an invoked agent itself")


running_call: ContextVar[Call | None] = ContextVar("belay_call", default=None)
calls_in_flight: set[Call] = set()
is_concurrent = threading.Event()
"""It is set once the process may have several calls in flight."""


def find_call() -> Call | None:
    """Returns the call that this code works for, or None if Belay did not call it."""
    call = running_call.get()
    if call is not None:
        return call
    # A thread does not inherit the context of the one that starts it.
    candidates = list(calls_in_flight)
    if len(candidates) > 1 or (candidates and is_concurrent.is_set()):
        raise RuntimeError(
            "this thread does not know which of several calls it works for; "
            "start it through `contextvars.copy_context().run`"
        )
    return candidates[0] if candidates else None


def current_call() -> Call:
    """Returns the call that this code works for."""
    call = find_call()
    if call is None:
        raise RuntimeError("there is no call in flight; run this inside an @agent that Belay calls")
    return call
