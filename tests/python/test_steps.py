"""Inner steps from end to end, through the package. Their rules are in the core's own tests."""

import json
import os
import subprocess
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from conftest import until

DESK = Path(__file__).parent / "desk.py"


def test_steps_are_kept_across_an_approval_that_holds_no_process(project):
    project.agent("approved", DESK, invokes=["echo"])
    project.agent("echo", DESK)
    belay = project.serve()
    # The pool has one process, so the second run can wait only if the first has let go of it.
    # The large result does not fit one Kafka record.
    first = belay.start("approved", {"id": "first", "size": 1_600_000})
    second = belay.start("approved", {"id": "second"})
    for run in first, second:
        [request] = run.wait().waiting
        assert (request.kind, request.fields["failed_subagent"]) == ("approval", "refund")
    first.resolve("approve")
    second.resolve("reject")

    facts = {"year": 2030, "told": "no such customer", "tries": 2}
    assert first.result() == facts | {"size": 1_600_000, "key": "-"}
    assert second.result() == facts | {"size": 1, "key": "R"}
    assert project.noted("first") == ["find", "missing", "flaky", "flaky", "refund"]
    assert project.noted("second") == ["find", "missing", "flaky", "flaky"]
    assert project.noted("echo") == ["echo", "echo"]
    assert [(it["kind"], it["agent"], it["status"]) for it in project.steps(second)] == [
        ("step", "find", "succeeded"),
        ("step", "missing", "failed"),
        ("call", "echo", "succeeded"),
        ("step", "flaky", "succeeded"),
        ("step", "settle", "failed"),
        ("step", "refund", "failed"),
    ]
    work = json.loads(project.belay("show", first.id, "--step", "work", "--json").stdout)
    assert [it["outcome"] for it in work["attempts"]] == ["suspended", "succeeded"]


def test_an_attempt_that_goes_another_way_repeats_no_side_effect(project):
    project.agent("fickle", DESK, run={"pool": 2})
    belay = project.serve()
    runs = {who: belay.start("fickle", {"id": who}) for who in ("changes", "skips")}
    for who, words in ("changes", "asks for `pay` with another input"), ("skips", "ends where"):
        [request] = runs[who].wait().waiting
        assert request.error_name == "DIVERGED" and words in request.message
        runs[who].resolve("retry")
        assert (runs[who].result(), project.noted(who)) == (30, ["pay30"])


def test_steps_in_threads_run_side_by_side_and_may_come_in_another_order(project):
    project.agent("threads", DESK)
    run = project.serve().start("threads", {"id": "t"})
    assert run.result() == [3, 2, 1]
    assert sorted(project.noted()) == ["part1", "part2", "part3"]
    assert len(project.steps(run)) == 3


def test_of_threads_that_ask_at_one_moment_only_one_starts_unasked(project):
    project.agent("racing", DESK)
    run = project.serve().start("racing", {"id": "r"})
    assert run.wait().status == "succeeded"
    assert run.result() == 30 * 200_000
    assert "AttemptFailed" not in [event.type for event in run.stream()]


def test_the_agents_logs_metrics_and_spans_join_the_runs(project, monkeypatch):
    exported = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            exported.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    collector = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.server_port}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    project.agent("tasks", DESK, run={"concurrency": 2}, invokes=["echo"])
    project.agent("echo", DESK)
    belay = project.serve()
    runs = {who: belay.start("tasks", {"id": who}) for who in "ab"}
    for who, run in runs.items():
        assert run.result() == [who] * 8 + [{"text": ""}]
        shown = json.loads(project.belay("show", run.id, "--step", "work", "--json").stdout)
        assert shown["attempts"][0]["log"] == [f"printed by {who}", f"logged by {who}"]
    metrics = urllib.request.urlopen(f"http://{project.server.address}/metrics").read().decode()
    assert 'belay_agent_events_total{agent="tasks",name="meetings"} 16' in metrics
    assert 'belay_agent_operation_seconds_sum{agent="tasks",name="gathering"} 0.5' in metrics
    until(lambda: all(it in b"".join(exported) for it in (b"span gathering", b"step meet")))
    collector.shutdown()


def test_embedded_a_change_to_the_code_is_taken_up_by_the_next_call(project):
    project.write("agents/main.py", "from belay_sdk import agent\nfrom words import greeting\n")
    main = project.folder / "agents/main.py"
    main.write_text(main.read_text() + "@agent\ndef hi(_): return greeting.TEXT\n")
    project.write("agents/words/greeting.py", "TEXT = 'hello'")
    project.agent("hi", "agents/main.py")
    belay = project.serve()
    assert belay.start("hi", {"id": 1}).result() == "hello"
    project.write("agents/words/greeting.py", "TEXT = 'good day'")
    assert belay.start("hi", {"id": 2}).result() == "good day"
    main.write_text(main.read_text().replace("TEXT", "TEXT.upper()"))
    assert belay.start("hi", {"id": 3}).result() == "GOOD DAY"


def test_embedded_a_direct_call_makes_no_side_effect_unasked(project):
    project.agent("approved", DESK, invokes=["echo"])
    project.agent("echo", DESK)
    refused = project.belay("call", "approved", '{"id": "a"}')
    assert refused.returncode == 1 and "`refund`" in refused.stderr and "--yes" in refused.stderr
    made = project.belay("call", "approved", '{"id": "b"}', "--yes")
    assert json.loads(made.stdout)["tries"] == 2, made
    assert ("refund" in project.noted("a"), "refund" in project.noted("b")) == (False, True)


def test_embedded_check_notices_a_contract_that_has_drifted(project):
    project.belay("init", "--template", "minimal")
    project.belay("new", "agent", "count")
    assert project.belay("check").returncode == 0
    code = project.folder / "agents/count.py"
    code.write_text(code.read_text().replace("    words: int", "    words: int\n    top: str = ''"))
    drifted = project.belay("check")
    assert drifted.returncode == 2 and "contracts/count.yaml:" in drifted.stderr
    assert '`top: {"type":"string"}`' in drifted.stderr
    assert project.belay("check", "--fix").returncode == 0
    assert project.belay("check").returncode == 0
    contract = (project.folder / "contracts/count.yaml").read_text()
    assert "top:" in contract and "# If a call changes anything" in contract
    code.write_text("import nowhere")
    assert "No module named 'nowhere'" in project.belay("check").stderr


def test_embedded_the_fixture_runs_a_workflow_with_its_agents(project):
    project.belay("init", "--template", "minimal")
    [first, *_] = (project.folder / "inputs.jsonl").read_text().splitlines()
    test = f"def test_it(belay):\n    assert belay.start('hello', {first}).wait().status == '{{}}'"
    for status in "succeeded", "failed":
        project.write(f"tests/test_{status}.py", test.replace("'{}'", repr(status)))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "belay_sdk.pytest_plugin"]
    ran = subprocess.run(
        command, cwd=project.folder, env=os.environ, capture_output=True, check=False
    )
    assert b"1 failed, 1 passed" in ran.stdout and b"FAILED tests/test_failed.py" in ran.stdout


def test_embedded_a_mock_can_have_inner_steps(project):
    project.agent("approved", DESK, invokes=["echo"])
    project.agent("echo", DESK)
    refund = {"name": "refund", "effect": "irreversible", "approval": True}
    steps = [{"invoke": "echo"}, refund | {"error": "CRASHED"}]
    mocks = {"approved": [{"steps": steps, "output": 7}], "echo": [{"output": {}}]}
    doubt = {"status": "waiting", "waiting": [{"error_code": 906}]}
    settled = {"status": "succeeded", "output": 7}
    settled["calls"] = ["approved", "echo", "approved", "refund", "approved"]
    approve = {"resolve": "approve"}
    cases = [
        {"name": "doubt", "input": {}, "then": [approve], "expect": doubt},
        {
            "name": "settled",
            "input": {},
            "then": [approve, {"resolve": "output"}],
            "expect": settled,
        },
    ]
    tests = {"workflow": "approved", "mocks": mocks, "cases": cases}
    project.write("workflows/approved.test.yaml", tests)
    tested = project.belay("test", "approved")
    assert tested.returncode == 0 and "2 passed" in tested.stdout, tested
