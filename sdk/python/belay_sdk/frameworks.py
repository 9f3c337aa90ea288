"""What the modules for agent frameworks share."""

import contextlib
import functools
import hashlib
import inspect
import json
from collections.abc import Iterator
from typing import Any

from .exchange import running_step
from .scope import Unrecorded, tool_call_id
from .steps import StepOptions, step_functions

MODEL_CALL = StepOptions(uses_model=True)
TOOL_CALL = StepOptions()

Prices = tuple[float, float]
"""What a million input tokens cost, and what a million output tokens cost."""


def prompt_input(model: str, messages: list[Any], new: int) -> dict[str, Any]:
    """The input of a model call. The messages before the `new` last ones are there as a hash.

    They are in earlier steps already, and would make the log grow with the square of the turns.
    """
    first_new = len(messages) - new
    earlier = json.dumps(messages[:first_new], sort_keys=True).encode()
    digest = hashlib.sha256(earlier).hexdigest()[:32] if first_new else None
    return {"model": model, "earlier": digest, "messages": messages[first_new:]}


def beside_prompt(offers_tools: bool, *settings: object) -> Unrecorded:
    """What tells a model call from one with the same prompt.

    A reply leads to its tool calls' results, and a tool can read anything of its own run. So a call
    that offers tools is like no other.
    """
    return (object(),) if offers_tools else settings


def count_new(is_of_the_model: list[bool]) -> int:
    """Counts the messages since the model last spoke."""
    latest_first = enumerate(reversed(is_of_the_model))
    return next((index for index, is_it in latest_first if is_it), len(is_of_the_model))


def report_usage(model: str, input_tokens: int, output_tokens: int, prices: Prices | None) -> None:
    """Charges the step that is running with what its model call has used."""
    step = running_step.get()
    input_price, output_price = prices or (0, 0)
    if step is not None:
        step.usage = {
            "model": model,
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cost": (input_tokens * input_price + output_tokens * output_price) / 1e6,
        }


def is_a_step_already(function: object) -> bool:
    """Whether a tool's function has `@step`, and so needs no step around it."""
    if inspect.ismethod(function):
        return is_a_step_already(function.__func__)
    if isinstance(function, functools.partial):
        return is_a_step_already(function.func)
    if inspect.isfunction(function) and function in step_functions:
        return True
    return hasattr(function, "__wrapped__") and is_a_step_already(function.__wrapped__)


@contextlib.contextmanager
def for_tool_call(call_id: str) -> Iterator[None]:
    """Tells the steps of a tool call from equal ones of other calls. Its id must be on record."""
    token = tool_call_id.set(call_id)
    try:
        yield
    finally:
        tool_call_id.reset(token)
