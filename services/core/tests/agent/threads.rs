//! How one `agent` action continues the conversation of another. The queue has tests of its own.

use belay_core::ForkRequest;

use super::*;

/// Each signal `say` is a goal for an agent on one thread. The agent's errors are passed over.
fn chat() -> Catalog {
    let states = "
- {name: a, on_enter: {wait: say}, transitions: [{target: b}]}
- name: b
  on_enter: {agent: {goal: '${steps.a}', thread: 'of ${input.n}', tools: [x], budget: {steps: 2}}}
  transitions: [{cond: result.answer == 'Bye', target: z}, {target: a}]
  on_error: [{codes: [908, 917], target: a}]
- {name: z, end: succeeded}";
    let workflows = vec![workflow("w", "max_steps: 500", states)];
    crate::project(vec![contract("x", json!({}))], workflows).unwrap()
}

fn shown(rig: &Rig) -> String {
    json!(rig.prompt()).to_string()
}

#[test]
fn the_next_goal_follows_the_last_answer_and_the_run_replays() {
    let project = chat();
    let mut rig = Rig::new(&project);
    rig.signal("say", json!("Where is it?"));
    rig.call(&[("x", json!({}))]);
    rig.finish("x", json!("shipped"));
    let before = rig.prompt().messages;
    rig.reply(json!({"text": "On its way."}));
    rig.signal("steer", json!("Be brief"));
    rig.signal("say", json!("Sure?"));
    assert!(rig.prompt().messages.starts_with(&before) && shown(&rig).contains("On its way."));
    assert_eq!(rig.told(), "Sure?\n\nBe brief");
    rig.reply(json!({"text": "Bye"}));
    assert_replays(&rig, &project);
}

#[test]
fn a_failed_goal_is_remembered_only_if_it_led_to_a_call() {
    let project = chat();
    let mut rig = Rig::new(&project);
    rig.signal("say", json!("Forbidden"));
    rig.report(MODEL_AGENT, Outcome::Fault(Code::ModelRefused.error("no")), Value::Null);
    rig.signal("say", json!("Refund it"));
    for turn in 0..2 {
        rig.call(&[("x", json!({}))]);
        rig.finish("x", json!(format!("refund {turn}")));
    }
    rig.signal("say", json!("Done?"));
    assert!(rig.told().starts_with("refund 1 | The work on that goal was stopped"));
    assert!(!shown(&rig).contains("Forbidden"));
}

#[test]
fn a_long_thread_stays_in_the_window_and_keeps_the_latest_goal_whole() {
    let project = chat();
    let mut rig = Rig::new(&project);
    for number in 0..30 {
        let goal = format!("Goal {number} {}", "word ".repeat(100));
        rig.signal("say", json!(goal));
        assert!(rig.told() == goal && shown(&rig).len() <= 6600, "{}", shown(&rig));
        rig.reply(json!({"text": "answer ".repeat(50), "prompt_tokens_max": 2000}));
    }
    rig.signal("say", json!("Last"));
    assert!(shown(&rig).contains("this earlier goal: Goal 2") && !shown(&rig).contains("Goal 0"));
}

#[test]
fn a_fork_continues_a_copy_of_what_its_source_began_with() {
    let project = chat();
    let mut rig = Rig::new(&project);
    rig.signal("say", json!("First"));
    rig.reply(json!({"text": "One."}));
    rig.signal("say", json!("Second"));
    let request = ForkRequest { id: "fork".into(), ..ForkRequest::default() };
    let (fork, effects) = rig.in_memory.fork(&project.plans["w"], &request).unwrap();
    let fork = Rig::of(fork, effects);
    assert_eq!(fork.prompt(), rig.prompt());
    let copies = json!(fork.in_memory.history()).to_string().matches("\"is_copy\":true").count();
    assert_eq!(copies, 2);
    assert_replays(&fork, &project);
}

#[test]
fn a_thread_without_a_name_is_an_error() {
    let project = project("thread: '${input.n == 1 ? null : \"a\"}'");
    assert_eq!(Rig::new(&project).waits_with(), Some(910));
}
