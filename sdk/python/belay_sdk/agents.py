"""Makes a function the agent behind a contract."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from .calls import Call
from .connection import Message
from .schemas import schema_of
from .values import from_json, hints

Function = TypeVar("Function", bound=Callable[..., Any])


class Agent:
    """A function that takes a call's input, and optionally the `Call`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function = function
        self.name = name
        self.is_async = inspect.iscoroutinefunction(function)
        self._parameters = list(inspect.signature(function).parameters)
        if len(self._parameters) not in (1, 2):
            raise TypeError(f"the agent `{name}` must take its input, and optionally a Call")

    def start(self, input: Any, call: Call) -> Any:
        """Calls the function, with the input in its own type."""
        typed = from_json(self._type_of(self._parameters[0]), input)
        return self.function(*(typed, call)[: len(self._parameters)])

    def describe(self) -> Message:
        """Returns the contract's schemas as the function's types give them, or why they cannot."""
        try:
            return {
                "input_schema": schema_of(self._type_of(self._parameters[0])),
                "output_schema": schema_of(self._type_of("return"), is_output=True),
            }
        except Exception as error:  # noqa: BLE001 (it matters only if the contract relies on them)
            return {"error": f"{type(error).__name__}: {error}"}

    def _type_of(self, name: str) -> Any:
        return hints(self.function).get(name, Any)


registered: dict[str, Agent] = {}


@overload
def agent(function: Function, /) -> Function: ...
@overload
def agent(*, name: str) -> Callable[[Function], Function]: ...
def agent(function: Any = None, /, *, name: str | None = None) -> Any:
    """Has `serve` answer the calls of the contract that is named like the function.

    The function may be async. It is returned as it is, so other code can still call it.
    """

    def register(function: Function) -> Function:
        chosen = name or function.__name__
        registered[chosen] = Agent(function, chosen)
        return function

    return register if function is None else register(function)
