//! What goes to a model's server, and what Belay makes of each way that it can answer.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::model::{Model, agent};
use crate::rig::{Project, assert_succeeds, each, python, repository};

fn failure(status: &str, error: Value) -> Value {
    json!({"status": status, "body": {"error": error}})
}

/// Workflow `w` calls an `llm` contract, with `more` merged into it.
fn classifier(more: Value) -> Project {
    let p = Project::new();
    let mut contract = json!({
        "output_schema": {"type": "object", "properties": {"code": {"enum": ["OHE", "VIB"]}}, "required": ["code"]},
        "run": {"command": null, "llm": {"prompt": "Classify it"}},
    });
    json_patch::merge(&mut contract, &more);
    p.agent("classify", "", contract);
    p.chain(&[json!({"call": "classify", "input": {"text": "${input.id} ${'$' + '{run.id}'}"}})]);
    p
}

fn run(p: &Project, id: u32) -> Value {
    p.run([json!({"id": id})]).one()
}

/// These tests are in Python, so that the vendors' own packages can check each request and reply.
#[test]
fn each_providers_rules_are_kept() {
    let mut pytest = python();
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]);
    pytest.arg(repository().join("tests/providers")).env("BELAY", env!("CARGO_BIN_EXE_belay"));
    pytest.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    assert_succeeds(pytest);
}

#[test]
fn an_llm_contract_shows_the_model_what_was_wrong_and_caches_only_what_was_right() {
    let p = classifier(json!({"run": {"llm": {"prompt": "Classify"}}}));
    p.chain(&[json!({"call": "classify", "input": {"text": "hot"}})]);
    let script =
        json!(["{\"code\": \"HOT\"}", "```json\n{\"code\": \"OHE\"}\n```", "{\"code\": \"VIB\"}"]);
    let model =
        Model::new(script).serve(&p, "default", "cache = '1h'\noptions = {temperature = 0}");
    let line = run(&p, 1);
    assert_eq!(
        (&line["output"], &line["usage"]["tokens"]),
        (&json!({"code": "OHE"}), &json!(2200))
    );
    let repair = model.requests().remove(1);
    assert_eq!(
        each(&repair["messages"].as_array().unwrap()[1..3], "/content"),
        json!(["{\"text\":\"hot\"}", "{\"code\": \"HOT\"}"])
    );
    assert!(model.told(1).contains("at /code: \"HOT\" is not one of"));
    assert_eq!(
        (&repair["response_format"]["type"], &repair["temperature"]),
        (&json!("json_schema"), &json!(0))
    );

    let asked = run(&p, 2);
    let cached = run(&p, 3);
    assert_eq!(
        (&asked["output"]["code"], &cached["output"]["code"]),
        (&json!("VIB"), &json!("VIB"))
    );
    assert_eq!((cached.get("usage"), model.requests().len()), (None, 3));
}

#[test]
fn a_prompt_takes_expressions_and_the_input_stays_text() {
    let p = classifier(json!({"run": {"llm": {"prompt": "Classify: ${input.text}"}}}));
    let model = Model::new(json!(["{\"code\": \"OHE\"}"])).serve(&p, "default", "");
    run(&p, 1);
    assert_eq!(model.told(0), "Classify: 1 ${run.id}");
}

#[test]
fn a_server_that_objects_to_a_parameter_is_asked_in_its_own_way() {
    let p = classifier(json!({"max_retries": 0}));
    let model = Model::answering(|_, request| {
        match (request.get("max_tokens"), request.get("response_format")) {
            (Some(_), _) => {
                failure("400 Bad", json!({"message": "Use 'max_completion_tokens' instead."}))
            }
            (_, Some(_)) => {
                failure("400 Bad", json!({"message": "This response_format is unavailable"}))
            }
            _ => json!("{\"code\": \"OHE\"}"),
        }
    });
    let model = model.serve(&p, "default", "");
    assert_eq!(run(&p, 1)["status"], "succeeded");
    assert_eq!(each(&model.requests(), "/max_completion_tokens"), json!([null, 8192, 8192]));
}

#[test]
fn no_request_goes_out_before_retry_after_or_faster_than_the_rate_limit() {
    let p = Project::new();
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let model = Model::answering(move |turn, _| {
        noted.lock().unwrap().push(Instant::now());
        if turn == 0 { failure("429 Slow\r\nRetry-After: 2", json!({})) } else { json!("done") }
    });
    model.serve(&p, "default", "requests_per_minute = 120");
    p.chain(&[agent(&[]), agent(&[]), agent(&[])]);
    assert_eq!(run(&p, 1)["status"], "succeeded");
    // Lower bounds from the first request, which a slow machine cannot break.
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= Duration::from_millis(1990));
    assert!(times[3] - times[0] >= Duration::from_millis(2990));
}

#[test]
fn a_fallback_answers_for_a_model_that_is_down_but_not_for_one_that_refuses() {
    let p = Project::new();
    let refusal =
        json!({"status": "200 OK", "body": {"choices": [{"message": {"refusal": "Not that."}}]}});
    let _main = Model::new(json!([failure("500 Oops", json!({})), refusal])).serve(
        &p,
        "default",
        "fallback = 'spare'",
    );
    let spare = Model::new(json!(["from the spare"])).serve(&p, "spare", "");
    p.chain(&[agent(&[])]);
    assert_eq!(run(&p, 1)["output"]["answer"], "from the spare");
    let refused = run(&p, 2);
    assert_eq!(refused["waiting"][0]["message"], "model `default` declined to answer: Not that.");
    assert!(
        refused["usage"]["tokens"].as_i64() > Some(0),
        "it is estimated where a server is silent"
    );
    assert_eq!(spare.requests().len(), 1);
}

#[test]
fn a_wrong_key_is_never_shown_and_a_mended_setting_counts_at_the_retry() {
    let p = Project::new();
    p.chain(&[agent(&[])]);
    p.plain(&["check"]).assert_refused("add [models.default] to belay.toml");
    let script = json!([failure("401 No", json!({"message": "Incorrect key: hidden"})), "done"]);
    let model = Model::new(script).serve(&p, "default", "api_key_env = 'NO_SUCH_KEY'");
    assert!(run(&p, 1)["waiting"][0]["message"].as_str().unwrap().contains("set NO_SUCH_KEY"));
    p.write("belay.toml", "");
    let model = model.serve(&p, "default", "api_key_env = 'PLANT_SECRET'");
    let request = p.belay(&["resolve", "w:1", "--retry"]).one()["waiting"][0].take();
    assert_eq!(request["error_name"], "NO_MODEL");
    assert!(request["message"].as_str().unwrap().ends_with("HTTP 401: Incorrect key: ***"));
    assert!(model.0.heard()[0].0.contains("authorization: bearer hidden"));
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["status"], "succeeded");
}

#[test]
fn an_optional_model_may_be_missing() {
    let p = classifier(json!({"run": {"llm": {"prompt": "Classify", "optional": true}}}));
    assert_eq!(run(&p, 1)["waiting"][0]["error_code"], 915);
}

#[test]
fn anthropic_gets_its_own_format_through_overload_and_overflow() {
    let p = Project::new();
    let message = |content: Value, stop: &str| {
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5});
        json!({"status": "200 OK", "body": {"type": "message", "content": content, "stop_reason": stop, "usage": usage}})
    };
    let uses = json!([
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "tool_use", "id": "toolu_1", "name": "gauge", "input": {"do": "ramble", "n": 1}},
        {"type": "tool_use", "id": "toolu_2", "name": "gauge", "input": {"do": "fail:102"}},
    ]);
    let script = json!([
        failure("529 Overloaded\r\nRetry-After: 0", json!({"type": "overloaded_error"})),
        message(uses.clone(), "tool_use"),
        failure(
            "400 Bad",
            json!({"type": "invalid_request_error", "message": "prompt is too long: 2 > 1"})
        ),
        message(json!([{"type": "text", "text": "{}"}]), "end_turn"),
    ]);
    let model = Model::new(script).serve(
        &p,
        "default",
        "provider = 'anthropic'\napi_key_env = 'PLANT_SECRET'",
    );
    p.agent("gauge", "", json!({}));
    let closed = json!({"type": "object", "additionalProperties": false});
    p.chain(&[json!({"agent": {"goal": "g", "instructions": "Be brief", "tools": ["gauge"], "output_schema": closed}})]);
    let line = run(&p, 1);
    assert_eq!((&line["output"]["answer"], &line["usage"]["tokens"]), (&json!({}), &json!(210)));

    let heard = model.0.heard();
    let (head, request) = &heard[2];
    assert!(head.starts_with("POST /hook/v1/messages"), "{head}");
    assert!(head.contains("x-api-key: hidden") && head.contains("anthropic-version: 2023-06-01"));
    assert!(
        request["system"].as_str().unwrap().starts_with("Be brief")
            && request["max_tokens"] == 8192
    );
    assert_eq!(
        request["output_config"],
        json!({"format": {"type": "json_schema", "schema": closed}})
    );
    assert_eq!(request["tools"][0]["input_schema"]["type"], "object");
    assert_eq!(request["messages"][1], json!({"role": "assistant", "content": uses}));
    let results = request["messages"][2]["content"].as_array().unwrap();
    assert_eq!(
        [each(results, "/tool_use_id"), each(results, "/is_error")],
        [json!(["toolu_1", "toolu_2"]), json!([false, true])]
    );
    assert!(heard[3].1.to_string().len() < request.to_string().len() / 2);
}
