//! The `agent` action from end to end. Its rules are in the core's own tests.

use serde_json::{Value, json};

use crate::model::{Model, agent};
use crate::rig::{Project, each, until};

on_both_logs!(
    tools_run_together_and_what_they_cost_is_in_the_line_the_log_and_the_metrics,
    a_crash_repeats_no_reply_and_no_finished_tool_and_keeps_the_budget,
    the_workspace_is_in_the_log_and_outlives_its_node,
    what_was_cut_or_summarised_can_be_recalled,
    cancelling_one_run_leaves_anothers_model_call_alone,
);

fn tools_run_together_and_what_they_cost_is_in_the_line_the_log_and_the_metrics(p: &Project) {
    let model = Model::new(json!([[["gauge", {"n": 1}], ["gauge", {"n": 2}]], "worn"]));
    let model = model.serve(p, "default", "input_price = 3\noutput_price = 15");
    p.agent("gauge", "hold", json!({"description": "Reads a gauge"}));
    p.chain(&[agent(&["gauge"])]);
    let node = p.node(&[]);
    p.inputs([json!({"id": 1})]);
    p.plain(&["submit", "w", "in.jsonl"]);
    until(|| p.calls().len() == 2);
    p.release();

    let line = p.plain(&["run", "w", "in.jsonl", "--json"]).one();
    let usage = json!({"steps": 2, "tokens": 2200, "input_tokens": 2000, "output_tokens": 200, "cost": 0.009});
    assert_eq!(
        (&line["output"], &line["usage"]),
        (&json!({"answer": "worn", "usage": usage}), &usage)
    );
    let request = model.requests().remove(1);
    let offered = json!({"name": "gauge", "description": "Reads a gauge", "parameters": {"type": "object", "properties": {}}});
    assert_eq!(request["tools"][0], json!({"type": "function", "function": offered}));
    assert_eq!(
        each(request["tools"].as_array().unwrap(), "/function/name"),
        json!(["gauge", "recall"])
    );
    assert_eq!(
        request["messages"][4],
        json!({"role": "tool", "tool_call_id": "c0_1", "content": "{\"n\":2}"})
    );
    let mut events = p.plain(&["events", "w:1", "--json"]).lines();
    events.retain(|event| event["type"] == "TokensSpent");
    assert_eq!(each(&events, "/spend/cost"), json!([0.0045, 0.0045]));
    let metrics = node.http("GET /metrics", "", "").1;
    for sample in [
        r#"tokens_total{workflow="w",model="default",kind="input"} 2000"#,
        r#"millionths_total{workflow="w",model="default"} 9000"#,
    ] {
        assert!(metrics.contains(sample), "{metrics}");
    }
}

fn a_crash_repeats_no_reply_and_no_finished_tool_and_keeps_the_budget(p: &Project) {
    let model =
        Model::new(json!([[["quick", {}]], [["slow", {}]], "done"])).serve(p, "default", "");
    p.agent("quick", "echo", json!({}));
    p.agent("slow", "hold", json!({}));
    p.chain(&[
        json!({"agent": {"goal": "g", "tools": ["quick", "slow"], "budget": {"tokens": 2000}}}),
    ]);
    p.submit([json!({"id": 1})]);
    until(|| p.calls().len() == 2);
    p.crash();
    p.release();
    assert_eq!(p.run([json!({"id": 1})]).one()["waiting"][0]["error_code"], 908);
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["output"]["answer"], "done");
    assert_eq!(each(&p.calls(), "/agent"), json!(["quick", "slow", "slow"]));
    assert_eq!(each(&model.requests(), "/max_tokens"), json!([2000, 900, 2000]));
}

fn the_workspace_is_in_the_log_and_outlives_its_node(p: &Project) {
    let script = json!([
        [["write_file", {"path": "a.txt", "content": "kept"}], ["execute_shell", {"command": "tr k K <a.txt >b.txt"}]],
        [["gate", {}]],
        [["execute_python_code", {"code": "print(open('a.txt').read() + open('b.txt').read())"}]],
        "done",
    ]);
    let model = Model::new(script).serve(p, "default", "");
    p.agent("gate", "echo", json!({"approval": "required"}));
    p.chain(&[agent(&["write_file", "execute_shell", "execute_python_code", "gate"])]);
    assert_eq!(p.run([json!({"id": 1})]).one()["waiting"][0]["kind"], "approval");
    if p.is_on_kafka() {
        p.stop();
        std::fs::remove_dir_all(p.path(".belay")).unwrap();
    }
    assert_eq!(p.belay(&["resolve", "w:1", "--approve"]).one()["status"], "succeeded");
    assert!(model.told(3).contains("keptKept"), "{}", model.told(3));
    let mut events = p.belay(&["events", "w:1"]).lines();
    events.retain(|event| event["type"] == "WorkspaceChanged");
    assert_eq!(each(&events, "/changes/files"), json!([{"a.txt": "kept"}, {"b.txt": "Kept"}]));
}

fn what_was_cut_or_summarised_can_be_recalled(p: &Project) {
    let model = Model::answering(|turn, _| match turn {
        0..20 => json!([["talker", {"n": turn}]]),
        20 => json!([["recall", {"query": "secret-2-x"}]]),
        _ => json!("done"),
    });
    let model = model.serve(p, "default", "context_tokens = 4096");
    p.agent("talker", "ramble", json!({}));
    p.chain(&[agent(&["talker"])]);
    assert_eq!(p.run([json!({"id": 1})]).one()["status"], "succeeded");
    assert!(
        model.told(21).starts_with("In \"3.1\"") && model.told(21).contains("la secret-2-x la")
    );
    for request in model.requests().iter().map(Value::to_string).take(21) {
        assert!(
            request.len() < 3 * 4096 && request.contains("Mend 1") && !request.contains("secret-")
        );
    }
}

fn cancelling_one_run_leaves_anothers_model_call_alone(p: &Project) {
    let released = p.path("released");
    let model = Model::answering(move |_, _| {
        until(|| released.exists());
        json!("done")
    });
    let model = model.serve(p, "default", "");
    p.chain(&[agent(&[])]);
    p.submit([json!({"id": 1}), json!({"id": 2})]);
    until(|| model.requests().len() == 2);
    assert_eq!(p.belay(&["cancel", "w:1"]).one()["status"], "cancelled");
    // By the time that this is asked, the stop has long reached the worker.
    p.submit([json!({"id": 3})]);
    until(|| model.requests().len() >= 3);
    p.release();
    assert_eq!(p.run([json!({"id": 2}), json!({"id": 3})]).code, 0);
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn eval_runs_each_case_afresh_and_reports_the_rate_and_the_cost() {
    let p = Project::new();
    let model =
        Model::new(json!(["worn"])).serve(&p, "default", "input_price = 1\noutput_price = 10");
    p.chain(&[agent(&[])]);
    let cases = [
        json!({"name": "right", "input": {"id": 1}, "expect": {"output": {"answer": "worn"}}}),
        json!({"input": {"id": 1}, "expect": {"schema": {"properties": {"answer": {"pattern": "new"}}}}}),
    ];
    p.inputs(cases.clone());
    let reply = p.belay(&["eval", "w", "in.jsonl", "--repeat", "2"]);
    let lines = reply.lines();
    assert_eq!((reply.code, each(&lines, "/passed")), (1, json!([true, false, true, false, null])));
    assert_eq!(lines[1]["case"], "in.jsonl:2");
    assert_eq!(lines[4]["summary"]["mean"], json!({"steps": 1.0, "tokens": 1100.0, "cost": 0.002}));
    let reply = p.plain(&["eval", "w", "in.jsonl", "--min-success", "0.5"]);
    assert!(reply.code == 0 && reply.out.contains("1 of 2 passed (50%)"), "{reply:?}");

    p.inputs(cases.into_iter().chain([json!({"input": {}, "expected": {}})]));
    p.plain(&["eval", "w", "in.jsonl"]).assert_refused("in.jsonl:3: unknown field `expected`");
    assert_eq!(model.requests().len(), 6);
}
