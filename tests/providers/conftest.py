"""A scripted model server on loopback, and a project that uses it."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
import wire
from wire import Json, Say

PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/v1/messages"}
TOOL = """
import json, sys
print('{"type": "ready"}', flush=True)
for call in map(json.loads, sys.stdin):
    output = call["input"] | {"text": "word " * call["input"].get("words", 1)}
    output |= json.load(open("result.json"))
    print(json.dumps({"type": "result", "id": call["id"], "output": output}), flush=True)
"""


class Server:
    """Answers from a script whose last entry repeats. It validates each request and each reply,
    and enforces the rules of its API's maker as well as `rule`."""

    def __init__(self, api: str, script: list[Say]) -> None:
        self.api = api
        self.script = script
        # It gives None, an error's message, or a status with an error.
        self.rule: Callable[[Json], Any] = lambda _: None
        self.streams = True
        self.cut_streams = 0
        # Signatures made under another account are not valid.
        self.account = "first"
        self.accepted: list[Json] = []
        self.refused: list[Json] = []
        self.bodies: list[bytes] = []
        self.replies: list[Json] = []
        self.headers: Any = {}
        self.faults: list[Exception] = []
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                server.headers = self.headers
                try:
                    assert self.path.partition("?")[0].endswith(PATHS[api]), self.path
                    status, content_type, text = server.answer(body)
                except Exception as fault:  # noqa: BLE001
                    server.faults.append(fault)
                    status, content_type, text = 401, "text/plain", "the test has failed"
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.end_headers()
                self.wfile.write(text.encode())

            def log_message(self, *_: Any) -> None:
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, body: bytes) -> tuple[int, str, str]:
        request = json.loads(body)
        has_extensions = any(say.extra or say.call_extra for say in self.script)
        wire.validate_request(self.api, request, has_extensions)
        if error := self.rule(request) or self.makers_rule(request):
            self.refused.append(request)
            status, error = error if isinstance(error, tuple) else (400, {"message": error})
            return status, "application/json", json.dumps({"error": error})
        turn = len(self.accepted)
        say = self.script[min(turn, len(self.script) - 1)]
        history = request.get("messages")
        whole, events = wire.reply(
            self.api, say, turn, lambda before: self.signature(request, history, before)
        )
        self.accepted.append(request)
        self.bodies.append(body)
        self.replies.append(whole)
        if not (self.streams and request.get("stream")):
            return 200, "application/json", json.dumps(whole)
        lines = [f"data: {json.dumps(event)}\n\n" for event in events]
        if self.api == "chat":
            lines[-1] += "data: [DONE]\n\n"
        if self.cut_streams:
            self.cut_streams -= 1
            lines = lines[:-2]
        return 200, "text/event-stream; charset=utf-8", ": waiting\n\n" + "".join(lines)

    def signature(self, request: Json, history: list[Json], before: list[Json]) -> str:
        prefix = [self.account, request["system"], request.get("tools"), history, before]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    def makers_rule(self, request: Json) -> str | None:
        history = request.get("messages") or request["input"]
        if self.api == "chat":
            calls = [call["id"] for it in history for call in it.get("tool_calls", [])]
            results = [it["tool_call_id"] for it in history if it["role"] == "tool"]
        elif self.api == "responses":
            calls = [it["call_id"] for it in history if it.get("type") == "function_call"]
            results = [it["call_id"] for it in history if it.get("type") == "function_call_output"]
            for item, following in zip(history, [*history[1:], {}], strict=True):
                if item.get("type") == "reasoning" and "id" not in following:
                    return (
                        "Item of type 'reasoning' was provided without its required following item"
                    )
        else:
            blocks = [block for message in history for block in message["content"]]
            calls = [it["id"] for it in blocks if it["type"] == "tool_use"]
            results = [it["tool_use_id"] for it in blocks if it["type"] == "tool_result"]
            for at, message in enumerate(history):
                for index, block in enumerate(message["content"]):
                    if block["type"] == "thinking" and block["signature"] != self.signature(
                        request, history[:at], message["content"][:index]
                    ):
                        return f"messages.{at}.content.{index}: Invalid `signature` in `thinking` block"
        return None if calls == results else "a call has no result"

    def last(self) -> str:
        return json.dumps(self.accepted[-1])


class Project:
    """Has the workflow `w`, whose agent has the tool `look`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.servers: list[Server] = []
        (root / "look.py").write_text(TOOL)
        (root / "result.json").write_text("{}")
        self.tool()
        self.agent()

    def write(self, folder: str, definition: Json) -> None:
        (self.root / folder).mkdir(exist_ok=True)
        text = json.dumps(definition | {"version": 1})
        (self.root / folder / f"{definition['name']}.yaml").write_text(text)

    def tool(self, **keys: Any) -> None:
        contract = {"name": "look", "input_schema": {"type": "object"}, "output_schema": {}}
        self.write("contracts", contract | {"run": {"command": [sys.executable, "look.py"]}} | keys)

    def attach_to_results(self, attachment: Json) -> None:
        (self.root / "result.json").write_text(json.dumps({"attachments": [attachment]}))

    def agent(self, **keys: Any) -> None:
        action = {"agent": {"goal": "Count the belts.", "tools": ["look"]} | keys}
        state = {"name": "a", "on_enter": action, "end": "succeeded", "output": "${result.answer}"}
        self.write("workflows", {"name": "w", "initial_state": "a", "states": [state]})

    def model(
        self, api: str, *script: Say, name: str = "default", path: str = "", more: str = ""
    ) -> Server:
        server = Server(api, list(script))
        self.servers.append(server)
        provider = "anthropic'" if api == "messages" else f"openai'\napi = '{api}'"
        with open(self.root / "belay.toml", "a") as settings:
            settings.write(f"[models.{name}]\nprovider = '{provider}\nmodel = 'm'\n{more}\n")
            settings.write(f"base_url = '{server.url}{path}'\n")
        return server

    def belay(self, *arguments: str, stdin: str = "") -> list[Json]:
        done = subprocess.run(
            [os.environ["BELAY"], *arguments, "--json"],
            cwd=self.root,
            env=os.environ | {"MODEL_KEY": "key-of-the-model", "TEAM": "secret-of-the-team"},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )
        assert done.stdout, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def run(self, run_id: int = 1, **fields: Any) -> Json:
        return self.belay("run", "w", "-", stdin=json.dumps({"id": run_id} | fields))[0]

    def answer(self, run_id: int = 1, **fields: Any) -> Any:
        line = self.run(run_id, **fields)
        assert line["status"] == "succeeded", line
        return line["output"]


@pytest.fixture
def project(tmp_path: Path) -> Iterator[Project]:
    project = Project(tmp_path)
    yield project
    for server in project.servers:
        server.http.shutdown()
        server.http.server_close()
    assert [fault for server in project.servers for fault in server.faults] == []
