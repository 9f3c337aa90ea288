//! What the model is told of its replies and their calls.

use super::*;

#[test]
fn whatever_is_wrong_with_a_reply_goes_back_to_the_model() {
    let project = project("tools: [x], output_schema: {required: [code]}");
    let mut rig = Rig::new(&project);
    let call = |name, arguments| json!({"id": "same", "name": name, "arguments": arguments});
    for (reply, told) in [
        (
            json!({"calls": [call("pay", json!({})), call("a b", json!({}))]}),
            "no tool `pay`; you have: x",
        ),
        (json!({"calls": [call("x", json!("{\"q\": "))]}), "must be one JSON object (EOF"),
        (json!({"calls": [call("x", json!({}))], "end": "truncated"}), "cut off in this call"),
        (json!({"text": "{\"code\": 1}", "end": "truncated"}), "cut off for its length"),
        (json!({"text": "<think>{\"code\": 1}</think>"}), "was empty"),
        (json!({"text": "{}"}), "\"code\" is a required property"),
    ] {
        rig.reply(reply);
        assert!(rig.told().contains(told), "{}", rig.told());
    }
    let calls = rig.prompt().messages.into_iter().flat_map(|message| match message {
        Message::Assistant(reply) => reply.calls,
        _ => vec![],
    });
    let sent_back: Value = calls.map(|call| json!([call.id, call.name, call.arguments])).collect();
    let mended = json!([
        ["same", "pay", {}],
        ["t00001001", "unknown", {}],
        ["t00002000", "x", {}],
        ["t00003000", "x", {}]
    ]);
    assert_eq!(sent_back, mended);
    rig.reply(json!({"text": "{\"code\": 1}"}));
    let usage =
        json!({"steps": 7, "tokens": 700, "input_tokens": 630, "output_tokens": 70, "cost": 1.75});
    assert_eq!(rig.result(), json!({"answer": {"code": 1}, "usage": usage}));
}

#[test]
fn calls_run_together_but_take_turns_at_the_workspace() {
    let project = project("tools: [x, edit]");
    let mut rig = Rig::new(&project);
    rig.call(&[("edit", json!({})), ("edit", json!({})), ("x", json!({})), ("x", json!({}))]);
    assert_eq!(rig.in_flight(), ["edit", "x", "x"]);
    let changes = json!({"workspace": {"files": {"a.py": "1"}}});
    rig.report("x", Outcome::Error { code: 102, message: "worn".into() }, Value::Null);
    rig.report(
        "x",
        Outcome::Result { output: json!(4).into() },
        json!({"workspace": {"files": {"b": ""}}}),
    );
    rig.report("edit", Outcome::Result { output: json!("one").into() }, changes.clone());
    let second = rig.finish("edit", json!("two"));
    assert_eq!(second.workspace.unwrap().value(), &changes["workspace"]);
    assert_eq!(rig.told(), "one | two | Error 102 BROKEN: worn | 4");
}

#[test]
fn a_tools_outage_goes_to_a_person_and_the_model_never_hears_of_it() {
    let busy = || Outcome::Error { code: 101, message: "down".into() };
    for (tool, outcome) in
        [("x", busy()), ("supervisor", busy()), ("x", Outcome::Fault(Code::Crashed.error("")))]
    {
        let project = project("tools: [x, supervisor]");
        let mut rig = Rig::new(&project);
        rig.call(&[(tool, json!({}))]);
        rig.report("x", outcome, Value::Null);
        assert!(matches!(rig.waits_with(), Some(101 | 904)) && rig.tasks.is_empty());
        rig.resolve(Answer::Retry);
        rig.finish("x", json!("done"));
        assert!(!rig.told().contains("Error"), "{}", rig.told());
    }
}

#[test]
fn on_error_can_take_a_tools_outage() {
    let states = "
- {name: a, on_enter: {agent: {goal: Go, tools: [x]}}, end: succeeded, on_error: [{codes: [BUSY], target: z}]}
- {name: z, end: failed}";
    let contracts = vec![contract("x", json!({"max_retries": 0}))];
    let project = crate::project(contracts, vec![workflow("w", "", states)]).unwrap();
    let mut rig = Rig::new(&project);
    rig.call(&[("x", json!({}))]);
    rig.report("x", Outcome::Error { code: 101, message: "down".into() }, Value::Null);
    assert_eq!(rig.in_memory.run().line().error.unwrap().code, 101);
}

#[test]
fn a_loop_earns_a_warning_then_a_person_who_can_steer_and_retry() {
    let project = project("tools: [x]");
    let mut rig = Rig::new(&project);
    for turn in 1..=10 {
        assert_eq!(rig.told().contains("Warning"), turn > 6, "{turn}");
        rig.call(&[("x", json!({"side": turn % 2}))]);
        rig.finish("x", json!("same"));
    }
    assert_eq!(rig.waits_with(), Some(909));
    rig.signal("steer", json!("Try the valve"));
    rig.resolve(Answer::Retry);
    assert!(rig.told().ends_with("| Try the valve"));
    rig.signal("steer", json!("And the pump"));
    rig.reply(json!({"text": "too early"}));
    assert_eq!(rig.told(), "And the pump");
}

#[test]
fn polling_with_new_results_is_no_loop_and_ends_at_25_steps() {
    let project = project("tools: [x]");
    let mut rig = Rig::new(&project);
    for turn in 0..25 {
        rig.call(&[("x", json!({}))]);
        rig.finish("x", json!(turn));
    }
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0));
    rig.resolve(Answer::Output(json!("by hand").into()));
    assert_eq!(rig.result()["answer"], "by hand");
}

#[test]
fn a_workflow_tool_waits_its_turn_at_the_workspace_and_its_failure_goes_to_the_model() {
    let project = project("tools: [edit, editor]");
    let mut rig = Rig::new(&project);
    rig.call(&[("edit", json!({})), ("editor", json!({}))]);
    assert_eq!(rig.in_flight(), ["edit"]);
    rig.finish("edit", json!("one"));
    rig.finish("lock", json!({}));
    rig.report("edit", Outcome::Error { code: 102, message: "worn".into() }, Value::Null);
    rig.finish("undo", json!({}));
    assert_eq!(rig.told(), "one | Error 102 BROKEN: worn");
}

#[test]
fn a_doubt_goes_to_a_person_and_a_cancel_undoes_back_to_the_irreversible_turn() {
    let project = project("tools: [lock, pay]");
    let mut rig = Rig::new(&project);
    rig.call(&[("lock", json!({"room": 1}))]);
    rig.finish("lock", json!({}));
    rig.call(&[("lock", json!({"room": 2})), ("pay", json!({}))]);
    rig.finish("lock", json!({}));
    let attempt = rig.tasks[0].attempt.clone();
    rig.send(Command::Report(Report::new(attempt, Outcome::Claim { worker: "w".into() })));
    rig.report("pay", Outcome::Fault(Code::Timeout.error("")), Value::Null);
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(906), 0));
    rig.resolve(Answer::Output(json!("paid").into()));
    rig.send(Command::Cancel { by: "p".into(), reason: None });
    assert_eq!(rig.finish("undo", json!({})).input.value()["input"], json!({"room": 2}));
    assert!(rig.in_memory.run().has_ended());
}

#[test]
fn a_planner_plans_first_reflects_and_answers_only_when_its_goals_are_closed() {
    let project = project("tools: [x], mode: plan");
    let mut rig = Rig::new(&project);
    let plan =
        |status| ("plan", json!({"subgoals": [{"goal": "Find the leak", "status": status}]}));
    rig.call(&[("x", json!({}))]);
    assert_eq!(rig.told(), "Error: call `plan` first");
    rig.call(&[plan("open")]);
    for turn in 1..=5 {
        rig.call(&[("x", json!({}))]);
        rig.finish("x", json!(turn));
        assert_eq!(rig.told().contains("Reflect"), turn == 5);
    }
    rig.reply(json!({"text": "done"}));
    assert!(rig.told().contains("still open: Find the leak"));
    rig.call(&[plan("done")]);
    rig.reply(json!({"text": "done"}));
    assert_eq!(rig.result()["answer"], "done");
}

#[test]
fn an_amendment_keeps_the_replies_only_while_the_conversation_is_the_same() {
    let project =
        project("tools: [x, edit], budget: {steps: '${has(input.steps) ? input.steps : 9}'}");
    let mut rig = Rig::new(&project);
    rig.call(&[("x", json!({})), ("edit", json!({}))]);
    rig.finish("x", json!(1));
    rig.report(
        "edit",
        Outcome::Result { output: json!(2).into() },
        json!({"workspace": {"files": {"a": ""}}}),
    );
    rig.reply(json!({"text": "first"}));
    rig.send(Command::Amend { patch: json!({"steps": 5}).into(), by: "p".into() });
    assert_eq!(rig.finish("edit", json!(2)).workspace.unwrap().text(), "{}");
    assert_eq!((rig.tasks.len(), rig.in_memory.run().state()), (0, "z"));
    rig.send(Command::Amend { patch: json!({"n": 2}).into(), by: "p".into() });
    assert_eq!(rig.told(), "Mend 2");
}
