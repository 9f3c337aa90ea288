"""Follows a call into the thread pools and the tasks that it uses."""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from .branches import Branch, running_branch, this_thread
from .calls import SERVING, running_call
from .exchange import running_step
from .scope import tool_call_id
from .telemetry import open_span

_PASSED_ON: tuple[ContextVar[Any], ...] = (running_call, running_step, tool_call_id, open_span)


@functools.cache
def follow_calls() -> None:
    """Changes the standard library, which gives a pool's job no context and a task no parent."""
    os.environ[SERVING] = "1"
    # A copy of the process must not write to its parent's connection.
    if hasattr(os, "fork"):
        os.register_at_fork(after_in_child=lambda: running_call.set(None))
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(asyncio.BaseEventLoop, "create_task", _create_task)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*arguments: Any, **keywords: Any) -> Any:
        if running_call.get() is None:
            return original(*arguments, **keywords)
        return wrapper(original, *arguments, **keywords)

    setattr(owner, name, method)


def _submit(submit: Any, pool: Any, work: Any, /, *arguments: Any, **keywords: Any) -> Any:
    branch = Branch()
    values = [(variable, variable.get()) for variable in _PASSED_ON]

    def job() -> Any:
        tokens = [variable.set(value) for variable, value in values]
        this_thread.job = branch
        try:
            return work(*arguments, **keywords)
        finally:
            branch.end()
            this_thread.job = None
            for token in tokens:
                token.var.reset(token)

    return submit(pool, job)


def _create_task(create_task: Any, /, *arguments: Any, **keywords: Any) -> Any:
    branch = Branch()
    if (context := keywords.get("context")) is not None:
        # A context that is in use cannot be entered, and is the caller's own.
        with contextlib.suppress(RuntimeError):
            context.run(running_branch.set, branch)
    token = running_branch.set(branch)
    try:
        task = create_task(*arguments, **keywords)
    finally:
        running_branch.reset(token)
    task.add_done_callback(branch.end)
    return task
