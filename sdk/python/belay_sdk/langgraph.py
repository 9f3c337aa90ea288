"""Makes the model calls and the tools of a LangGraph graph inner steps.

Use `durable(model)` in place of a chat model, and this module's `ToolNode` in place of LangGraph's.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langgraph import prebuilt
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolRuntime
from langgraph.types import Command

from . import frameworks
from .calls import find_call
from .scope import Unrecorded
from .steps import FRAMEWORK_TYPES, run_step, run_step_async
from .values import to_json, type_name

FRAMEWORK_TYPES[ToolRuntime] = "context"
# The graph's callbacks see the call of the durable model, and must not see it twice.
_UNOBSERVED: RunnableConfig = {"callbacks": []}


class DurableChatModel(BaseChatModel):
    """A chat model whose calls are steps."""

    wrapped: BaseChatModel
    prices: frameworks.Prices | None = None
    offers_tools: bool | None = None

    @property
    def _llm_type(self) -> str:
        return self.wrapped._llm_type

    def bind_tools(self, tools: Sequence[Any], **keywords: Any) -> Runnable[Any, AIMessage]:
        """Binds the tools in the form that the wrapped model gives them."""
        bound = self.wrapped.bind_tools(tools, **keywords)
        # Structured output is asked for as a tool too, but that one is only a schema.
        offers_tools = bool(tools) and "ls_structured_output_format" not in keywords
        model = self.model_copy(update={"offers_tools": offers_tools})
        if isinstance(bound, RunnableBinding):
            return model.bind(**bound.kwargs)
        return model.model_copy(update={"wrapped": bound})

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        def ask() -> Any:
            return self._record(self.wrapped.invoke(messages, _UNOBSERVED, stop=stop, **options))

        rest = self._beside_prompt(stop, options)
        return _result(run_step("model", self._prompt(messages), ask, frameworks.MODEL_CALL, rest))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **options: Any
    ) -> ChatResult:
        async def ask() -> Any:
            reply = await self.wrapped.ainvoke(messages, _UNOBSERVED, stop=stop, **options)
            return self._record(reply)

        prompt = self._prompt(messages)
        rest = self._beside_prompt(stop, options)
        return _result(await run_step_async("model", prompt, ask, frameworks.MODEL_CALL, rest))

    def _beside_prompt(self, stop: Any, options: dict[str, Any]) -> Unrecorded:
        offers_tools = options.get("tools") if self.offers_tools is None else self.offers_tools
        settings = self.wrapped._identifying_params
        return frameworks.beside_prompt(bool(offers_tools), settings, stop, options)

    def _name(self) -> str:
        names = (getattr(self.wrapped, field, None) for field in ("model_name", "model"))
        return next((name for name in names if isinstance(name, str)), self._llm_type)

    def _prompt(self, messages: list[BaseMessage]) -> Any:
        """Leaves out the messages' ids, which differ from attempt to attempt."""
        contents = [
            {"role": it.type, "content": it.content, "calls": getattr(it, "tool_calls", [])}
            for it in messages
        ]
        new = frameworks.count_new([isinstance(it, AIMessage) for it in messages])
        return frameworks.prompt_input(self._name(), to_json(contents, type_name), new)

    def _record(self, reply: AIMessage) -> Any:
        usage = reply.usage_metadata
        tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
        frameworks.report_usage(self._name(), *tokens, self.prices)
        return _dump(reply)


def durable(model: BaseChatModel, *, prices: frameworks.Prices | None = None) -> BaseChatModel:
    """Returns the model with each call recorded. With `prices`, a budget of cost applies too."""
    if not isinstance(model, BaseChatModel):
        raise TypeError("give `durable` the chat model itself, and bind its tools afterwards")
    return DurableChatModel(wrapped=model, prices=prices, profile=model.profile)


def wrap_tool_call(request: ToolCallRequest, execute: Callable[[ToolCallRequest], Any]) -> Any:
    """Runs a tool as a step. It suits `ToolNode`, and the middleware of `create_agent`."""
    call = request.tool_call
    if find_call() is None or frameworks.is_a_step_already(getattr(request.tool, "func", None)):
        with frameworks.for_tool_call(call["id"] or ""):
            return execute(request)
    input = {"id": call["id"], "args": call["args"]}
    rest = (request.tool, request.runtime.context)
    return _load(
        run_step(call["name"], input, lambda: _dump(execute(request)), frameworks.TOOL_CALL, rest)
    )


async def awrap_tool_call(
    request: ToolCallRequest, execute: Callable[[ToolCallRequest], Awaitable[Any]]
) -> Any:
    """Like `wrap_tool_call`, for a graph that is awaited."""
    call = request.tool_call
    function = getattr(request.tool, "coroutine", None) or getattr(request.tool, "func", None)
    if find_call() is None or frameworks.is_a_step_already(function):
        with frameworks.for_tool_call(call["id"] or ""):
            return await execute(request)

    async def run() -> Any:
        return _dump(await execute(request))

    input = {"id": call["id"], "args": call["args"]}
    rest = (request.tool, request.runtime.context)
    return _load(await run_step_async(call["name"], input, run, frameworks.TOOL_CALL, rest))


class ToolNode(prebuilt.ToolNode):
    """LangGraph's `ToolNode`, with each tool call as a step."""

    def __init__(self, tools: Sequence[Any], **options: Any) -> None:
        wrappers: Any = {"wrap_tool_call": wrap_tool_call, "awrap_tool_call": awrap_tool_call}
        super().__init__(tools, **wrappers, **options)


def _result(recorded: Any) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=_load(recorded))])


def _dump(value: Any) -> Any:
    if isinstance(value, BaseMessage):
        return {"$message": to_json(message_to_dict(value))}
    if isinstance(value, Command):
        return {
            "$command": _dump({"graph": value.graph, "update": value.update, "goto": value.goto})
        }
    if isinstance(value, dict):
        return {key: _dump(item) for key, item in value.items()}
    return [_dump(item) for item in value] if isinstance(value, list | tuple) else to_json(value)


def _load(value: Any) -> Any:
    if isinstance(value, list):
        return [_load(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "$message" in value:
        return messages_from_dict([value["$message"]])[0]
    if "$command" in value:
        return Command(**_load(value["$command"]))
    return {key: _load(item) for key, item in value.items()}
