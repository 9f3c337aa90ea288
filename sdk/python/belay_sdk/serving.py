"""Answers Belay's calls until the connection ends."""

import asyncio
import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .agents import Agent, registered
from .calls import Call, running_call
from .connection import ABANDON, Connection, Message, encode
from .errors import Failure, StepFailed
from .following import follow_calls
from .telemetry import join_trace, route_logs
from .transport import StandardStreams, Transport, standard_streams
from .values import to_json

CRASHED = 904
MAX_MESSAGE_CHARS = 3000


def serve(*functions: Callable[..., Any], transport: Transport | None = None) -> None:
    """Serves these agents, or else every `@agent`, on the standard streams or on `transport`.

    It returns once the connection has ended and the calls in flight have stopped.
    """
    known = {it.function: it for it in registered.values()}
    chosen = [known.get(it) or Agent(it, it.__name__) for it in functions] or list(known.values())
    if not chosen:
        raise RuntimeError("there is nothing to serve; put @agent above a function")
    if not isinstance(transport or standard_streams(), StandardStreams):
        route_logs(echoes=True)
    follow_calls()
    _Server({it.name: it for it in chosen}, Connection(transport or standard_streams())).run()


class _Server:
    def __init__(self, agents: dict[str, Agent], connection: Connection) -> None:
        self._agents = agents
        self._connection = connection
        # One loop serves every call, since async clients are tied to the loop that first uses them.
        self._loop = asyncio.new_event_loop()
        self._loop_thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def run(self) -> None:
        contracts = {name: agent.describe() for name, agent in self._agents.items()}
        ready = {"type": "ready", "protocol": 1, "contracts": contracts, "files": _own_files()}
        self._connection.send(ready)
        if any(agent.is_async for agent in self._agents.values()):
            self._loop_thread.start()
        # Belay sends no more calls at once than `run.concurrency`, which so limits the threads.
        with ThreadPoolExecutor(max_workers=1 << 16) as threads:
            while (message := self._connection.take(self._connection.calls)) is not ABANDON:
                if message.get("concurrency", 1) > 1:
                    self._connection.outbox.is_concurrent = True
                    route_logs(echoes=False)
                    threads.submit(self._answer, message)
                else:
                    self._answer(message)
        if self._loop_thread.is_alive():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop_thread.join()
        self._loop.close()

    def _answer(self, message: Message) -> None:
        call = Call(message, self._connection)
        try:
            with _in_flight(call), join_trace(call):
                try:
                    reply = {"type": "result", "output": to_json(self._work(message, call))}
                except Exception:
                    call.wait_for_steps()
                    raise
                call.wait_for_steps()
                call.check_refusals()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # noqa: BLE001 (it fails this call, and no other)
            reply = {} if self._connection.is_abandoned(message["id"]) else _report_of(error)
        call.write_log("\n")
        if self._connection.is_abandoned(message["id"]):
            reply = {"type": "abandoned"}
        self._connection.close_call(message["id"])
        try:
            self._connection.outbox.post(
                encode({"type": reply["type"], "id": message["id"], **reply, "usage": call.usage})
            )
        except (TypeError, ValueError) as error:
            self._connection.send({**_report_of(error), "id": message["id"]})

    def _work(self, message: Message, call: Call) -> Any:
        only = next(iter(self._agents.values())) if len(self._agents) == 1 else None
        agent = self._agents.get(message["agent"], only)
        if agent is None:
            names = ", ".join(self._agents)
            raise LookupError(f"no @agent is named `{message['agent']}`; this program has {names}")
        outcome = agent.start(message["input"], call)
        if not agent.is_async:
            return outcome
        output, error = asyncio.run_coroutine_threadsafe(_caught(outcome), self._loop).result()
        if error is not None:
            raise error
        return output


async def _caught(work: Any) -> tuple[Any, BaseException | None]:
    """Keeps a `SystemExit` from stopping the loop that other calls share."""
    try:
        return await work, None
    except BaseException as error:  # noqa: BLE001 (the call's thread raises it again)
        return None, error


@contextlib.contextmanager
def _in_flight(call: Call) -> Iterator[None]:
    token = running_call.set(call)
    try:
        yield
    finally:
        running_call.reset(token)


def _report_of(error: BaseException) -> Message:
    failure = _failure_in(error)
    if isinstance(failure, StepFailed):
        return {"type": "error", "step": failure.step_id, "message": str(failure)}
    if failure is not None:
        return {"type": "error", "code": failure.code, "message": str(failure)}
    text = "".join(traceback.format_exception(error))
    print(text, end="", file=sys.stderr)
    return {"type": "belay.fault", "code": CRASHED, "message": text[-MAX_MESSAGE_CHARS:].strip()}


def _failure_in(error: BaseException | None) -> Failure | None:
    """Frameworks wrap what a tool raises, in an exception of their own or in a group."""
    if error is None or isinstance(error, Failure):
        return error
    inner = (error.__cause__, *getattr(error, "exceptions", ()))
    return next(filter(None, map(_failure_in, inner)), None)


def _own_files() -> list[str]:
    """Lists the project's modules that are loaded, so that Belay notices when one changes."""
    project = os.getcwd() + os.sep
    modules = list(sys.modules.values())
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in modules)
    own = {path for path in paths if isinstance(path, str) and path.startswith(project)}
    package = os.path.dirname(__file__)
    return sorted(it for it in own if "site-packages" not in it and not it.startswith(package))
