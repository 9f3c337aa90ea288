"""Follows a call into the thread pools and the tasks that it uses."""

import asyncio
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from .branches import Branch, running_branch
from .calls import SERVING, running_call
from .exchange import running_step
from .telemetry import open_span

_PASSED_ON: tuple[ContextVar[Any], ...] = (running_call, running_step, open_span)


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
    values = [(running_branch, branch), *((it, it.get()) for it in _PASSED_ON)]

    def job() -> Any:
        tokens = [variable.set(value) for variable, value in values]
        try:
            return work(*arguments, **keywords)
        finally:
            branch.end()
            for token in tokens:
                token.var.reset(token)

    return submit(pool, job)


def _create_task(create_task: Any, /, *arguments: Any, **keywords: Any) -> Any:
    branch = Branch()
    token = running_branch.set(branch)
    try:
        task = create_task(*arguments, **keywords)
    finally:
        running_branch.reset(token)
    task.add_done_callback(branch.end)
    return task
