//! Budgets of steps, tokens, cost and time, also where several model calls run at once.

use belay_core::Status;

use super::*;

const AGENTS: &str =
    "{for_each: '${[1, 2, 3, 4]}', max_parallel: 4, do: {agent: {goal: g, tools: [x]}}}";
const JUDGES: &str = "{for_each: '${[1, 2, 3, 4, 5, 6]}', max_parallel: 6, do: {call: judge}}";
const MIXED: &str = "{parallel: {
    p: {call: judge}, q: {agent: {goal: g, tools: [judge, helper], budget: {tokens: 9000}}},
    r: {workflow: helper, input: {q: g}}, s: {call: judge}, t: {call: judge}, u: {call: judge}}}";

/// The agent has spent one step, 100 tokens and 0.25 on calling `supervisor`.
fn in_supervisor(project: &Catalog) -> Rig<'_> {
    let mut rig = Rig::new(project);
    rig.call(&[("supervisor", json!({}))]);
    rig
}

fn judge(rig: &mut Rig, outcome: Outcome) {
    let usage = json!({"usage": {"model": "m", "input_tokens": 100, "cost": 0.25}});
    rig.report("judge", outcome, usage);
}

fn verdict() -> Outcome {
    Outcome::Result { output: json!(1).into() }
}

#[track_caller]
#[test]
fn branches_together_make_no_more_model_calls_than_the_budget_pays_for() {
    for supervisor in [AGENTS, JUDGES, MIXED] {
        for budget in ["steps: 4", "tokens: 400", "cost: 1"] {
            let project =
                project_with(&format!("tools: [supervisor], budget: {{{budget}}}"), supervisor);
            let mut rig = in_supervisor(&project);
            let mut calls = 1;
            while let Some(task) = rig.tasks.last() {
                assert!(calls + rig.tasks.len() <= 4, "{budget} {supervisor}");
                let tokens_left = task.budget.as_ref().and_then(|left| left.tokens);
                assert!(
                    !budget.contains("tokens") || tokens_left == Some(400 - 100 * calls as i64)
                );
                match task.attempt.agent.as_str() {
                    "judge" => judge(&mut rig, verdict()),
                    _ => rig.reply(json!({"text": "done"})),
                }
                calls += 1;
            }
            assert_eq!((calls, rig.waits_with()), (4, Some(908)), "{budget} {supervisor}");
            assert_replays(&rig, &project);
        }
    }
}

#[test]
fn a_queued_call_needs_no_timer_and_goes_on_after_a_retry_and_a_restart() {
    let project = project_with("tools: [supervisor], budget: {tokens: 5000}", JUDGES);
    let mut rig = in_supervisor(&project);
    assert_eq!((rig.tasks.len(), rig.in_memory.run().next_due_ms()), (1, None));
    judge(&mut rig, Outcome::Error { code: 101, message: String::new() });
    assert_eq!((rig.tasks.len(), rig.in_memory.run().next_due_ms()), (0, Some(1000)));
    rig.pass(1);
    rig.tasks.clear();
    rig.send(Command::AbandonAttempts);
    assert_eq!(rig.in_memory.run().next_due_ms(), Some(0));
    rig.pass(0);
    for _ in 0..6 {
        assert_eq!(rig.in_flight(), ["judge"]);
        judge(&mut rig, verdict());
    }
    rig.reply(json!({"text": "done"}));
    assert_replays(&rig, &project);
    assert_eq!(rig.result()["usage"]["tokens"], 900);
}

#[test]
fn a_call_that_loses_a_race_is_a_step_too() {
    let race = "{join: any, parallel: {p: {call: judge}, q: {call: judge}}}";
    let project = project_with("tools: [supervisor], budget: {steps: 3}", race);
    let mut rig = in_supervisor(&project);
    judge(&mut rig, verdict());
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0));
    assert_replays(&rig, &project);
}

#[test]
fn time_stands_still_only_while_nothing_else_is_at_work() {
    let supervisor = "{parallel: {p: {call: ask}, q: {call: x}}}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut rig = in_supervisor(&project);
    rig.pass(7);
    rig.finish("x", json!({}));
    assert_eq!(rig.in_memory.run().status(), Status::Waiting);
    rig.pass(3600);
    rig.resolve(Answer::Approve);
    assert_eq!(rig.in_memory.run().next_due_ms(), Some(3_610_000));
    assert_replays(&rig, &project);
}

#[test]
fn at_the_deadline_a_workflow_is_stopped_and_undone() {
    let supervisor =
        "{parallel: {p: {call: ask}, q: {call: judge}, r: {sleep: 1d}, s: {call: lock}}}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut rig = in_supervisor(&project);
    rig.finish("lock", json!({}));
    rig.pass(10);
    assert_eq!(rig.in_flight(), ["undo"]);
    rig.finish("undo", json!({}));
    assert_eq!((rig.waits_with(), rig.in_memory.run().line().waiting.len()), (Some(908), 1));
    assert_replays(&rig, &project);
}

#[test]
fn a_workflow_that_has_begun_to_pay_may_finish_but_asks_no_model_until_a_person_allows_it() {
    let supervisor =
        "{call: pay}, transitions: [{target: b}]}\n- {name: b, on_enter: {call: judge}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut rig = in_supervisor(&project);
    rig.pass(10);
    rig.finish("pay", json!({}));
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0));
    rig.resolve(Answer::Retry);
    assert_eq!(rig.in_flight(), ["judge"]);
    assert_replays(&rig, &project);
}

#[test]
fn a_call_that_reports_no_tokens_is_a_step_too() {
    let supervisor = "{for_each: '${[1, 2, 3, 4, 5, 6]}', do: {call: judge}}";
    let project = project_with("tools: [supervisor], budget: {steps: 3}", supervisor);
    let mut rig = in_supervisor(&project);
    rig.report("judge", Outcome::Fault(belay_protocol::Code::Timeout.error("slow")), json!({}));
    rig.report("judge", verdict(), json!({}));
    rig.pass(60);
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0));
    assert_replays(&rig, &project);
}

#[test]
fn a_nested_agent_spends_its_callers_budget_and_a_retry_renews_it() {
    for (budget, left) in [
        ("tokens: 250", json!({"tokens": 50, "cost": null})),
        ("cost: 0.75", json!({"tokens": null, "cost": 0.25})),
        ("steps: 3", json!(null)),
    ] {
        let project = project(&format!("tools: [helper], budget: {{{budget}}}"));
        let mut rig = Rig::new(&project);
        rig.call(&[("helper", json!({"q": "Look"}))]);
        assert_eq!(rig.told(), "Look");
        for turn in 0..2 {
            assert!(turn == 0 || json!(rig.tasks[0].budget) == left);
            rig.call(&[("x", json!({}))]);
            rig.finish("x", json!(turn));
        }
        assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0), "{budget}");
        rig.resolve(Answer::Retry);
        assert!(rig.told().starts_with("Error 908"));
        rig.reply(json!({"text": "done"}));
        assert_eq!(rig.result()["usage"]["tokens"], 400);
    }
}

#[test]
fn tools_that_call_a_model_share_what_is_left_and_stop_when_it_is_spent() {
    for (budget, at_once) in [("tokens: 300", 1), ("steps: 3", 2)] {
        let project = project(&format!("tools: [judge], budget: {{{budget}}}"));
        let mut rig = Rig::new(&project);
        rig.call(&vec![("judge", json!({})); 5]);
        assert_eq!(rig.tasks.len(), at_once);
        for _ in 0..2 {
            let usage = json!({"usage": {"model": "m", "input_tokens": 100}});
            rig.report("judge", Outcome::Result { output: json!(1).into() }, usage);
        }
        assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0), "{budget}");
    }
}

#[test]
fn time_stands_still_for_people_and_then_cuts_off_what_is_safe_to() {
    let project = project("tools: [ask, x, pay], budget: {time: 10s}");
    let mut rig = Rig::new(&project);
    rig.pass(4);
    rig.call(&[("ask", json!({}))]);
    rig.pass(3600);
    rig.resolve(Answer::Reject);
    rig.pass(5);
    rig.call(&[("x", json!({})), ("pay", json!({}))]);
    assert_eq!(rig.in_memory.run().next_due_ms(), Some(3_610_000));
    rig.pass(1);
    assert_eq!((rig.in_flight(), rig.in_memory.run().next_due_ms()), (vec!["pay"], None));
    rig.finish("pay", json!("paid"));
    assert_eq!(rig.waits_with(), Some(908));
    rig.pass(3600);
    rig.resolve(Answer::Retry);
    assert!(rig.told().ends_with("budget of 10s | paid"), "{}", rig.told());
    rig.pass(10);
    assert_eq!((rig.waits_with(), rig.tasks.len()), (Some(908), 0));
}
