//! Batches that are committed by an append, whose owner may have been replaced since.

use belay_orchestrator::replica::Bundle;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use crate::rig::{PATIENCE, Project, each, until};
use crate::runs::pass_on;
use crate::topics::client_config;

/// Writes a record as a former owner would, once it thaws.
fn write_late(p: &Project, topic: &str, payload: &[u8], commit: &str) {
    let producer: BaseProducer = client_config().create().unwrap();
    let topic = p.topic(topic);
    let headers = OwnedHeaders::new().insert(Header { key: "belay-commit-1", value: Some(commit) });
    producer.send(BaseRecord::<(), _>::to(&topic).payload(payload).headers(headers)).unwrap();
    producer.flush(PATIENCE).unwrap();
}

mod kafka {
    use super::*;

    #[test]
    fn a_former_owners_late_batch_and_late_task_have_no_effect() {
        let p = Project::on_kafka();
        p.write("belay.toml", "[kafka]\npartitions = 1\ntask_partitions = 1\n");
        p.agent("a", "echo", json!({}));
        p.chain(&[pass_on("a")]);
        p.run([json!({"id": "first"})]);
        p.stop();
        let orchestrator = p.node(&["--roles", "orchestrator"]);
        p.produce("w.in", &[], br#"{"id": "lost"}"#);
        let is_lost = |task: &serde_json::Value| task["attempt"]["run_id"] == "w:lost";
        until(|| p.consume("tasks.a", 1).iter().any(is_lost));
        let task = p.consume("tasks.a", 1).pop().unwrap().to_string();
        let shown = p.kcat("tasks.a").args(["-Ceq", "-o", "-1", "-f", "%h"]).output().unwrap();
        let headers = String::from_utf8(shown.stdout).unwrap();
        let commit = headers.strip_prefix("belay-commit-1=").expect("the batch was appended");
        let offset: i64 = commit.rsplit('.').next().unwrap().parse().unwrap();
        let shown =
            p.kcat("events").args(["-Ceq", "-c1", "-f", "%s", "-o", &offset.to_string()]).output();
        let batch = shown.unwrap().stdout;
        assert!(Bundle::open(&batch, offset).unwrap().len() > 1);

        // To the next owner, it is as if the task had never been sent.
        drop(orchestrator);
        p.delete_records("tasks.a", &[0]);
        assert_eq!(p.run([json!({"id": "lost"})]).code, 0);

        // The workers must remember the fence through a restart.
        p.stop();
        write_late(&p, "events", &batch, "");
        write_late(&p, "tasks.a", task.as_bytes(), commit);
        assert_eq!(p.run([json!({"id": "last"})]).code, 0);
        assert_eq!(each(&p.calls(), "/attempt"), json!([1, 2, 1]));
        assert_eq!(p.belay(&["verify"]).code, 0);
    }

    #[test]
    fn a_grant_is_in_no_transaction() {
        let p = Project::on_kafka();
        p.agent("a", "echo", json!({"effect": "irreversible"}));
        p.chain(&[pass_on("a")]);
        assert_eq!(p.run([json!({"id": "paid"})]).code, 0);
        let shown = p.kcat("controls").args(["-Ceq", "-f", "%h%s\n"]).output().unwrap();
        let shown = String::from_utf8(shown.stdout).unwrap();
        let grant = shown.lines().find(|record| record.contains(r#""grant""#)).unwrap();
        // Each record of a transaction has a tag among its headers.
        assert!(grant.starts_with('{'), "{grant}");
        assert_eq!(p.calls().len(), 1);
    }
}
