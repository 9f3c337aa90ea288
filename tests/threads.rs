//! Threads from end to end. On Kafka their runs are spread over both partitions.

use serde_json::{Value, json};

use crate::model::Model;
use crate::rig::{Project, each, until};

on_both_logs!(
    runs_of_a_thread_take_turns_through_a_crash,
    a_run_waits_behind_one_that_waits_for_a_person_until_that_is_cancelled,
    a_thread_outlives_its_node_with_its_secrets_and_goes_with_its_runs_history,
);

fn chat(p: &Project) {
    let agent = json!({"goal": "Goal ${input.id}.", "thread": "${input.of}", "tools": ["look"]});
    p.chain(&[json!({"agent": agent})]);
}

/// The model calls `look` once for each goal, and then answers with the number of goals it sees.
fn counting_model(p: &Project) -> Model {
    let model = Model::answering(|_, request| {
        let messages = request["messages"].as_array().unwrap();
        match messages.last().unwrap()["role"].as_str() {
            Some("tool") => json!(request.to_string().matches("Goal ").count().to_string()),
            _ => json!([["look", {}]]),
        }
    });
    model.serve(p, "default", "")
}

fn of(thread: &str, ids: std::ops::Range<u32>) -> impl Iterator<Item = Value> {
    ids.map(move |id| json!({"id": id, "of": thread}))
}

fn runs_of_a_thread_take_turns_through_a_crash(p: &Project) {
    let _model = counting_model(p);
    p.agent("look", "hold", json!({}));
    chat(p);
    p.submit(of("ann", 0..6).chain(of("bo", 6..7)));
    until(|| p.calls().len() == 2);
    p.crash();
    p.release();
    // Only the last run is named, so it must get the others moving.
    assert_eq!(p.run(of("ann", 5..6)).one()["status"], "succeeded");
    let answers = each(&p.run(of("ann", 0..6).chain(of("bo", 6..7))).lines(), "/output/answer");
    let mut answers: Vec<_> = answers.as_array().unwrap().iter().map(Value::as_str).collect();
    answers.sort();
    assert_eq!(answers, ["1", "1", "2", "3", "4", "5", "6"].map(Some));
    assert_eq!(p.belay(&["replay", "w:5"]).code, 0);
}

fn a_run_waits_behind_one_that_waits_for_a_person_until_that_is_cancelled(p: &Project) {
    let model = counting_model(p);
    p.agent("look", "echo", json!({"approval": "required"}));
    chat(p);
    assert_eq!(p.run(of("ann", 0..1)).one()["waiting"][0]["kind"], "approval");
    assert_eq!(each(&p.run(of("ann", 1..3)).lines(), "/status"), json!(["waiting", "waiting"]));
    assert_eq!(model.requests().len(), 1);
    p.serve();
    for run in ["w:1", "w:0"] {
        assert_eq!(p.belay(&["cancel", run]).one()["status"], "cancelled");
    }
    p.until_event("w:2", "RequestOpened");
    assert_eq!(p.belay(&["resolve", "w:2", "--approve"]).one()["output"]["answer"], "2");
    assert!(model.told(1).starts_with("The work on that goal was stopped"), "{}", model.told(1));
}

fn a_thread_outlives_its_node_with_its_secrets_and_goes_with_its_runs_history(p: &Project) {
    const SECRET: &str = "s3cr3t-session";
    p.storage_settings("");
    let model = Model::new(json!([[["look", {}]], "Done.", SECRET])).serve(p, "default", "");
    p.agent("look", "mint", json!({"sensitive": ["/session"]}));
    chat(p);
    assert_eq!(p.run(of("ann", 0..1)).code, 0);
    // These runs push the thread's records behind a snapshot.
    assert_eq!(p.run(of("bo", 10..18)).code, 0);
    if p.is_on_kafka() {
        p.stop();
        std::fs::remove_dir_all(p.path(".belay")).unwrap();
    }
    assert_eq!(p.run(of("ann", 1..2)).one()["output"]["answer"], "***");
    assert!(model.requests().last().unwrap().to_string().contains("Goal 0."));
    assert!(!p.belay(&["events", "w:1"]).out.contains(SECRET));

    p.storage_settings("summary_after = '0s'");
    let model = model.serve(p, "default", "");
    assert_eq!(p.belay(&["archive"]).code, 0);
    assert!(!String::from_utf8_lossy(&p.files_in(".belay").concat()).contains(SECRET));
    assert_eq!(p.run(of("ann", 2..3)).code, 0);
    assert!(!model.requests().last().unwrap().to_string().contains("Goal 0."));
}
