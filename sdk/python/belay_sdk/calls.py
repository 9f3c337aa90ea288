"""What an agent's function knows of its call, and can ask of Belay."""

import os
from contextvars import ContextVar
from typing import Any, NoReturn

from .connection import Connection, Message, encode
from .exchange import Exchange, running_step, wait_for_steps
from .options import StepOptions
from .scope import Scope, Unrecorded, digest_of
from .values import canonical, opaque_objects, to_json

SERVING = "BELAY_SDK_SERVING"
"""This environment variable is set once a process serves, and so in the processes that it starts."""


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
        self._unfinished_line = ""
        self._earlier_refusal = _latest_refusal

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

    def wait_for_steps(self) -> None:
        """Lets the open steps finish, and refuses any that other threads or tasks ask for later."""
        if self._scope.close():
            wait_for_steps(self._connection, self._id, self._scope)

    def check_refusals(self) -> None:
        """Fails if a thread was refused a step during the call, since a thread's error is only logged."""
        if self._scope.refusals:
            raise RuntimeError(*self._scope.refusals[0].args)
        if _latest_refusal is not None and _latest_refusal is not self._earlier_refusal:
            raise RuntimeError(*_latest_refusal.args)

    def exchange(
        self,
        name: str,
        input: Any,
        options: StepOptions,
        unrecorded: Unrecorded = (),
        fields: str | None = None,
    ) -> Exchange:
        """Prepares an inner step. It runs in this process, unless `fields` gives another type."""
        # A prompt may be large, so it is encoded once, for both the id and the line.
        text = canonical(input)
        if '"<' in text:
            unrecorded += opaque_objects(input)
        outer = running_step.get()
        may_start = self._may_start_steps and fields is None and not options.needs_permission
        return Exchange(
            self._connection,
            self._id,
            self._scope if outer is None else outer.scope,
            (name, digest_of(name, text, options.effect == "irreversible"), unrecorded),
            f'{fields or options.fields},"name":{encode(name)},"input":{text}',
            options,
            self.key if may_start else None,
        )

    def _invocation(self, contract: str, input: Any) -> Exchange:
        return self.exchange(contract, to_json(input), StepOptions(), fields='"type":"invoke"')


def _no_body() -> NoReturn:
    raise AssertionError("Belay runs an invoked agent itself")


running_call: ContextVar[Call | None] = ContextVar("belay_call", default=None)
_latest_refusal: RuntimeError | None = None


def find_call() -> Call | None:
    """Returns the call that this code works for, or None in a program that Belay does not call."""
    global _latest_refusal
    call = running_call.get()
    # A step that just ran here would have no record and no approval.
    if call is None and SERVING in os.environ:
        _latest_refusal = RuntimeError(
            "a thread or a process does not know which call it works for; use steps in the "
            "agent's own process, from a ThreadPoolExecutor, a task, or a thread that is started "
            "through `contextvars.copy_context().run`"
        )
        raise _latest_refusal
    return call


def current_call() -> Call:
    """Returns the call that this code works for."""
    call = running_call.get()
    if call is None:
        raise RuntimeError("there is no call here; run this inside an @agent that Belay calls")
    return call
