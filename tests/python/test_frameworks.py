"""An ordinary agent of each framework gets five lines changed, and is then killed at every point.

Importing a framework takes seconds. So one run is held up at each point, all in one process, and
one kill hits them all.
"""

import difflib
import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import world
from conftest import until

POINTS = ["model1", "before_lookup", "model2", "in_refund", "model3", "at_the_end"]
WHOLE_COURSE = ["model1", "lookup", "model2", "refund", "model3"]
CHANGES = {
    "pydantic_ai": {'"Be fair")': '"Be fair", capabilities=[belay_sdk.pydantic_ai.Durable()])'},
    "openai_agents": {"run_sync(desk,": "run_sync(belay_sdk.openai_agents.durable(desk),"},
    "langgraph": {
        "model.bind_tools": "belay_sdk.langgraph.durable(model).bind_tools",
        "prebuilt.ToolNode": "belay_sdk.langgraph.ToolNode",
    },
}


def made_durable(framework):
    ordinary = (Path(__file__).parent / f"frameworks/with_{framework}.py").read_text()
    changes = CHANGES[framework] | {
        "import world\n": f"import belay_sdk.{framework}\nimport world\n",
        "def refund": '@belay_sdk.step(effect="irreversible")\ndef refund',
        "def support": "@belay_sdk.agent\ndef support",
    }
    changed = ordinary
    for old, new in changes.items():
        assert old in changed
        changed = changed.replace(old, new)
    difference = difflib.ndiff(ordinary.splitlines(), changed.splitlines())
    assert sum(line.startswith("+") for line in difference) <= 5
    return changed


@pytest.fixture
def model(project, monkeypatch):
    """A server of the Chat Completions API that looks the order up, refunds it, and answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            who = next(it["content"] for it in messages if it["role"] == "user")
            results = [it["content"] for it in messages if it["role"] == "tool"]
            point = f"model{len(results) + 1}"
            if world.pause(who, point, project.folder):
                return
            world.note(who, point, project.folder)
            message = {"role": "assistant", "content": " ".join(results)}
            if len(results) < 2:
                name, more = [("lookup", {}), ("refund", {"amount": 30})][len(results)]
                function = {"name": name, "arguments": json.dumps({"order": who} | more)}
                call = {"id": os.urandom(8).hex(), "type": "function", "function": function}
                message = {"role": "assistant", "content": None, "tool_calls": [call]}
            reason = "tool_calls" if "tool_calls" in message else "stop"
            reply = {"id": os.urandom(8).hex(), "object": "chat.completion", "created": 1}
            reply["model"] = "scripted"
            reply["choices"] = [{"index": 0, "message": message, "finish_reason": reason}]
            reply["usage"] = {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setenv("MODEL_URL", f"http://127.0.0.1:{server.server_port}/v1")
    yield
    for mark in project.folder.glob("at-*"):
        (project.folder / mark.name.replace("at-", "go-", 1)).touch()
    server.shutdown()


def kill_at_each_point(project, victim, kill):
    runs = {it: project.server.client.start("support", {"id": f"{victim}-{it}"}) for it in POINTS}

    def is_held_up(point):
        assert not runs[point].show().is_at_rest, runs[point].show()
        return (project.folder / f"at-{victim}-{point}").exists()

    for point in POINTS:
        until(lambda point=point: is_held_up(point))
    kill(int((project.folder / f"at-{victim}-in_refund").read_text()))

    [request] = runs["in_refund"].wait().waiting
    assert (request.error_name, request.fields["failed_subagent"]) == ("IN_DOUBT", "refund")
    runs["in_refund"].resolve(output={"refunded": "by hand"})
    for point, run in runs.items():
        line = run.wait()
        assert line.status == "succeeded", line
        assert "paid" in line.output and ("by hand" in line.output) == (point == "in_refund")
        assert project.noted(f"{victim}-{point}") == WHOLE_COURSE
        assert line.fields["usage"]["tokens"] == 300
    names = [step["agent"] for step in project.steps(runs["in_refund"])]
    assert names == ["model", "lookup", "model", "refund", "model"]


@pytest.mark.parametrize("framework", CHANGES)
def test_no_finished_call_is_repeated_and_a_refund_that_is_cut_off_waits(project, model, framework):
    project.write("support.py", made_durable(framework))
    run = {"concurrency": len(POINTS), "env": ["PYTHONPATH", "MODEL_URL"]}
    project.agent("support", "support.py", run=run)
    project.serve()

    def kill_belay(_):
        project.server.kill()
        project.server.start()

    kill_at_each_point(project, "agent", lambda agent: os.kill(agent, signal.SIGKILL))
    kill_at_each_point(project, "belay", kill_belay)
