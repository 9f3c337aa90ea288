//! What a run's story tells of an agent beside its steps.

use belay_core::history::History;
use serde_json::json;

use super::rig::{Rig, project};

#[test]
fn a_story_has_refusals_notes_steers_and_the_cost_of_a_delegate() {
    let files = project("tools: [x, helper]");
    let mut rig = Rig::new(&files);
    rig.call(&[("nothing", json!({})), ("helper", json!({"q": "Why?"}))]);
    rig.reply(json!({"text": "Wear"}));
    rig.signal("steer", json!("Be brief"));
    rig.reply(json!({"text": ""}));

    let history = History::new(rig.in_memory.history(), Some(&files.plans["w"]));
    let agent = &json!(history.story(None).unwrap())["inside"][0];
    let refusal = "Error: there is no tool `nothing`; you have: x, helper";
    let note = "Your reply was empty. Call a tool, or give your answer.";
    let expected = json!([
        {"turn": 1, "kind": "refusal", "call": 0, "by": null, "text": refusal},
        {"turn": 2, "kind": "note", "call": null, "by": null, "text": note},
        {"turn": 2, "kind": "steer", "call": null, "by": "p", "text": "Be brief"},
    ]);
    assert_eq!(agent["remarks"], expected);
    assert_eq!(agent["total_usage"]["cost"], 0.75);
    assert_eq!(agent["inside"][1]["total_usage"]["cost"], 0.25);
}
