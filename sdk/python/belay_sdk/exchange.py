"""The lines of one inner step, from asking for it to its recorded outcome."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any

from .connection import Connection, Message, encode, encode_members
from .errors import Abandoned, Failure, StepFailed
from .options import StepOptions
from .scope import Scope, Unrecorded

NESTED_POLL_SECONDS = 0.005


class Step:
    """One attempt at an inner step."""

    usage: Message | None = None
    """Set it to what a model call cost, and that counts towards the budgets."""

    def __init__(self, scope: Scope, start: Message, is_irreversible: bool) -> None:
        self.key: str = start["key"]
        """The idempotency key: the same on every attempt of this step, and on no other."""
        self.attempt: int = start["attempt"]
        self.traceparent: str | None = start.get("traceparent")
        self.budget: Message | None = start.get("budget")
        """The `tokens` and the `cost` that a model step has left, if they are limited."""
        self.is_irreversible: bool = is_irreversible
        self.scope = scope


running_step: ContextVar[Step | None] = ContextVar("belay_step", default=None)


class _Waiter(asyncio.Future[Message]):
    """Like `asyncio.shield`, but tells of its cancellation before the canceller can ask for a step."""

    def __init__(self, on_cancel: Callable[[], None]) -> None:
        super().__init__()
        self._on_cancel = on_cancel

    def cancel(self, msg: Any = None) -> bool:
        is_cancelled = super().cancel(msg)
        if is_cancelled:
            self._on_cancel()
        return is_cancelled

    def end_as(self, task: "asyncio.Future[Message]") -> None:
        if task.cancelled():
            self.cancel()
            return
        # Reading the exception keeps asyncio from logging one that nobody waits for.
        error = task.exception()
        if self.done():
            return
        if error is None:
            self.set_result(task.result())
        else:
            self.set_exception(error)


class Exchange:
    """Asks Belay for a step, and runs its body as often as Belay says."""

    _step_id = ""
    _output: Any = None
    _exception: Exception | None = None

    def __init__(
        self,
        connection: Connection,
        call_id: int,
        scope: Scope,
        identity: tuple[str, str, Unrecorded],
        fields: str,
        options: StepOptions,
        call_key: str | None,
    ) -> None:
        """`identity` is what the scope names the step by. With `call_key`, it may start unasked."""
        self._connection = connection
        self._call_id = call_id
        self._scope = scope
        self._identity = identity
        self._fields = fields
        self._options = options
        self._call_key = call_key

    def run(self, body: Callable[[], Any]) -> Any:
        """Returns the step's recorded output."""
        inbox: SimpleQueue[Message] = SimpleQueue()
        message = self._ask(inbox.put) or self._connection.take(inbox)
        while message["type"] == "step_start":
            step = self._attempt(message)
            token = running_step.set(step)
            try:
                try:
                    output = body()
                finally:
                    if step.scope.close():
                        wait_for_steps(self._connection, self._call_id, step.scope)
                self._report_result(step, output)
            except Exception as error:  # noqa: BLE001 (Belay decides what follows)
                self._report_error(step, error)
            except BaseException:
                self._stop_listening()
                raise
            finally:
                running_step.reset(token)
            message = self._connection.take(inbox)
        return self._outcome(message)

    async def run_async(self, body: Callable[[], Awaitable[Any]]) -> Any:
        """Like `run`, for a coroutine."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        own_start = self._ask(self._connection.async_listener(inbox))
        if own_start is not None:
            inbox.put_nowait(own_start)
        # Belay counts on hearing the end of a step that it has started, so a cancelled caller
        # leaves the step to finish.
        task = asyncio.ensure_future(self._follow(inbox, body))
        _unfinished[task] = self._scope
        waiter = _Waiter(self._cancel)

        def pass_on(task: "asyncio.Future[Message]") -> None:
            del _unfinished[task]
            if task.cancelled():
                self._stop_listening()
            waiter.end_as(task)

        task.add_done_callback(pass_on)
        return self._outcome(await waiter)

    def _cancel(self) -> None:
        """A step that Belay holds back may be one that the first attempt never came to."""
        cancel = {"type": "step_cancel", "id": self._call_id, "step": self._step_id}
        self._connection.outbox.post(encode(cancel))

    async def _follow(
        self, inbox: "asyncio.Queue[Message]", body: Callable[[], Awaitable[Any]]
    ) -> Message:
        message = await inbox.get()
        while message["type"] == "step_start":
            step = self._attempt(message)
            running_step.set(step)
            try:
                try:
                    output = await body()
                finally:
                    if step.scope.close():
                        await self._wait_for_nested(step)
                self._report_result(step, output)
            except Exception as error:  # noqa: BLE001 (Belay decides what follows)
                self._report_error(step, error)
            except BaseException:
                self._stop_listening()
                raise
            message = await inbox.get()
        return message

    def _attempt(self, start: Message) -> Step:
        scope = Scope(self._step_id + "/", self._scope)
        return Step(scope, start, self._options.effect == "irreversible")

    async def _wait_for_nested(self, step: Step) -> None:
        """A retry would ask again for a step that is still open, which Belay refuses."""
        while self._connection.has_open_steps(self._call_id, step.scope.prefix):
            await asyncio.sleep(NESTED_POLL_SECONDS)

    def _stop_listening(self) -> None:
        """Leaves the step open, so that Belay takes it as cut off when the call ends."""
        self._connection.forget(self._call_id, self._step_id)

    def _ask(self, listener: Callable[[Message], None]) -> Message | None:
        """Returns the step's start, if it need not wait for Belay's."""
        connection = self._connection
        # Only a call's one open step may start unasked, so no other thread may ask in between.
        with self._scope.asking:
            self._step_id = self._scope.next_id(*self._identity)
            is_started = self._call_key is not None and connection.is_quiet(self._call_id)
            if not connection.listen(self._call_id, self._step_id, listener):
                raise Abandoned
            started = ',"started":true' if is_started else ""
            line = f'{{"id":{self._call_id},{self._fields},"step":"{self._step_id}"{started}}}'
            if not is_started:
                connection.outbox.post(line)
                return None
            connection.outbox.post_soon(line)
        return {"type": "step_start", "key": f"{self._call_key}-{self._step_id}", "attempt": 1}

    def _report_result(self, step: Step, output: Any) -> None:
        self._output = output
        self._report("step_result", step, f'"output":{encode(output)}')

    def _report_error(self, step: Step, error: Exception) -> None:
        self._exception = error
        expected = next(
            (kind for kind in self._options.expected_exceptions() if isinstance(error, kind)), None
        )
        if isinstance(error, StepFailed):
            # An irreversible step that fails half-way is in doubt, as after any other exception.
            named = {} if step.is_irreversible else {"code": error.code, "name": error.name}
            fields: Message = {**named, "message": str(error)}
        elif isinstance(error, Failure):
            fields = {"code": error.code, "message": str(error)}
        elif expected is not None:
            fields = {"name": expected.__name__, "message": str(error)}
        else:
            traceback.print_exception(error)
            fields = {"message": f"{type(error).__name__}: {error}"}
        self._report("step_error", step, encode_members(fields))

    def _report(self, kind: str, step: Step, fields: str) -> None:
        usage = "" if step.usage is None else f',"usage":{encode(step.usage)}'
        head = f'"type":"{kind}","id":{self._call_id},"step":"{self._step_id}"'
        outbox = self._connection.outbox
        # A crash before the write would leave an irreversible step in doubt.
        post = (
            outbox.post_soon if outbox.is_concurrent and not step.is_irreversible else outbox.post
        )
        post(f"{{{head},{fields}{usage}}}")

    def _outcome(self, message: Message) -> Any:
        if message["type"] == "abandon":
            raise Abandoned
        error = message.get("error")
        if error is None:
            return message.get("output", self._output)
        # The error is made from the record, so that every attempt sees the same one.
        for kind in self._options.expected_exceptions():
            if kind.__name__ == error["name"]:
                raise kind(error["message"]) from self._exception
        failure = StepFailed(self._step_id, error["code"], error["name"], error["message"])
        raise failure from self._exception


_unfinished: dict["asyncio.Future[Message]", Scope] = {}


def wait_for_steps(connection: Connection, call_id: int, scope: Scope) -> None:
    """Blocks until the open steps of a scope have ended."""
    # A framework's `run_sync` that raises leaves its other tools on a loop that has stopped.
    for task, its_scope in _unfinished.copy().items():
        loop = task.get_loop()
        if its_scope is scope and not (loop.is_running() or loop.is_closed()):
            loop.run_until_complete(asyncio.wait([task]))
    connection.wait_for_steps(call_id, scope.prefix)
