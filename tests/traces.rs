//! One trace for a run, as a collector receives it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;

use nix::sys::signal::Signal::SIGTERM;
use serde_json::{Value, json};

use crate::collector::{Collector, Span};
use crate::listener::Listener;
use crate::model::{self, Model};
use crate::rig::{Process, Project, json_lines, until};

on_both_logs!(without_export_a_trace_still_reaches_agents_and_logs_and_survives_a_crash);

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

fn sent(flags: &str) -> String {
    format!("00-{TRACE}-{CALLER}-{flags}")
}

fn one_step(p: &Project) {
    p.agent("a", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
}

fn given_to_agents(p: &Project, run: &str) -> Vec<String> {
    let calls = p.calls().into_iter().filter(|call| call["run_id"] == run);
    calls.map(|call| call["traceparent"].as_str().unwrap().to_owned()).collect()
}

fn post(node: &Process, traceparent: &str, input: Value) {
    let header = format!("traceparent: {traceparent}\r\n");
    let body = input.to_string();
    assert_eq!(node.http("POST /v1/workflows/w/runs?wait=true", &header, &body).0, 200);
}

/// The spans make one tree, and each call's `traceparent` is an agent span in it.
#[track_caller]
fn assert_whole(p: &Project, spans: &[Span], root: &str, under: &str) {
    let ids: BTreeSet<_> = spans.iter().map(|span| &span.id).collect();
    assert_eq!(ids.len(), spans.len(), "{spans:#?}");
    let roots = spans.iter().filter(|span| !ids.contains(&span.parent));
    assert!(roots.map(|it| (&*it.name, &*it.parent)).eq([(root, under)]), "{spans:#?}");
    assert!(spans.iter().all(|span| span.trace == spans[0].trace), "{spans:#?}");

    let of_agents = spans.iter().filter(|span| span.name.starts_with("agent "));
    for span in of_agents.clone() {
        let parent = spans.iter().find(|it| it.id == span.parent).unwrap();
        assert!(parent.name.starts_with("orchestrator "), "{spans:#?}");
    }
    let exported: BTreeSet<_> =
        of_agents.map(|it| format!("00-{}-{}-01", it.trace, it.id)).collect();
    let given = given_to_agents(p, &spans[0].attributes["belay.run_id"]);
    assert_eq!(exported, BTreeSet::from_iter(given));
}

#[test]
fn run_continues_the_callers_trace_and_sends_it_all_before_it_exits() {
    let p = Project::new();
    let collector = Collector::new();
    let private = json!({"max_retries": 0, "fallback": ["b"], "sensitive": ["/log"]});
    p.agent("a", "fail:101", private);
    p.agent("b", "echo", json!({}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    p.inputs([1, 2].map(|id| json!({"id": id, "log": "hunter2-secret"})));
    let mut command = collector.watch(p.command(&["run", "w", "in.jsonl"]), "");
    command.env("TRACEPARENT", sent("01")).env("OTEL_BSP_SCHEDULE_DELAY", "600000");
    assert_eq!(p.spawn(command).wait(), Some(0));

    let all = collector.spans();
    assert_eq!(BTreeSet::from_iter(all.iter().map(|span| &span.id)).len(), 14, "{all:#?}");
    let spans = collector.spans_of("w:1", 0);
    assert_eq!(
        spans.iter().map(|span| &*span.name).collect::<Vec<_>>().join(", "),
        "agent a, agent b, intake w, orchestrator report, orchestrator report, orchestrator start, run w"
    );
    assert_whole(&p, &spans, "intake w", CALLER);
    let failed = &spans[0].attributes;
    assert_eq!(
        [&spans[0].trace, &failed["error.type"], &failed["service.name"]],
        [TRACE, "101", "belay"]
    );
    assert!(spans.iter().any(|span| span.events == ["AttemptFailed", "FallbackTaken"]));
    assert!(!collector.has_heard("hunter2") && !collector.has_heard("as the test asked"));
    assert!(p.plain(&["show", "w:1"]).out.contains(TRACE));
}

#[test]
fn a_trace_crosses_kafka_between_separate_nodes() {
    let p = Project::on_kafka();
    let collector = Collector::new();
    one_step(&p);
    // Its claim, like a heartbeat, must add no span.
    p.agent("a", "echo", json!({"effect": "irreversible"}));
    let mut nodes = ["api", "orchestrator", "worker"].map(|role| {
        let serve = ["serve", "--listen", "127.0.0.1:0", "--roles", role, "--data", role];
        let mut command = collector.watch(p.command(&serve), role);
        command.env("OTEL_BSP_SCHEDULE_DELAY", "50");
        let node = p.spawn(command);
        node.address();
        node
    });
    post(&nodes[0], &sent("01"), json!({"id": "http"}));
    post(&nodes[0], &sent("00"), json!({"id": "unsampled"}));
    post(&nodes[0], &sent("01").to_uppercase(), json!({"id": "malformed"}));
    p.write("record", r#"{"id": "topic"}"#);
    let mut kcat = p.kcat("w.in");
    kcat.args(["-P", "-H", &format!("traceparent={}", sent("01")), "-H"]);
    kcat.arg(OsStr::from_bytes(b"not\xfftext=1")).arg(p.path("record"));
    assert!(kcat.status().unwrap().success());

    for (run, door, under) in
        [("w:http", "api", CALLER), ("w:topic", "orchestrator", CALLER), ("w:malformed", "api", "")]
    {
        let spans = collector.spans_of(run, 5);
        let makers = spans.iter().map(|span| (&*span.name, &*span.attributes["service.name"]));
        assert_eq!(
            makers.collect::<Vec<_>>(),
            [
                ("agent a", "worker"),
                ("intake w", door),
                ("orchestrator report", "orchestrator"),
                ("orchestrator start", "orchestrator"),
                ("run w", "orchestrator"),
            ]
        );
        assert_whole(&p, &spans, "intake w", under);
        assert_eq!(spans[0].trace == TRACE, !under.is_empty());
        until(|| nodes[0].http(&format!("GET /v1/runs/{run}"), "", "").1.contains(&spans[0].trace));
    }
    for node in &mut nodes {
        node.signal(SIGTERM);
        assert_eq!(node.wait(), Some(0));
    }
    let given = given_to_agents(&p, "w:unsampled").concat();
    assert!(given.contains(TRACE) && given.ends_with("-00") && !collector.has_heard("w:unsampled"));
}

fn without_export_a_trace_still_reaches_agents_and_logs_and_survives_a_crash(p: &Project) {
    p.agent("a", "down-unless:mended", json!({"max_retries": 0}));
    p.chain(&[json!({"call": "a", "input": "${input}"})]);
    let node = p.node(&[]);
    p.inputs([json!({"id": 1, "log": "a word"})]);
    let mut command = p.command(&["run", "w", "in.jsonl"]);
    command.env("TRACEPARENT", sent("01"));
    assert_eq!(p.spawn(command).wait(), Some(3));
    for words in ["an attempt failed", "a run waits for a person"] {
        until(|| node.log().contains(words));
        let line = json_lines(&node.log()).into_iter().find(|it| it["message"] == words).unwrap();
        assert_eq!([&line["run_id"], &line["trace_id"]], ["w:1", TRACE]);
    }
    drop(node);

    p.write("mended", "");
    assert_eq!(p.belay(&["resolve", "w:1", "--retry"]).one()["status"], "succeeded");
    let given = BTreeSet::from_iter(given_to_agents(p, "w:1"));
    assert!(given.len() == 2 && given.iter().all(|it| it.contains(TRACE) && !it.contains(CALLER)));
    assert_eq!(p.belay(&["replay", "w:1"]).one()["same"], true);
    assert_eq!(p.belay(&["verify"]).code, 0);

    p.run([json!({"id": 2})]);
    assert!(!p.belay(&["events", "w:2"]).out.contains("TraceJoined"));
}

#[test]
fn what_an_agent_prints_during_a_call_is_logged_with_its_run_and_trace() {
    let p = Project::new();
    one_step(&p);
    let node = p.node(&[]);
    let header = format!("traceparent: {}\r\n", sent("01"));
    node.http("POST /v1/workflows/w/runs", &header, r#"{"id": 1, "log": "hm", "do": "hold"}"#);
    let line = || json_lines(&node.log()).into_iter().find(|line| line["line"] == "hm 1");
    until(|| line().is_some());
    assert_eq!([&line().unwrap()["run_id"], &line().unwrap()["trace_id"]], ["w:1", TRACE]);
}

#[test]
fn the_sampler_decides_for_runs_that_were_submitted_without_export() {
    for (sampler, is_sampled) in [("always_on", true), ("always_off", false)] {
        let p = Project::new();
        let collector = Collector::new();
        one_step(&p);
        p.inputs([json!({"id": "early"})]);
        assert_eq!(p.plain(&["submit", "w", "in.jsonl"]).code, 0);
        p.inputs(["early", "late"].map(|id| json!({"id": id})));
        let mut command = collector.watch(p.command(&["run", "w", "in.jsonl"]), "");
        command.env("OTEL_TRACES_SAMPLER", sampler);
        assert_eq!(p.spawn(command).wait(), Some(0));
        for run in ["w:early", "w:late"] {
            let given = given_to_agents(&p, run).concat();
            let is_exported = collector.spans().iter().any(|span| given.contains(&span.id));
            assert_eq!([given.ends_with("-01"), is_exported], [is_sampled; 2], "{run}");
        }
        assert_eq!(collector.spans().is_empty(), !is_sampled);
    }
}

#[test]
fn a_collector_that_never_answers_and_a_wrong_setting_hold_up_no_run() {
    let p = Project::new();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    one_step(&p);
    for (protocol, words) in [("http/protobuf", "succeeded"), ("grpc", "no traces are exported")] {
        p.inputs((0..40).map(|n| json!({"id": format!("{protocol}{n}")})));
        let mut command = p.command(&["run", "w", "in.jsonl"]);
        command.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*format!("http://{}", mute.local_addr().unwrap())),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            // Longer than the test's patience.
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "4"),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        let mut run = p.spawn(command);
        assert!(run.wait() == Some(0) && run.log().contains(words), "{}", run.log());
    }
}

#[test]
fn models_and_web_services_get_the_trace() {
    let p = Project::new();
    let service = Listener::new(&[("200 OK", "{}")]);
    let model = Model::new(json!(["Done"])).serve(&p, "default", "");
    p.agent("a", "", json!({"run": {"command": null, "http": {"url": service.url}}}));
    p.chain(&[json!({"call": "a"}), model::agent(&[])]);
    post(&p.node(&[]), &sent("01"), json!({"id": 1}));
    for (head, _) in [&service.heard()[0], &model.0.heard()[0]] {
        assert_eq!(head.matches(&format!("traceparent: 00-{TRACE}-")).count(), 1, "{head}");
    }
}

#[test]
fn an_agents_spans_follow_the_conventions_for_generative_ai() {
    let p = Project::new();
    let collector = Collector::new();
    let _model = Model::new(json!([[["look", {}]], "Done"])).serve(&p, "default", "");
    p.agent("look", "echo", json!({}));
    p.chain(&[json!({"agent": {"goal": "g", "tools": ["look"], "thread": "of-ann"}})]);
    p.inputs([json!({"id": 1})]);
    let run = collector.watch(p.command(&["run", "w", "in.jsonl"]), "belay");
    assert_eq!(p.spawn(run).wait(), Some(0));

    let spans = collector.spans();
    let agent = spans.iter().find(|span| span.name == "invoke_agent w.s0").unwrap();
    let inside: Vec<_> = spans.iter().filter(|span| span.parent == agent.id).collect();
    assert!(inside.iter().map(|it| &it.name).eq(["chat m", "execute_tool look", "chat m"]));
    for (span, name, value) in [
        (agent, "gen_ai.agent.name", "w.s0"),
        (inside[0], "gen_ai.operation.name", "chat"),
        (inside[0], "gen_ai.provider.name", "openai"),
        (inside[0], "gen_ai.request.model", "m"),
        (inside[1], "gen_ai.tool.name", "look"),
    ] {
        assert_eq!(span.attributes[name], value);
    }
    assert!(agent.attributes.contains_key("gen_ai.conversation.id"));
    assert!(!collector.has_heard("of-ann"));
}
