"""Makes a function an inner step of whichever call uses it."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast, get_type_hints, overload
from weakref import WeakSet

from .calls import Call, find_call
from .connection import Message
from .exchange import Exchange, Step, running_step
from .options import Effect, StepOptions
from .scope import Unrecorded
from .values import from_json, is_plain, to_json

__all__ = ["Step", "StepOptions", "current_step", "run_step", "run_step_async", "step"]

Function = TypeVar("Function", bound=Callable[..., Any])

RECEIVERS = frozenset(("self", "cls"))
FRAMEWORK_TYPES: dict[type, str] = {}
"""Arguments of these types are a framework's own state, and no part of a step's input.

Each has the name of its attribute that holds the user's own object.
"""
step_functions: WeakSet[Callable[..., Any]] = WeakSet()
"""The functions whose calls are steps."""


def run_step(
    name: str,
    input: Any,
    body: Callable[[], Any],
    options: StepOptions,
    unrecorded: Unrecorded = (),
) -> Any:
    """Runs `body` as a step. Its input and what it returns are plain JSON values."""
    call = find_call()
    return body() if call is None else call.exchange(name, input, options, unrecorded).run(body)


async def run_step_async(
    name: str,
    input: Any,
    body: Callable[[], Awaitable[Any]],
    options: StepOptions,
    unrecorded: Unrecorded = (),
) -> Any:
    """Like `run_step`, for a coroutine."""
    if (call := find_call()) is None:
        return await body()
    return await call.exchange(name, input, options, unrecorded).run_async(body)


def current_step() -> Step:
    """Returns the attempt of the step that this code runs in, with its idempotency key."""
    running = running_step.get()
    if running is None:
        raise RuntimeError("no step is running; call this inside a @step of a call in flight")
    return running


@overload
def step(function: Function, /) -> Function: ...
@overload
def step(
    *,
    name: str | None = None,
    effect: Effect = "repeatable",
    approval: bool = False,
    uses_model: bool = False,
    max_retries: int | None = None,
    raises: tuple[type[Exception], ...] = (),
) -> Callable[[Function], Function]: ...
def step(function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
    """Records each call of a function, so that a later attempt gets its result without running it.

    An `irreversible` step that is cut off, or raises, waits for a person and is never repeated
    unasked. With `approval`, a person allows each call first. A step that `uses_model` is held to
    the budgets. An exception is retried up to `max_retries` times, unless its type is in `raises`:
    then it is the step's outcome, and reaches the caller. In a program that never calls `serve`,
    the function just runs.
    """
    chosen = StepOptions(**options)
    if function is None:
        return lambda function: _wrap(function, name or function.__name__, chosen)
    return _wrap(function, function.__name__, chosen)


def _users_part(value: object) -> object:
    names = (name for kind, name in FRAMEWORK_TYPES.items() if isinstance(value, kind))
    return next((getattr(value, name) for name in names), value)


def _wrap(function: Function, name: str, options: StepOptions) -> Function:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"the step `{name}` is a generator; return a list instead")
    signature = inspect.signature(function)
    parameters = tuple(signature.parameters)
    is_simple = all(it.kind == it.POSITIONAL_OR_KEYWORD for it in signature.parameters.values())
    is_function = RECEIVERS.isdisjoint(parameters)

    @functools.cache
    def output_type() -> Any:
        # Only this annotation is evaluated, since others may name types that are never imported.
        def stub() -> None: ...

        stub.__annotations__ = {"return": function.__annotations__.get("return", Any)}
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        kind = get_type_hints(stub, namespace)["return"]
        return Any if is_plain(kind) else kind

    def prepare(call: Call, arguments: tuple[Any, ...], keywords: Message) -> Exchange:
        if is_simple and not keywords and len(arguments) == len(parameters):
            given = dict(zip(parameters, arguments, strict=True))
        else:
            given = signature.bind(*arguments, **keywords).arguments
        if is_function and not FRAMEWORK_TYPES:
            return call.exchange(name, given, options, (function,))
        skipped = tuple(FRAMEWORK_TYPES)
        left_out = [key for key, it in given.items() if key in RECEIVERS or isinstance(it, skipped)]
        objects = (_users_part(given.pop(key)) for key in left_out)
        unrecorded = (function, *objects)
        return call.exchange(name, given, options, unrecorded)

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if (call := find_call()) is None:
            return function(*arguments, **keywords)

        def body() -> Any:
            return to_json(function(*arguments, **keywords))

        kind = output_type()
        return from_json(kind, prepare(call, arguments, keywords).run(body))

    @functools.wraps(function)
    async def run_async(*arguments: Any, **keywords: Any) -> Any:
        if (call := find_call()) is None:
            return await function(*arguments, **keywords)

        async def body() -> Any:
            return to_json(await function(*arguments, **keywords))

        kind = output_type()
        return from_json(kind, await prepare(call, arguments, keywords).run_async(body))

    wrapper = run_async if inspect.iscoroutinefunction(function) else run
    step_functions.add(wrapper)
    return cast(Function, wrapper)
