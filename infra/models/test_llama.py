"""Both wire formats against a real llama-server, whose window is far smaller than Belay assumes."""

import json
import os
import unittest
from contextlib import closing
from http.client import HTTPConnection

from rig import BELAY, HERE, PATIENCE_S, ProjectTest, free_port, serving

PORT = free_port()
WINDOW_TOKENS = 1024
TOO_LONG = "pump " * 2 * WINDOW_TOKENS
# Neither the prompt nor the examples of chat.jinja hold it.
COUNT = 4711
QUESTION = "How many bearings are in stock?"


def closed_object(**properties):
    keys = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "object"} | keys


def setUpModule():
    options = f"--host 127.0.0.1 --port {PORT} --threads 1 --parallel 1 --ctx-size {WINDOW_TOKENS}"
    files = ["--model", os.environ["LLAMA_MODEL"], "--chat-template-file", HERE / "chat.jinja"]
    server = serving(PORT, os.environ["LLAMA_SERVER"], "--jinja", *options.split(), *files)
    unittest.enterModuleContext(server)


class EitherFormat:
    def setUp(self):
        super().setUp()
        (self.root / "belay.toml").write_text(f"""
            [models.default]
            provider = "{self.provider}"
            base_url = "http://127.0.0.1:{PORT}/v1"
            model = "local"
            max_output_tokens = 48
            options = {{temperature = 0}}
        """)

    def llm(self, prompt, output_schema, text):
        run = {"llm": {"model": "default", "prompt": prompt}}
        keys = {"input_schema": {}, "output_schema": output_schema, "timeout": "2m"}
        self.define("contracts", "ask", run=run, **keys)
        return {"call": "ask", "input": {"text": text}}

    def agent_with_stock(self, output, steps):
        state = {"name": "only", "end": "succeeded", "output": output}
        schema = closed_object(part={"enum": ["bearing", "seal", "belt"]})
        self.define("workflows", "stock", input_schema=schema, initial_state="only", states=[state])
        return {"agent": {"goal": QUESTION, "tools": ["stock"], "budget": {"steps": steps}}}

    def test_an_agent_calls_a_tool_and_answers_with_its_result(self):
        line = self.perform(self.agent_with_stock({"count": COUNT}, steps=2))
        self.assertEqual(line["status"], "succeeded", line)
        self.assertIn(str(COUNT), line["output"]["answer"])
        self.assertEqual(line["usage"]["steps"], 2)

    def test_a_reply_streams_to_an_http_client(self):
        self.workflow("story", {"agent": {"goal": "Count from one to five in words."}})
        port = free_port()
        command = [BELAY, "serve", "--project", self.root, "--listen", f"127.0.0.1:{port}"]
        self.enterContext(serving(port, *command))
        client = self.enterContext(closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)))
        client.request("POST", "/v1/workflows/story/runs", b'{"id": 1}')
        client.getresponse().read()
        client.request("GET", "/v1/runs/story:1/stream?deltas=true")
        deltas = []
        for line in client.getresponse():
            message = json.loads(line[5:]) if line.startswith(b"data:") else {}
            if message.get("type") == "StepSucceeded":
                break
            deltas += [message["text"]] if "offset" in message else []
        self.assertGreater(len(deltas), 1, message)
        self.assertEqual("".join(deltas).strip(), message["output"]["text"].strip())

    def test_a_reply_is_held_to_the_tokens_that_are_left(self):
        line = self.perform({"agent": {"goal": "Tell a long story.", "budget": {"tokens": 7}}})
        self.assertEqual(line["waiting"][0]["error_code"], 908, line)
        self.assertEqual((line["usage"]["steps"], line["usage"]["output_tokens"]), (1, 7))

    def test_an_overflow_narrows_the_window_and_the_agent_goes_on(self):
        line = self.perform(self.agent_with_stock({"count": COUNT, "notes": TOO_LONG}, steps=4))
        kinds = [event["type"] for event in self.belay("events", line["run_id"])]
        self.assertIn("WindowNarrowed", kinds)
        # What so small a model says next is its own affair. The server took the shorter prompt.
        self.assertIn("TokensSpent", kinds[kinds.index("WindowNarrowed") :])

    def test_a_goal_beyond_the_window_is_913(self):
        self.assertEqual(self.request_of({"agent": {"goal": TOO_LONG}})["error_code"], 913)

    def test_a_contracts_input_beyond_the_window_is_917(self):
        request = self.request_of(self.llm("Sum it up.", {"type": "string"}, TOO_LONG))
        self.assertEqual(request["error_code"], 917)
        self.assertIn("does not fit the context window", str(request))

    def test_a_contract_gives_text(self):
        prompt = "What is the capital of ${input.text}? Answer in one word."
        self.assertIn("Paris", self.output_of(self.llm(prompt, {"type": "string"}, "France")))


class Openai(EitherFormat, ProjectTest):
    provider = "openai"

    # In Anthropic's format llama-server ignores the schema.
    def test_the_server_holds_a_contracts_reply_to_its_schema(self):
        schema = closed_object(code={"enum": ["OHE", "VIB"]})
        line = self.perform(self.llm("Give the failure mode.", schema, "The pump runs hot"))
        self.assertIn(line["output"], [{"code": "OHE"}, {"code": "VIB"}], line)
        self.assertEqual(line["usage"]["steps"], 1)


class Anthropic(EitherFormat, ProjectTest):
    provider = "anthropic"
