"""The frameworks' further features are recorded too: each agent runs twice, and works only once.

The agents run in this process, against a transport that keeps the record as Belay does.
"""

import asyncio
import functools
import itertools
import json
import queue
import sys

import belay_sdk
import pytest

RESULTS = ("retry-prompt", "tool-return")


class Recorder:
    def __init__(self):
        self.lines = queue.SimpleQueue()
        self.record = {}
        self.started = []
        self.answers = []
        self.deltas = ""

    def receive(self):
        return self.lines.get(timeout=120)

    def say(self, **message):
        self.lines.put(json.dumps({"id": 1, **message}).encode())

    def send(self, lines):
        for line in lines.splitlines():
            self.hear(json.loads(line))

    def hear(self, message):
        kind = message["type"]
        step = message.get("step")
        if kind == "step" and step not in self.record:
            self.started.append((len(self.answers), message["name"]))
            self.say(type="step_start", step=step, key=step, attempt=1)
        elif kind in ("step", "step_result", "step_error"):
            error = {"code": 999, "name": message.get("name"), "message": message.get("message")}
            outcome = (
                {"error": error} if kind == "step_error" else {"output": message.get("output")}
            )
            self.say(type="step_done", step=step, **self.record.setdefault(step, outcome))
        elif kind == "delta":
            self.deltas += message["text"]
        elif kind != "log":
            self.answers += [message] * (kind != "ready")
            if len(self.answers) == 2:
                return self.lines.put(None)
            self.say(type="call", key="k", agent="a", run_id="r", attempt=1, input={})


@pytest.fixture
def answers_of(monkeypatch):
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    monkeypatch.setattr(sys, "stderr", sys.stderr)

    def run(function):
        recorder = Recorder()
        belay_sdk.serve(function, transport=recorder)
        assert len(recorder.answers) == 2
        return recorder

    return run


@pytest.fixture
def twice(answers_of):
    def run(function, output, steps):
        recorder = answers_of(function)
        assert [it.get("output", it) for it in recorder.answers] == [output, output]
        assert recorder.started == [(0, name) for name in steps]
        return recorder

    return run


def test_pydantic_ai_streams_and_retries_a_tool(twice):
    from belay_sdk.pydantic_ai import Durable
    from pydantic_ai import Agent, BinaryContent, ModelRetry, RunContext
    from pydantic_ai.models.test import TestModel

    desk = Agent(TestModel(custom_output_text="all is well"), capabilities=[Durable()])

    @desk.tool
    def photo(context: RunContext) -> BinaryContent:
        if context.retry == 0:
            raise ModelRetry("once more")
        return BinaryContent(b"\xff", media_type="image/png")

    async def support(_):
        async with desk.run_stream("hello") as result:
            text = await result.get_output()
        parts = [part for message in result.all_messages() for part in message.parts]
        [retry, image] = [part.content for part in parts if part.part_kind.startswith(RESULTS)]
        return [text, retry, image.data.hex()]

    twice(
        support, ["all is well", "once more", "ff"], ["model", "photo", "model", "photo", "model"]
    )


def test_the_agents_sdk_streams_and_hands_off(twice):
    from agents import Agent, Model, RunConfig, Runner, handoff
    from belay_sdk.openai_agents import durable
    from openai.types import responses

    class Scripted(Model):
        def __init__(self, item):
            self.item = item

        async def get_response(self, *_, **__):
            raise NotImplementedError

        async def stream_response(self, *_, **__):
            delta = {"type": "response.output_text.delta", "delta": self.item["id"]}
            yield responses.ResponseTextDeltaEvent.model_construct(**delta)
            response = {"id": "r", "output": [self.item], "status": "completed"}
            yield responses.ResponseCompletedEvent.model_construct(
                type="response.completed", response=response, sequence_number=1
            )

    text = {"type": "output_text", "text": "paid", "annotations": []}
    answer = {"id": "b", "type": "message", "role": "assistant", "status": "completed"}
    billing = Agent(name="billing", model=Scripted(answer | {"content": [text]}))
    transfer = {"id": "a", "type": "function_call", "call_id": "c", "arguments": "{}"}
    transfer["name"] = "transfer_to_billing"
    desk = durable(Agent(name="desk", model=Scripted(transfer), handoffs=[handoff(billing)]))

    async def support(_):
        result = Runner.run_streamed(desk, "hello", run_config=RunConfig(tracing_disabled=True))
        async for _ in result.stream_events():
            pass
        return result.final_output

    assert twice(support, "paid", ["model", "model"]).deltas == "ab"


def test_langgraph_is_awaited_and_takes_a_tools_command(twice):
    from typing import Annotated

    from belay_sdk.langgraph import ToolNode, durable
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage, ToolMessage
    from langchain_core.tools import InjectedToolCallId, tool
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.types import Command

    class State(MessagesState):
        tier: str

    @tool
    def promote(call: Annotated[str, InjectedToolCallId]) -> Command:
        """Promotes the customer."""
        return Command(update={"tier": "gold", "messages": [ToolMessage("ok", tool_call_id=call)]})

    asks = AIMessage("", tool_calls=[{"name": "promote", "args": {}, "id": "c"}])
    model = durable(GenericFakeChatModel(messages=iter([asks])))

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(State).add_sequence([think, ("tools", ToolNode([promote]))])
    desk = graph.add_edge(START, "think").compile()

    async def support(_):
        state = await desk.ainvoke({"messages": [("user", "hello")]})
        return [state["tier"], state["messages"][-1].content]

    twice(support, ["gold", "ok"], ["model", "promote"])


@pytest.mark.parametrize("is_decorated", [False, True])
def test_runs_side_by_side_keep_their_own_results_of_equal_tool_calls(twice, is_decorated):
    from belay_sdk.pydantic_ai import Durable
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def reply(messages, _info):
        last = messages[-1].parts[-1]
        part = TextPart(last.content) if last.part_kind in RESULTS else ToolCallPart("owner", {})
        return ModelResponse([part])

    async def owner(context: RunContext[str]) -> str:
        return context.deps

    tool = belay_sdk.step(owner) if is_decorated else owner
    desk = Agent(FunctionModel(reply), tools=[tool], capabilities=[Durable()])
    firsts = ["ada", "bo"]

    async def both(_input):
        first = firsts.pop()
        has_ended = asyncio.Event()

        async def serve(who):
            if who != first:
                await has_ended.wait()
            output = (await desk.run(f"I am {who}", deps=who)).output
            has_ended.set()
            return output

        return await asyncio.gather(serve("ada"), serve("bo"))

    twice(both, ["ada", "bo"], ["model", "owner", "model"] * 2)


def pydantic_ai_desk(tools):
    from belay_sdk.pydantic_ai import Durable
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def reply(messages, _info):
        is_done = not tools or len(messages) > 1
        return ModelResponse([TextPart("done") if is_done else ToolCallPart("who_is_it", {}, "c")])

    desk = Agent(FunctionModel(reply), tools=tools, capabilities=[Durable()])
    return desk.run


def agents_sdk_desk(tools):
    from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage
    from belay_sdk.openai_agents import durable
    from openai.types import responses

    class Scripted(Model):
        stream_response = None

        async def get_response(self, _instructions, input, *_, **__):
            text = {"type": "output_text", "text": "done", "annotations": []}
            done = {"id": "m", "type": "message", "role": "assistant", "status": "completed"}
            done = responses.ResponseOutputMessage(**done, content=[text])
            asks = {"type": "function_call", "call_id": "c", "name": "who_is_it", "arguments": "{}"}
            asks = responses.ResponseFunctionToolCall(**asks)
            return ModelResponse([done if not tools or len(input) > 1 else asks], Usage(), None)

    desk = durable(Agent(name="desk", model=Scripted(), tools=tools))
    return lambda text: Runner.run(desk, text, run_config=RunConfig(tracing_disabled=True))


def langgraph_desk(tools):
    from belay_sdk.langgraph import ToolNode, durable
    from langchain_core.language_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, _tools):
            return self.bind()

    asks = AIMessage("", tool_calls=[{"name": "who_is_it", "args": {}, "id": "c"}])
    model = durable(Scripted(messages=itertools.repeat(asks)))
    model = model.bind_tools([{"name": it.name} for it in tools])

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    nodes = [think, *[("tools", ToolNode(tools))] * bool(tools)]
    desk = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "think").compile()
    return lambda text: desk.ainvoke({"messages": [("user", text)]})


def logged_step(function):
    inner = belay_sdk.step(function)

    @functools.wraps(inner)
    async def logged():
        return await inner()

    return logged


def tool_of(desk, who, decorate=lambda function: function):
    import agents
    from langchain_core.tools import tool

    async def who_is_it() -> str:
        """Names the customer."""
        return who

    wrap = {agents_sdk_desk: agents.function_tool, langgraph_desk: tool}.get(desk)
    return wrap(decorate(who_is_it)) if wrap else decorate(who_is_it)


@pytest.mark.parametrize("desk", [pydantic_ai_desk, agents_sdk_desk, langgraph_desk])
@pytest.mark.parametrize("decorate", [lambda function: function, belay_sdk.step, logged_step])
def test_a_tool_is_one_step_whatever_other_steps_have_its_name(answers_of, desk, decorate):
    _namesake = tool_of(desk, "bo", belay_sdk.step)
    run = desk([tool_of(desk, "ada", decorate)])

    async def support(_input):
        await run("hello")

    assert [it for it in answers_of(support).started if it[1] != "model"] == [(0, "who_is_it")]


@pytest.mark.parametrize("desk", [pydantic_ai_desk, agents_sdk_desk, langgraph_desk])
@pytest.mark.parametrize(
    ("prompts", "owners", "is_in_turn", "refused"),
    [
        ("aa", "xx", False, "model"),
        ("ab", "xy", False, "who_is_it"),
        ("ab", "xx", False, None),
        ("aa", "xy", True, None),
        ("aa", "", False, None),
    ],
)
def test_runs_that_could_swap_results_are_refused_and_no_others(
    answers_of, desk, prompts, owners, is_in_turn, refused
):
    tools = {who: [tool_of(desk, who)] for who in owners}
    desks = [desk(tools[who]) for who in owners] or [desk([]), desk([])]

    async def both(_input):
        runs = [run(prompt) for run, prompt in zip(desks, prompts)]
        if is_in_turn:
            return len([await run for run in runs])
        outcomes = await asyncio.gather(*runs, return_exceptions=True)
        return sum(not isinstance(it, Exception) for it in outcomes)

    for answer in answers_of(both).answers:
        if refused:
            assert f"`{refused}` run side by side" in answer["message"]
        else:
            assert answer.get("output") == 2, answer
