"""Replies in the three wire formats, whole and as streams, checked against the vendors' own types."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types import message_create_params as messages_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses import response_create_params as responses_params
from pydantic import TypeAdapter

Json = dict[str, Any]

# For each API: a streaming request, a plain request, a whole reply, and an event of a stream.
TYPES: dict[str, tuple[Any, Any, Any, Any]] = {
    "chat": (
        chat_params.CompletionCreateParamsStreaming,
        chat_params.CompletionCreateParamsNonStreaming,
        ChatCompletion,
        ChatCompletionChunk,
    ),
    "responses": (
        responses_params.ResponseCreateParamsStreaming,
        responses_params.ResponseCreateParamsNonStreaming,
        Response,
        ResponseStreamEvent,
    ),
    "messages": (
        messages_params.MessageCreateParamsStreaming,
        messages_params.MessageCreateParamsNonStreaming,
        Message,
        RawMessageStreamEvent,
    ),
}


@dataclass
class Say:
    """One reply. Each has 1,000 tokens of input, of which 600 were read from the cache and 100
    written to it, and 10 of output."""

    text: str = ""
    calls: list[Json] = field(default_factory=list)
    # Whether signed reasoning comes before each call, and before the text.
    thinks: bool = False
    # Fields that a provider adds to a chat message, and to each of its calls.
    extra: Json = field(default_factory=dict)
    call_extra: Json = field(default_factory=dict)


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def validate_request(api: str, request: Json, allows_extensions: bool) -> None:
    kind = TYPES[api][0 if request.get("stream") else 1]
    extra: Any = "ignore" if allows_extensions else "forbid"
    exhaust(adapter(kind).validate_python(request, extra=extra))


def exhaust(value: Any) -> None:
    """Pydantic validates an `Iterable` only as it is read."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | Iterator):
        for item in value:
            exhaust(item)


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def chat(say: Say, turn: int, _: Any) -> tuple[Json, list[Json]]:
    calls = [
        {"id": f"call_{turn}_{index}", "type": "function"}
        | {"function": {"name": "look", "arguments": json.dumps(arguments)}}
        | say.call_extra
        for index, arguments in enumerate(say.calls)
    ]
    message = {"role": "assistant", "content": say.text or None} | say.extra
    deltas: list[Json] = [{"role": "assistant", "content": None}]
    for name, value in message.items():
        if name == "reasoning_details":
            for block in value:
                labels = {key: block[key] for key in ("type", "format", "index")}
                deltas += [{name: [labels | {"text": half}]} for half in halves(block["text"])]
                deltas.append({name: [labels | {"signature": block["signature"]}]})
        elif name != "role" and value:
            deltas += [{name: half} for half in halves(value)]
    for index, call in enumerate(calls):
        function: Any = call["function"]
        first, second = halves(function["arguments"])
        head = call | {"index": index, "function": function | {"arguments": first}}
        tail = {"index": index, "function": {"arguments": second}}
        deltas += [{"tool_calls": [head]}, {"tool_calls": [tail]}]
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}
    usage |= {"prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100}}
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    common = {"id": f"r{turn}", "created": 0, "model": "m"}
    chunk = common | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    events += [
        chunk | {"choices": [ending | {"delta": {}}]},
        chunk | {"choices": [], "usage": usage},
    ]
    choice = ending | {"message": message | ({"tool_calls": calls} if calls else {})}
    return common | {"object": "chat.completion", "choices": [choice], "usage": usage}, events


def responses(say: Say, turn: int, _: Any) -> tuple[Json, list[Json]]:
    items: list[Json] = []
    if say.thinks:
        reasoning = {"type": "reasoning", "id": f"rs_{turn}", "summary": []}
        items.append(reasoning | {"encrypted_content": f"sealed {turn}"})
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "content": [part]}
        phase = "commentary" if say.calls else "final_answer"
        items.append(message | {"status": "completed", "phase": phase})
    for index, arguments in enumerate(say.calls):
        call = {"type": "function_call", "id": f"fc_{turn}_{index}", "name": "look"}
        items.append(call | {"call_id": f"call_{turn}_{index}", "arguments": json.dumps(arguments)})
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    usage |= {"input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 100}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": f"resp_{turn}", "object": "response", "created_at": 0, "model": "m"}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": usage}
    whole |= {"status": "completed", "output": items}
    events: list[Json] = []
    for index, item in enumerate(items):
        if item["type"] == "message":
            delta = {"type": "response.output_text.delta", "item_id": item["id"], "logprobs": []}
            delta |= {"output_index": index, "content_index": 0}
            events += [delta | {"delta": half} for half in halves(say.text)]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": index} for index, event in enumerate(events)]


def messages(say: Say, turn: int, sign: Any) -> tuple[Json, list[Json]]:
    said: list[Json] = [{"type": "text", "text": say.text}] if say.text else []
    for index, arguments in enumerate(say.calls):
        call = {"type": "tool_use", "id": f"toolu_{turn}_{index}", "name": "look"}
        said.append(call | {"input": arguments})
    blocks: list[Json] = []
    for block in said:
        if say.thinks:
            blocks.append({"type": "thinking", "thinking": "Hm.", "signature": sign(blocks)})
        blocks.append(block)
    usage = {
        "input_tokens": 300,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 100,
    }
    head = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "m"}
    start = head | {"content": [], "usage": usage | {"output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": start}]
    for index, block in enumerate(blocks):
        if block["type"] == "tool_use":
            empty: Json = {"input": {}}
            pieces = ["", *halves(json.dumps(block["input"]))]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        else:
            name = block["type"]
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{name}_delta", name: half} for half in halves(block[name])]
        if "signature" in block:
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        place = {"index": index}
        events.append(place | {"type": "content_block_start", "content_block": block | empty})
        events += [place | {"type": "content_block_delta", "delta": delta} for delta in deltas]
        events.append(place | {"type": "content_block_stop"})
    ending = {"stop_reason": "tool_use" if say.calls else "end_turn"}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": 10}})
    events.append({"type": "message_stop"})
    return head | ending | {"content": blocks, "usage": usage | {"output_tokens": 10}}, events


def reply(api: str, say: Say, turn: int, sign: Any) -> tuple[Json, list[Json]]:
    """Gives the whole reply, and the events of the same reply as a stream."""
    whole, events = {"chat": chat, "responses": responses, "messages": messages}[api](
        say, turn, sign
    )
    adapter(TYPES[api][2]).validate_python(whole)
    for event in events:
        adapter(TYPES[api][3]).validate_python(event)
    return whole, events
