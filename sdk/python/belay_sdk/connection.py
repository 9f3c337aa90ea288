"""Routes Belay's lines to whoever waits for them.

Handing a line from one thread to another costs as much as the rest of a step. So the serving thread
reads its own lines, until another thread or a coroutine waits too. From then on a reader does.
"""

import asyncio
import contextlib
import json
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from .outbox import Outbox
from .transport import Transport

Message = dict[str, Any]
ABANDON: Message = {"type": "abandon"}
encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().raw_decode


def encode_members(fields: Message) -> str:
    """Encodes fields without the braces around them, for a line that is put together as text."""
    return encode(fields)[1:-1]


class Connection:
    """A transport with the calls that are in flight on it."""

    def __init__(self, transport: Transport) -> None:
        self.calls: SimpleQueue[Message] = SimpleQueue()
        """The calls to answer. `ABANDON` follows the last."""
        self.outbox = Outbox(transport)
        self._transport = transport
        self._listeners: dict[int, dict[str, Callable[[Message], None]]] = {}
        self._with_forgotten_steps: set[int] = set()
        self._owner = threading.get_ident()
        self._reading = threading.Lock()
        self._state = threading.Lock()
        self._step_closed = threading.Condition(self._state)
        self._has_reader = False
        self._has_ended = False
        self._step_waiters = 0

    def send(self, message: Message) -> None:
        """Sends one message, and returns once the transport has it."""
        self.outbox.send(encode(message))

    def listen(self, call: int, step: str, listener: Callable[[Message], None]) -> bool:
        """Has the messages about a step delivered, until its last, unless the call is abandoned."""
        self._listeners.get(call, {})[step] = listener
        # The call is looked up again, since it may have been closed before the listener was in.
        return call in self._listeners

    def is_quiet(self, call: int) -> bool:
        """Whether the call is in flight, and has no step that is open."""
        return self._listeners.get(call) == {} and call not in self._with_forgotten_steps

    def forget(self, call: int, step: str) -> None:
        """Stops the delivery of the messages about a step, which stays open for Belay."""
        with self._state:
            if step in self._listeners.get(call, {}):
                self._with_forgotten_steps.add(call)
                self._listeners[call].pop(step, None)
            self._step_closed.notify_all()

    def has_open_steps(self, call: int, prefix: str) -> bool:
        """Whether a step whose id starts like this is open."""
        return any(step.startswith(prefix) for step in list(self._listeners.get(call, ())))

    def wait_for_steps(self, call: int, prefix: str) -> None:
        """Waits for such steps, which other threads or tasks have left open."""
        if self.has_open_steps(call, prefix):
            self._start_reader()
            with self._state:
                self._step_waiters += 1
                self._step_closed.wait_for(lambda: not self.has_open_steps(call, prefix))
                self._step_waiters -= 1

    def is_abandoned(self, call: int) -> bool:
        """Whether Belay wants nothing more of the call."""
        return call not in self._listeners

    def close_call(self, call: int) -> None:
        """Forgets a call, and wakes all that still wait for its steps."""
        with self._state:
            listeners = self._listeners.pop(call, {})
            self._with_forgotten_steps.discard(call)
            self._step_closed.notify_all()
        for listener in list(listeners.values()):
            listener(ABANDON)

    def take(self, inbox: "SimpleQueue[Message]") -> Message:
        """Waits for the next message in an inbox."""
        if not self._has_reader and threading.get_ident() != self._owner:
            self._start_reader()
        while inbox.empty() and not self._has_reader and self._reading.acquire(False):
            try:
                self._read()
            finally:
                self._reading.release()
        return inbox.get()

    def async_listener(self, inbox: "asyncio.Queue[Message]") -> Callable[[Message], None]:
        """Makes a listener that fills an inbox of the running event loop."""
        loop = asyncio.get_running_loop()
        self._start_reader()

        def deliver(message: Message) -> None:
            # The loop has closed if the call did not wait for this step.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(inbox.put_nowait, message)

        return deliver

    def _start_reader(self) -> None:
        with self._state:
            if not self._has_reader:
                self._has_reader = True
                threading.Thread(target=self._read_all, name="belay-reader", daemon=True).start()

    def _read_all(self) -> None:
        with self._reading:
            while not self._has_ended:
                self._read()

    def _read(self) -> None:
        line = None
        try:
            line = None if self._has_ended else self._transport.receive()
        finally:
            if line is None:
                self._end()
        if line is not None:
            self._route(_decode(line.decode())[0])

    def _end(self) -> None:
        self._has_ended = True
        self.outbox.close()
        for call in list(self._listeners):
            self.close_call(call)
        self.calls.put(ABANDON)

    def _route(self, message: Message) -> None:
        kind = message.get("type")
        if kind == "call":
            self._listeners[message["id"]] = {}
            self.calls.put(message)
        elif kind == "abandon":
            self.close_call(message["id"])
        elif kind in ("step_start", "step_done"):
            listeners = self._listeners.get(message["id"], {})
            find = listeners.pop if kind == "step_done" else listeners.get
            listener = find(message["step"], None)
            # A waiter is counted before it looks at the listeners, so none is missed.
            if self._step_waiters:
                with self._state:
                    self._step_closed.notify_all()
            if listener is not None:
                listener(message)
