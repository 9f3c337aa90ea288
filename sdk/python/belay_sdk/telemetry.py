"""An agent's own logs, metrics and spans, which join those of the run that it works for."""

import contextlib
import io
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TextIO

from .calls import Call, running_call
from .exchange import running_step

open_span: ContextVar[tuple[object, str] | None] = ContextVar("belay_span", default=None)


def count(name: str, amount: int = 1) -> None:
    """Adds to `belay_agent_events_total{name}`. Outside Belay it does nothing."""
    call = running_call.get()
    if call is not None:
        call.send("metric", name=name, value=amount)


def observe(name: str, seconds: float) -> None:
    """Records a time in `belay_agent_operation_seconds{name}`."""
    call = running_call.get()
    if call is not None:
        call.send("metric", name=name, value=seconds, kind="histogram")


@contextlib.contextmanager
def span(name: str, **attributes: str | float | bool) -> Iterator[None]:
    """Makes a span in the run's trace, under the step or the span that is open."""
    call = running_call.get()
    step = running_step.get()
    around = open_span.get()
    if around is not None and around[0] is step:
        parent_id: str | None = around[1]
    else:
        parent_id = step.traceparent.split("-")[2] if step and step.traceparent else None
    span_id = os.urandom(8).hex()
    token = open_span.set((step, span_id))
    began = time.perf_counter()
    error = None
    try:
        yield
    except Exception as raised:
        error = type(raised).__name__
        raise
    finally:
        open_span.reset(token)
        fields = {"span_id": span_id, "parent_id": parent_id, "attributes": attributes}
        duration_ms = (time.perf_counter() - began) * 1000
        if call is not None:
            call.send("span", name=name, duration_ms=duration_ms, error=error, **fields)


def join_trace(call: Call) -> contextlib.AbstractContextManager[Any]:
    """Makes the call the parent of OpenTelemetry's spans, if the agent has loaded its SDK."""
    if "opentelemetry.sdk.trace" not in sys.modules or call.traceparent is None:
        return contextlib.nullcontext()
    trace = sys.modules["opentelemetry.trace"]
    _, trace_id, span_id, flags = call.traceparent.split("-")
    sampling = trace.TraceFlags(int(flags, 16))
    parent = trace.SpanContext(int(trace_id, 16), int(span_id, 16), True, sampling)
    joined: contextlib.AbstractContextManager[Any] = trace.use_span(trace.NonRecordingSpan(parent))
    return joined


class _CallLog(io.TextIOBase):
    """Sends what is written during a call as that call's log."""

    def __init__(self, stream: TextIO, echoes: bool) -> None:
        self._stream = stream
        self._echoes = echoes

    def write(self, text: str) -> int:
        call = running_call.get()
        if call is None or self._echoes:
            self._stream.write(text)
        if call is not None:
            call.write_log(text)
        return len(text)

    def flush(self) -> None:
        self._stream.flush()

    def fileno(self) -> int:
        return self._stream.fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def route_logs(*, echoes: bool) -> None:
    """Names the call in each line of the log, for when Belay cannot tell from the standard streams.

    With `echoes`, the lines still reach those streams too.
    """
    if isinstance(sys.stderr, _CallLog):
        return
    routed = {stream: _CallLog(stream, echoes) for stream in (sys.stdout, sys.stderr)}
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    for handler in (it for logger in loggers for it in getattr(logger, "handlers", ())):
        if type(handler) is logging.StreamHandler and handler.stream in routed:
            handler.setStream(routed[handler.stream])
    sys.stdout = routed[sys.stdout]
    sys.stderr = routed[sys.stderr]
