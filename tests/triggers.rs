//! Triggers on topics that others own, and the `publish` action.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::rig::{PATIENCE, Process, Project, each, until};
use crate::runs::pass_on;
use crate::topics::client_config;

/// Workflow `w`, which ends at once with its input.
pub fn mirror(p: &Project, triggers: Value) {
    let states = json!([{"name": "a", "end": "succeeded", "output": "${input}"}]);
    let workflow = json!({"name": "w", "version": 1, "initial_state": "a", "states": states, "triggers": triggers});
    p.write("workflows/w.yaml", workflow.to_string());
}

/// One field of each record, as sorted text.
pub fn sorted(records: &[Value], pointer: &str) -> String {
    let fields = each(records, pointer);
    let texts = fields.as_array().unwrap().iter().map(|it| it.to_string().replace('"', ""));
    let mut texts: Vec<_> = texts.collect();
    texts.sort();
    texts.join(" ")
}

fn until_read(node: &Process) {
    let listed = || node.ask("GET /v1/triggers", "");
    until(|| listed().as_array().unwrap().iter().all(|trigger| trigger["lag"] == 0));
}

#[test]
fn the_embedded_log_refuses_what_needs_kafka() {
    let p = Project::new();
    p.chain(&[json!({"publish": "out", "value": 1})]);
    p.workflow_keys(json!({"triggers": [{"name": "crm", "topic": "crm"}]}));
    p.plain(&["serve"]).assert_refused("crm");
    let line = p.run([json!({"id": 1})]).one();
    assert!(line.to_string().contains("needs the Kafka log"), "{line}");
    assert_eq!(line["waiting"][0]["error_code"], 891);
}

mod kafka {
    use super::*;

    #[test]
    fn each_committed_record_counts_once_while_topics_and_triggers_change() {
        let p = Project::on_kafka();
        let triggers = |name: &str| {
            let [all, new, late] = ["all", "new", "late"].map(|it| p.topic(it));
            json!([
                {"name": format!("{name}1"), "topic": all, "from": "beginning", "input": {"n": "${key}"}},
                {"name": format!("{name}2"), "topic": new, "when": "value.n != 'skip'"},
                {"name": format!("{name}3"), "topic": late},
            ])
        };
        mirror(&p, triggers("a"));
        p.create_topic("all", 1, &[("cleanup.policy", "compact")]);
        p.create_topic("new", 1, &[]);
        p.produce("all", &["-K:", "-Z"], b"kept:{}\ndeleted:\n");
        p.produce("new", &[], br#"{"n": "old"}"#);
        let producer: BaseProducer =
            client_config().set("transactional.id", p.topic("theirs")).create().unwrap();
        producer.init_transactions(PATIENCE).unwrap();
        let begin = |n: &str| {
            let topic = p.topic("new");
            let value = json!({"n": n}).to_string();
            producer.begin_transaction().unwrap();
            producer.send(BaseRecord::<str, _>::to(&topic).payload(&value)).unwrap();
            producer.flush(PATIENCE).unwrap();
        };
        begin("open");

        let node = p.node(&[]);
        until(|| node.http("GET /readyz", "", "").0 == 200);
        let problem = || node.ask("GET /v1/triggers", "")[2]["problem"].to_string();
        until(|| problem().contains("does not exist"));
        producer.commit_transaction(PATIENCE).unwrap();
        begin("aborted");
        producer.abort_transaction(PATIENCE).unwrap();
        p.produce("new", &[], b"{\"n\": \"skip\"}\nbroken\n{}\n{\"n\": \"after\"}\n");
        p.create_topic("late", 1, &[]);
        p.produce("late", &[], br#"{"n": "late"}"#);
        p.raise_partitions("new", 2);
        p.produce("new", &["-p1"], br#"{"n": "added"}"#);
        p.consume("w.out", 5);
        drop(node);

        mirror(&p, triggers("b"));
        p.produce("new", &[], br#"{"n": "meanwhile"}"#);
        let node = p.node(&[]);
        until_read(&node);
        assert_eq!(
            sorted(&p.consume("w.out", 6), "/output/n"),
            "added after kept late meanwhile open"
        );
        let rejected = p.consume("rejected", 2);
        assert_eq!(sorted(&rejected, "/original"), "broken {}");
        assert!(sorted(&rejected, "/reason").contains("trigger `a2` of `w`"), "{rejected:?}");
        assert!(node.ask("GET /v1/triggers", "")[1]["last_at_ms"].is_i64());
    }

    #[test]
    fn records_steer_runs_that_other_records_start_and_show_no_secret() {
        let p = Project::on_kafka();
        let [new, changes] = ["new", "changes"].map(|it| p.topic(it));
        p.chain(&[
            json!({"wait": "go"}),
            json!({"publish": p.topic("done"), "value": "${[input, steps.s0]}"}),
        ]);
        p.workflow_keys(json!({"sensitive": ["/card"], "triggers": [
            {"name": "new", "topic": new, "from": "beginning", "input": {"id": "${value.no}", "card": "${value.pan}"}},
            {"name": "moved", "topic": changes, "from": "beginning", "when": "has(value.city)",
                "run": "${key}", "amend": {"city": "${value.city}"}},
            {"name": "closed", "topic": changes, "from": "beginning", "when": "value == null",
                "run": "${key}", "signal": "go", "value": "${headers.why}"},
        ]}));
        ["new", "changes", "done"].iter().for_each(|topic| p.create_topic(topic, 1, &[]));
        p.produce("changes", &["-K:", "-Z", "-Hwhy=sold"], b"9:\n7:{\"city\": \"Bergen\"}\n7:\n");
        p.produce("new", &[], b"{\"pan\": \"4111-2222\"}\n{\"no\": 7, \"pan\": \"4111-1111\"}\n");
        p.serve();
        assert_eq!(
            p.consume("done", 1),
            [json!([{"id": 7, "card": "***", "city": "Bergen"}, "sold"])]
        );
        let rejected = p.consume("rejected", 2);
        assert_eq!(sorted(&rejected, "/source"), format!("{changes}[0]@0 {new}[0]@0"));
        assert!(!json!(rejected).to_string().contains("4111"), "{rejected:?}");
    }

    #[test]
    fn a_record_is_published_once_with_its_transition_through_crashes() {
        let p = Project::on_kafka();
        p.agent("a", "count", json!({}));
        let publish = |n| json!({"publish": p.topic("done"), "key": "${run.id}", "value": {"n": format!("${{input.id}}{n}")}, "headers": {"kind": n}});
        p.chain(&[publish("a"), pass_on("a"), publish("b")]);
        p.create_topic("done", 3, &[]);
        p.submit((0..150).map(|id| json!({"id": id, "n": 0})));
        for seen in [20, 80] {
            until(|| p.calls().len() >= seen);
            p.crash();
            p.serve();
        }
        p.consume("w.out", 150);
        let expected = (0..150).flat_map(|id| ["a", "b"].map(|n| json!({"n": format!("{id}{n}")})));
        assert_eq!(sorted(&p.consume("done", 300), "/n"), sorted(&Vec::from_iter(expected), "/n"));
        let shown = p.kcat("done").args(["-Ceq", "-f", "%k %h\n"]).output().unwrap().stdout;
        let shown = String::from_utf8(shown).unwrap();
        let is_it =
            |line: &str| line.starts_with("w:7 ") && line.contains("kind=b,traceparent=00-");
        assert!(shown.lines().any(is_it), "{shown}");
        assert_eq!(p.belay(&["replay", "w:7"]).code, 0);
        assert_eq!(p.consume("done", 300).len(), 300);
    }

    #[test]
    fn a_record_that_a_topic_would_refuse_fails_only_its_own_step() {
        let p = Project::on_kafka();
        p.create_topic("compacted", 1, &[("cleanup.policy", "compact")]);
        p.create_topic("small", 1, &[("max.message.bytes", "2000")]);
        let cases = [
            ("absent", "does not exist"),
            ("compacted", "key"),
            ("small", "bytes"),
            ("events", "only by Belay itself"),
        ];
        let branches = cases.map(|(name, _)| {
            (name.to_owned(), json!({"publish": p.topic(name), "value": "${input}"}))
        });
        p.chain(&[json!({"parallel": serde_json::Map::from_iter(branches)})]);
        let line = p.run([json!({"id": 1, "text": "x".repeat(3000)})]).one();
        let waiting = line["waiting"].as_array().unwrap();
        assert_eq!(each(waiting, "/error_code"), json!([891, 891, 891, 891]), "{line}");
        for (request, (topic, words)) in waiting.iter().zip(cases) {
            assert!(request["branch"] == topic && request.to_string().contains(words), "{request}");
        }
        p.create_topic("absent", 1, &[]);
        let request = waiting[0]["request_id"].as_str().unwrap();
        p.belay(&["resolve", "w:1", "--request", request, "--retry"]);
        assert_eq!(each(&p.consume("absent", 1), "/id"), json!([1]));
    }
}
