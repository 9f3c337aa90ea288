"""Each rule in the table of docs/models.md, against a server that enforces it."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import pytest
import wire
from conftest import Project, Server
from wire import Json, Say

APIS = ["chat", "responses", "messages"]
DONE = Say("Three.")
LOOK = Say(calls=[{"shelf": 1}])
PNG = {"media_type": "image/png", "data": "aW1hZ2U="}
PDF = {"media_type": "application/pdf", "data": "JVBERg==", "name": "manual.pdf"}


def looks(count: int, words: int, thinks: bool = True) -> list[Say]:
    return [Say(calls=[{"n": n, "words": words}], thinks=thinks) for n in range(count)]


def replies_in(request: Json) -> list[Json]:
    return [message for message in request["messages"] if message["role"] == "assistant"]


def is_down_for_a_turn(server: Server, turn: int = 0) -> bool:
    """Has the fallback take one turn, after this many by the server."""
    return len(server.accepted) == turn and not server.refused


def test_the_table_names_a_test_for_each_rule() -> None:
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    rows = page.partition("## Providers' rules")[2].partition("\n## ")[0].splitlines()
    tests = [re.search(r"`(\w+)` \|$", row) for row in rows if row.startswith("| ")][1:]
    assert len(tests) > 10
    assert [test for test in tests if not test or f"test_{test[1]}" not in globals()] == []


def test_the_vendors_types_refuse_a_wrong_request() -> None:
    for api, request in [
        ("chat", {"messages": [{"role": "tool", "content": "no id"}]}),
        ("responses", {"input": [{"type": "function_call", "name": "no arguments"}]}),
        ("messages", {"max_tokens": 1, "messages": [{"role": "user", "content": [{"txt": ""}]}]}),
    ]:
        with pytest.raises(ValueError):
            wire.validate_request(api, request | {"model": "m"}, False)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_verbatim(project: Project, api: str, streams: bool) -> None:
    server = project.model(api, Say("I look.", [{"a": 1}, {"b": "é"}], thinks=True), DONE)
    server.streams = streams
    assert project.answer() == "Three."
    first, request = server.replies[0], server.accepted[1]
    if api == "responses":
        assert request["input"][1:-2] == first["output"]
        assert request["store"] is False and "reasoning.encrypted_content" in request["include"]
    elif api == "messages":
        assert request["messages"][1]["content"] == first["content"]
    else:
        assert replies_in(request) == [first["choices"][0]["message"]]
    assert request["stream"] and not server.refused


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_is_cut_is_a_failed_attempt(project: Project, api: str) -> None:
    server = project.model(api, Say("Thirty."), DONE)
    server.cut_streams = 1
    assert project.answer() == "Three."
    failed = [it for it in project.belay("events", "w:1") if it["type"] == "AttemptFailed"]
    assert [event["error"]["code"] for event in failed] == [916]


def test_a_fallback_does_not_continue_the_text_of_a_stream_that_was_cut(project: Project) -> None:
    project.model("chat", Say("Thirty."), more="fallback = 'spare'").cut_streams = 9
    project.model("chat", DONE, name="spare")
    assert project.answer() == "Three."
    assert "AttemptFailed" in [event["type"] for event in project.belay("events", "w:1")]


@pytest.mark.parametrize("api", APIS)
def test_an_answer_with_a_schema_is_asked_for_in_each_apis_way(project: Project, api: str) -> None:
    project.agent(tools=[], output_schema={"type": "object", "additionalProperties": False})
    server = project.model(api, Say("{}"))
    assert project.answer() == {}
    assert '"json_schema"' in server.last()


@pytest.mark.parametrize("api", APIS)
def test_prefix(project: Project, api: str) -> None:
    project.agent(budget={"steps": 50})
    script = looks(49, words=200)
    script[10] = Say(calls=[{"words": 8000}], thinks=True)
    server = project.model(api, *script, DONE, more="context_tokens = 200000")
    assert project.answer() == "Three."
    repeated = sum(len(os.path.commonprefix(pair)) for pair in pairwise(server.bodies))
    assert len(server.bodies) == 50 and repeated / sum(map(len, server.bodies)) >= 0.9
    assert "Cut here" in server.last() and not server.refused
    assert server.last().count('"signature"') == (49 if api == "messages" else 0)


def test_bound_thinking(project: Project) -> None:
    server = project.model("messages", *looks(12, words=440), DONE, more="context_tokens = 8000")
    assert project.answer() == "Three."
    assert not server.refused and "earlier turns in brief" in server.last()
    for before, after in pairwise(server.accepted):
        has_same_start = before["messages"][0] == after["messages"][0]
        assert (replies_in(after)[-1]["content"][0]["type"] == "thinking") == has_same_start


def test_stale_signatures(project: Project) -> None:
    server = project.model("messages", *looks(4, words=1), DONE)
    server.rule = lambda _: len(server.accepted) == 2 and setattr(server, "account", "second")
    assert project.answer() == "Three."
    assert len(server.refused) == 1 and server.last().count('"signature"') == 2


def test_a_history_that_is_refused_in_every_form_is_told_as_text(project: Project) -> None:
    server = project.model("messages", *looks(2, 1), DONE, more="fallback = 'spare'")
    project.model("chat", LOOK, name="spare")

    def rule(request: Json) -> object:
        if is_down_for_a_turn(server):
            return 500, {}
        starts = [reply["content"][0]["type"] for reply in replies_in(request)]
        return "tool_use" in starts and "Expected `thinking`, but found `tool_use`"

    server.rule = rule
    assert project.answer() == "Three."
    assert len(server.refused) == 2 and "shelf" in json.dumps(server.accepted[-1]["messages"][0])
    assert server.last().count('"signature"') == 2


@pytest.mark.parametrize("api", APIS)
def test_cache_prices(project: Project, api: str) -> None:
    prices = "input_price = 10\ncached_input_price = 1\noutput_price = 100"
    server = project.model(api, DONE, more=prices)
    written = 1250 if api == "messages" else 1000
    assert project.run()["usage"]["cost"] == pytest.approx((3000 + 600 + written + 1000) / 1e6)
    assert ("cache_control" in server.accepted[0]) == (api == "messages")


def test_reasoning_content(project: Project) -> None:
    project.agent(output_schema={"type": "object"})
    thought = {"reasoning_content": "Count them."}
    script = [Say("Three.", extra=thought), Say("{}", extra=thought)]
    server = project.model("chat", *script, more="fallback = 'spare'")
    spare = project.model("messages", *looks(1, 1), name="spare")

    def rule(request: Json) -> object:
        if is_down_for_a_turn(server, 1):
            return 500, {}
        lacks = not all(reply.get("reasoning_content") for reply in replies_in(request))
        return lacks and "The `reasoning_content` in the thinking mode must be passed back"

    server.rule = rule
    assert project.answer() == {}
    assert replies_in(server.accepted[-1])[0]["reasoning_content"] == "Count them."
    assert "Count them." not in spare.last() and "Hm." not in server.last()


def test_thought_signatures(project: Project) -> None:
    signed = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    script = [Say(calls=[{}], call_extra=signed), DONE]
    server = project.model("chat", *script, more="fallback = 'spare'")
    spare = project.model("responses", LOOK, name="spare")

    def signatures(request: Json) -> list[str | None]:
        calls = [reply["tool_calls"][0].get("extra_content") for reply in replies_in(request)]
        return [extra and extra["google"]["thought_signature"] for extra in calls]

    def rule(request: Json) -> object:
        if is_down_for_a_turn(server, 1):
            return 500, {}
        return None in signatures(request) and "Function call is missing a thought_signature"

    server.rule = rule
    assert project.answer() == "Three."
    assert signatures(server.accepted[-1]) == ["c2lnbmVk", "skip_thought_signature_validator"]
    assert "c2lnbmVk" not in spare.last()


def test_reasoning_details(project: Project) -> None:
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Let me count."}
    details = [block | {"index": index, "signature": f"s{index}"} for index in range(2)]
    server = project.model("chat", Say(calls=[{}], extra={"reasoning_details": details}), DONE)
    assert project.answer() == "Three."
    assert replies_in(server.accepted[1])[0]["reasoning_details"] == details


def test_call_ids(project: Project) -> None:
    kimis = [Say(calls=[{"n": n}], call_extra={"id": "functions.look:0"}) for n in range(2)]
    kimi = project.model("chat", *kimis, more="fallback = 'mistral'")
    kimi.rule = lambda _: len(kimi.accepted) == 2 and (500, {})
    mistral = project.model("chat", DONE, name="mistral")
    assert project.answer() == "Three."
    assert replies_in(kimi.accepted[1])[0]["tool_calls"][0]["id"] == "functions.look:0"
    ids = {reply["tool_calls"][0]["id"] for reply in replies_in(mistral.accepted[0])}
    assert len(ids) == 2 and all(re.fullmatch("[a-zA-Z0-9]{9}", it) for it in ids)


def test_role_order(project: Project) -> None:
    project.tool(approval="required")
    server = project.model("chat", LOOK, DONE)
    server.rule = lambda request: (
        "tool user" in " ".join(message["role"] for message in request["messages"])
        and "Unexpected role 'user' after role 'tool'"
    )
    project.run()
    project.belay("signal", "w:1", "steer", '"Count the night store too"')
    assert project.belay("resolve", "w:1", "--approve")[0]["output"] == "Three."
    steer = {"role": "user", "content": "Count the night store too"}
    assert server.accepted[-1]["messages"][-1] == steer


def test_unknown_fields(project: Project) -> None:
    script = [Say(calls=[{"n": n}], extra={"reasoning": "Hm."}) for n in range(3)]
    server = project.model("chat", *script, DONE)

    def rule(request: Json) -> object:
        if "stream_options" in request:
            return 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}
        return "Hm." in json.dumps(request) and "property 'reasoning' is unsupported"

    server.rule = rule
    assert project.answer() == "Three."
    assert len(server.refused) == 2


def test_failed_generation(project: Project) -> None:
    server = project.model("chat", DONE)
    error = {"code": "tool_use_failed", "message": "Bad call", "failed_generation": "<function=lo"}
    server.rule = lambda _: not server.refused and (400, error)
    assert project.answer() == "Three."
    assert "<function=lo" in server.last() and "no tool was called" in server.last()


def test_text_calls(project: Project) -> None:
    call = Say('<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>')
    server = project.model("chat", call, Say("I count them.\n</think>\n\nThree."))
    assert project.answer() == "Three."
    assert "you wrote it as text" in server.last()


def test_overflow(project: Project) -> None:
    server = project.model("chat", *looks(5, words=600), DONE)
    too_long = (
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 3000]"
    )
    server.rule = lambda request: len(json.dumps(request)) > 12_000 and too_long
    assert project.answer() == "Three."
    assert server.refused and "earlier turns in brief" in server.last()


def test_reply_limit(project: Project) -> None:
    server = project.model("chat", LOOK, DONE)

    def rule(request: Json) -> object:
        wanted = request["max_tokens"]
        window = f"maximum context length is 9000 tokens. You have 6000 plus {wanted} 'max_tokens'"
        return not server.accepted and wanted > 3000 and window

    server.rule = rule
    assert project.answer() == "Three."
    assert [request["max_tokens"] for request in server.accepted] == [2048, 8192]


@pytest.mark.parametrize(
    "message", ["API key not valid. Please pass a valid API key.", "Your credit balance is too low"]
)
def test_spent_account(project: Project, message: str) -> None:
    project.model("chat", more="fallback = 'spare'").rule = lambda _: message
    project.model("chat", DONE, name="spare")
    assert project.answer() == "Three."


def test_azure(project: Project) -> None:
    headers = "headers = {X-Site = 'oslo'}\nheaders_env = {X-Team = 'TEAM'}"
    path = "/openai/deployments/m?api-version=2024-10-21"
    server = project.model("chat", path=path, more=f"api_key_env = 'MODEL_KEY'\n{headers}")
    server.rule = lambda _: (401, {"message": "No key-of-the-model for secret-of-the-team"})
    assert project.run()["waiting"][0]["message"].endswith("No *** for ***")
    sent = [server.headers[name] for name in ("api-key", "Authorization", "X-Site", "X-Team")]
    assert sent == ["key-of-the-model", None, "oslo", "secret-of-the-team"]


@pytest.mark.parametrize("api", APIS)
def test_attachments(project: Project, api: str) -> None:
    project.agent(attachments=["${input.photo}", "https://plant.example/pump.jpg", PDF])
    # The result is far larger than a result's share of the window, and is not cut.
    large = PNG | {"data": "YmlnIGlt" * 10_000}
    project.attach_to_results(large)
    server = project.model(api, LOOK, DONE)
    assert project.answer(photo="data:image/png;base64,aW1hZ2U=") == "Three."
    history = json.dumps(server.accepted[-1]["input" if api == "responses" else "messages"])
    for content in (PNG["data"], PDF["data"], "pump.jpg", large["data"]):
        assert history.count(content) == 1
    assert not server.refused


def test_a_model_that_reads_no_images_is_told_that_a_result_had_one(project: Project) -> None:
    project.attach_to_results(PNG)
    server = project.model("chat", LOOK, DONE)
    unsupported = 500, {"message": "image input is not supported"}
    server.rule = lambda request: "image_url" in json.dumps(request) and unsupported
    assert project.answer() == "Three."
    assert "you cannot read them" in server.last()


@pytest.mark.parametrize("api", APIS)
def test_a_thread_only_grows_from_run_to_run(project: Project, api: str) -> None:
    project.agent(goal="${input.text}", thread="ann")
    server = project.model(api, *looks(1, 1), Say("Three.", thinks=True), Say("Yes."))
    assert [project.answer(1, text="How many?"), project.answer(2, text="Sure?")] == [
        "Three.",
        "Yes.",
    ]
    before, after = (it.get("messages") or it["input"] for it in server.accepted[1:])
    assert after[: len(before)] == before and "Sure?" in json.dumps(after[-1])
    assert "Three." in server.last() and not server.refused
    assert server.last().count('"signature"') == (2 if api == "messages" else 0)
