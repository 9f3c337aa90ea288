"""Makes the model calls and the tools of an agent of the OpenAI Agents SDK inner steps.

Use it as `Runner.run(durable(agent), text)`.
"""

import copy
import functools
import inspect
import json
import threading
from collections.abc import AsyncIterator
from typing import Any, TypeVar

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    ModelResponse,
    MultiProvider,
    RunContextWrapper,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
)
from agents.usage import deserialize_usage, serialize_usage
from openai.types.responses import Response, ResponseCompletedEvent

from . import frameworks
from .calls import find_call
from .steps import FRAMEWORK_TYPES, run_step_async, step_functions
from .values import to_json, type_name

FRAMEWORK_TYPES[RunContextWrapper] = "context"
AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
_REQUEST = inspect.signature(Model.get_response)
_changing = threading.RLock()
_CONTENT: dict[str, Any] = {
    "text": ToolOutputText,
    "image": ToolOutputImage,
    "file": ToolOutputFileContent,
}


def durable(
    agent: AnyAgent,
    *,
    provider: ModelProvider | None = None,
    prices: frameworks.Prices | None = None,
) -> AnyAgent:
    """Changes an agent, and each that it hands off to, so that their calls are recorded.

    `provider` finds a model that is given by name. With `prices`, a budget of cost applies too.
    """
    # Another call must not run the agent while it is half changed.
    with _changing:
        if not isinstance(agent.model, DurableModel):
            _change(agent, provider, prices)
    return agent


def _change(
    agent: Agent[Any], provider: ModelProvider | None, prices: frameworks.Prices | None
) -> None:
    agent.model = DurableModel(agent.model, provider, prices)
    agent.tools = [_durable_tool(tool) for tool in agent.tools]
    list_mcp_tools = agent.get_mcp_tools

    async def get_mcp_tools(*arguments: Any, **keywords: Any) -> list[Any]:
        listed = await list_mcp_tools(*arguments, **keywords)
        return [_durable_tool(tool, agent.mcp_servers) for tool in listed]

    agent.get_mcp_tools = get_mcp_tools  # type: ignore[method-assign]
    convert = functools.partial(durable, provider=provider, prices=prices)
    agent.handoffs = [
        convert(it) if isinstance(it, Agent) else _durable_handoff(it, convert)
        for it in agent.handoffs
    ]


def _durable_handoff(handoff: Handoff[Any, Any], convert: Any) -> Handoff[Any, Any]:
    async def hand_off(context: Any, arguments: str) -> Any:
        return convert(await handoff.on_invoke_handoff(context, arguments))

    changed = copy.copy(handoff)
    changed.on_invoke_handoff = hand_off
    return changed


class DurableModel(Model):
    """A model whose calls are steps."""

    def __init__(
        self,
        model: Model | str | None,
        provider: ModelProvider | None = None,
        prices: frameworks.Prices | None = None,
    ) -> None:
        self._given = model
        self._provider = provider
        self._prices = prices

    @functools.cached_property
    def _model(self) -> Model:
        if isinstance(self._given, Model):
            return self._given
        return (self._provider or MultiProvider()).get_model(self._given)

    @property
    def model(self) -> str:
        """The model's name, by which the SDK chooses its default settings."""
        return str(getattr(self._model, "model", type(self._model).__name__))

    async def close(self) -> None:
        """Closes the model's connections."""
        await self._model.close()

    async def get_response(
        self, system_instructions: str | None, input: Any, *arguments: Any, **keywords: Any
    ) -> ModelResponse:
        """Makes the request as a step."""
        request: Any = (system_instructions, input, *arguments)
        if find_call() is None:
            return await self._model.get_response(*request, **keywords)

        async def ask() -> Any:
            response = await self._model.get_response(*request, **keywords)
            self._report(response.usage)
            return {
                "output": [_dump(item) for item in response.output],
                "usage": serialize_usage(response.usage),
                "response_id": response.response_id,
                "end_turn": response.end_turn,
            }

        recorded = await self._step(request, keywords, ask)
        # Like the SDK's own models, this does not refuse what a server adds or leaves out.
        output = Response.model_construct(output=recorded["output"]).output
        response = ModelResponse([], deserialize_usage(recorded["usage"]), recorded["response_id"])
        response.output = output
        response.end_turn = recorded["end_turn"]
        return response

    async def stream_response(
        self, system_instructions: str | None, input: Any, *arguments: Any, **keywords: Any
    ) -> AsyncIterator[Any]:
        """Sends the text to the run's stream, and gives the SDK the reply once it is recorded."""
        request: Any = (system_instructions, input, *arguments)
        call = find_call()
        if call is None:
            async for event in self._model.stream_response(*request, **keywords):
                yield event
            return

        async def ask() -> Any:
            last = None
            async for event in self._model.stream_response(*request, **keywords):
                if event.type == "response.output_text.delta":
                    call.send_delta(event.delta)
                last = event if isinstance(event, ResponseCompletedEvent) else last
            if last is None:
                raise ConnectionError("the model's stream ended before its reply was complete")
            self._report(last.response.usage)
            return _dump(last)

        yield ResponseCompletedEvent.model_construct(**await self._step(request, keywords, ask))

    async def _step(self, request: Any, keywords: dict[str, Any], ask: Any) -> Any:
        bound = _REQUEST.bind(self, *request, **keywords)
        _, instructions, input, settings, tools, output, handoffs, _ = bound.args
        items = [{"role": "user", "content": input}] if isinstance(input, str) else input
        messages = [{"role": "system", "content": instructions}, *to_json(items, type_name)]
        spoken = [
            it.get("role") == "assistant" or it.get("type") == "function_call" for it in messages
        ]
        prompt = frameworks.prompt_input(self.model, messages, frameworks.count_new(spoken))
        schema = None if output is None or output.is_plain_text() else output.json_schema()
        rest = frameworks.beside_prompt(bool(tools or handoffs), settings, schema, bound.kwargs)
        return await run_step_async("model", prompt, ask, frameworks.MODEL_CALL, rest)

    def _report(self, usage: Any) -> None:
        tokens: tuple[int, int] = (usage.input_tokens, usage.output_tokens) if usage else (0, 0)
        frameworks.report_usage(self.model, *tokens, self._prices)


def _dump(item: Any) -> Any:
    return item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def _durable_tool(tool: Any, servers: object = None) -> Any:
    """A tool of MCP `servers` is made anew for each turn, so they tell it from others."""
    if not isinstance(tool, FunctionTool) or frameworks.is_a_step_already(tool.on_invoke_tool):
        return tool
    name = tool.name
    invoke = tool.on_invoke_tool
    is_step = frameworks.is_a_step_already(tool)

    async def on_invoke_tool(context: Any, arguments: str) -> Any:
        async def run() -> Any:
            return _dump_result(await invoke(context, arguments))

        with frameworks.for_tool_call("" if context.context is None else context.tool_call_id):
            if find_call() is None or is_step:
                return await invoke(context, arguments)
            input = _parsed(arguments)
            rest = (context.context, servers or invoke)
            return _load_result(await run_step_async(name, input, run, frameworks.TOOL_CALL, rest))

    step_functions.add(on_invoke_tool)
    changed = copy.copy(tool)
    changed.on_invoke_tool = on_invoke_tool
    return changed


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments, parse_constant=str)
    except ValueError:
        return arguments


def _dump_result(result: Any) -> dict[str, Any]:
    items = result if isinstance(result, list | tuple) else [result]
    if items and all(isinstance(item, tuple(_CONTENT.values())) for item in items):
        return {"content": to_json(items)}
    try:
        return {"result": to_json(result)}
    except TypeError:
        # The SDK shows the model any other object as its text.
        return {"result": str(result)}


def _load_result(recorded: dict[str, Any]) -> Any:
    if "content" not in recorded:
        return recorded["result"]
    return [_CONTENT[item["type"]](**item) for item in recorded["content"]]
