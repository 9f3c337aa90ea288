"""Makes the model calls and the tools of a pydantic-ai agent inner steps.

Use it as `Agent(model, capabilities=[Durable()])`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import FunctionToolset

from . import frameworks
from .calls import find_call
from .options import FRAMEWORK_EXCEPTIONS
from .steps import FRAMEWORK_TYPES, run_step_async
from .values import to_json

FRAMEWORK_TYPES[RunContext] = "deps"
FRAMEWORK_EXCEPTIONS.extend([ModelRetry, ToolFailed])
_DEFERRALS = {"approval": ApprovalRequired, "deferred": CallDeferred}
_TOOL_RETURN: TypeAdapter[Any] = TypeAdapter(ToolReturn)


@dataclass
class Durable(AbstractCapability[Any]):
    """Records each model call and tool call. With `prices`, a budget of cost applies too."""

    prices: frameworks.Prices | None = None

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: Callable[[ModelRequestContext], Awaitable[ModelResponse]],
    ) -> ModelResponse:
        """Makes the request as a step."""
        if find_call() is None:
            return await handler(request_context)
        model = request_context.model.model_name

        async def ask() -> Any:
            response = await handler(request_context)
            usage = response.usage
            frameworks.report_usage(model, usage.input_tokens, usage.output_tokens, self.prices)
            return _dump(response)

        messages = request_context.messages
        new = frameworks.count_new([isinstance(it, ModelResponse) for it in messages])
        prompt = frameworks.prompt_input(model, [_content_of(it) for it in messages], new)
        asked = request_context.model_request_parameters
        settings = (request_context.model_settings, asked.output_object, asked.output_tools)
        rest = frameworks.beside_prompt(bool(asked.function_tools), ctx.deps, *settings)
        recorded = await run_step_async("model", prompt, ask, frameworks.MODEL_CALL, rest)
        response = _load(recorded)
        assert isinstance(response, ModelResponse)
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        """Runs the tool as a step."""

        async def run() -> Any:
            try:
                return _dump_result(await handler(args))
            except (ApprovalRequired, CallDeferred) as deferral:
                kind = "approval" if isinstance(deferral, ApprovalRequired) else "deferred"
                return {kind: to_json(deferral.metadata)}
            except Exception as wrapped:
                # The tool's own exception can be recorded, and pydantic-ai then wraps it again.
                if isinstance(wrapped.__cause__, ModelRetry | ToolFailed):
                    raise wrapped.__cause__ from None
                raise

        name = call.tool_name
        code = _code_of(ctx, name)
        with frameworks.for_tool_call("" if ctx.deps is None else call.tool_call_id):
            if find_call() is None or frameworks.is_a_step_already(code):
                return await handler(args)
            input = call.args_as_dict()
            rest = (ctx.deps, code)
            return _load_result(await run_step_async(name, input, run, frameworks.TOOL_CALL, rest))


def _code_of(ctx: RunContext[Any], name: str) -> object:
    """Returns a tool's function, or else its toolset, such as an MCP server."""
    tool = (ctx.tool_manager and ctx.tool_manager.tools or {}).get(name)
    toolset = tool and tool.toolset
    if isinstance(toolset, FunctionToolset) and name in toolset.tools:
        return toolset.tools[name].function
    return toolset


def _dump(message: ModelMessage) -> Any:
    return ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]


def _load(recorded: Any) -> ModelMessage:
    return ModelMessagesTypeAdapter.validate_python([recorded])[0]


def _content_of(message: ModelMessage) -> dict[str, Any]:
    """Leaves out the times and the ids, which differ from attempt to attempt."""
    dumped = _dump(message)
    kept = ("part_kind", "tool_name", "content", "args")
    parts = [{key: part[key] for key in kept if key in part} for part in dumped["parts"]]
    return {"instructions": dumped.get("instructions"), "parts": parts}


def _dump_result(result: Any) -> dict[str, Any]:
    """A result goes through the part that would carry it, which knows images and files too."""
    if isinstance(result, ToolReturn):
        return {"tool_return": _TOOL_RETURN.dump_python(result, mode="json")}
    request = ModelRequest(parts=[ToolReturnPart("tool", result, "id")])
    return {"result": _dump(request)["parts"][0]["content"]}


def _load_result(recorded: dict[str, Any]) -> Any:
    [(kind, value)] = recorded.items()
    if kind in _DEFERRALS:
        raise _DEFERRALS[kind](metadata=value)
    if kind == "tool_return":
        return _TOOL_RETURN.validate_python(value)
    part = {"part_kind": "tool-return", "tool_name": "tool", "content": value}
    [loaded] = _load({"kind": "request", "parts": [part]}).parts
    assert isinstance(loaded, ToolReturnPart)
    return loaded.content
