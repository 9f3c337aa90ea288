//! Budgets, where an agent's tool is a workflow that does several things at once.

use belay_core::Status;
use belay_core::history::History;

use super::*;

const THINKERS: &str =
    "{for_each: '${[1, 2, 3, 4]}', max_parallel: 4, do: {agent: {goal: g, tools: [x]}}}";
const JUDGES: &str = "{for_each: '${[1, 2, 3, 4, 5, 6]}', max_parallel: 6, do: {call: judge}}";
const MIXED: &str = "{parallel: {
    p: {call: judge}, q: {agent: {goal: g, tools: [judge, helper], budget: {tokens: 9000}}},
    r: {workflow: helper, input: {q: g}}, s: {call: judge}, t: {call: judge}, u: {call: judge}}}";

/// The agent has spent one step, 100 tokens and 0.25 on calling `supervisor`.
fn with_crew(project: &Catalog) -> Stage<'_> {
    let mut stage = Stage::new(project);
    stage.call(&[("supervisor", json!({}))]);
    stage
}

fn judge(stage: &mut Stage, outcome: Outcome) {
    let usage = json!({"usage": {"model": "m", "input_tokens": 100, "cost": 0.25}});
    stage.report("judge", outcome, usage);
}

fn verdict() -> Outcome {
    Outcome::Result { output: json!(1).into() }
}

#[track_caller]
fn assert_replays(stage: &Stage, project: &Catalog) {
    let plan = Some(&*project.plans["w"]);
    let difference = History::new(stage.rehearsal.history(), plan).replay(plan);
    assert!(difference.is_none(), "{difference:?}");
}

#[test]
fn branches_together_make_no_more_model_calls_than_the_budget_pays_for() {
    for supervisor in [THINKERS, JUDGES, MIXED] {
        for budget in ["steps: 4", "tokens: 400", "cost: 1"] {
            let project =
                project_with(&format!("tools: [supervisor], budget: {{{budget}}}"), supervisor);
            let mut stage = with_crew(&project);
            let mut calls = 1;
            while let Some(task) = stage.tasks.last() {
                assert!(calls + stage.tasks.len() <= 4, "{budget} {supervisor}");
                let tokens_left = task.budget.as_ref().and_then(|left| left.tokens);
                assert!(
                    !budget.contains("tokens") || tokens_left == Some(400 - 100 * calls as i64)
                );
                match task.attempt.agent.as_str() {
                    "judge" => judge(&mut stage, verdict()),
                    _ => stage.reply(json!({"text": "done"})),
                }
                calls += 1;
            }
            assert_eq!((calls, stage.waits_with()), (4, Some(908)), "{budget} {supervisor}");
            assert_replays(&stage, &project);
        }
    }
}

#[test]
fn a_queued_call_needs_no_timer_and_goes_on_after_a_retry_and_a_restart() {
    let project = project_with("tools: [supervisor], budget: {tokens: 5000}", JUDGES);
    let mut stage = with_crew(&project);
    assert_eq!((stage.tasks.len(), stage.rehearsal.run().next_due_ms()), (1, None));
    judge(&mut stage, Outcome::Error { code: 101, message: String::new() });
    assert_eq!((stage.tasks.len(), stage.rehearsal.run().next_due_ms()), (0, Some(1000)));
    stage.pass(1);
    stage.tasks.clear();
    stage.send(Command::AbandonAttempts);
    assert_eq!(stage.rehearsal.run().next_due_ms(), Some(0));
    stage.pass(0);
    for _ in 0..6 {
        assert_eq!(stage.in_flight(), ["judge"]);
        judge(&mut stage, verdict());
    }
    stage.reply(json!({"text": "done"}));
    assert_replays(&stage, &project);
    assert_eq!(stage.result()["usage"]["tokens"], 900);
}

#[test]
fn a_call_that_loses_a_race_is_a_step_too() {
    let race = "{join: any, parallel: {p: {call: judge}, q: {call: judge}}}";
    let project = project_with("tools: [supervisor], budget: {steps: 3}", race);
    let mut stage = with_crew(&project);
    judge(&mut stage, verdict());
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0));
    assert_replays(&stage, &project);
}

#[test]
fn time_stands_still_only_while_nothing_else_is_at_work() {
    let supervisor = "{parallel: {p: {call: ask}, q: {call: x}}}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut stage = with_crew(&project);
    stage.pass(7);
    stage.finish("x", json!({}));
    assert_eq!(stage.rehearsal.run().status(), Status::Waiting);
    stage.pass(3600);
    stage.resolve(Answer::Approve);
    assert_eq!(stage.rehearsal.run().next_due_ms(), Some(3_610_000));
    assert_replays(&stage, &project);
}

#[test]
fn at_the_deadline_a_workflow_is_stopped_and_undone() {
    let supervisor =
        "{parallel: {p: {call: ask}, q: {call: judge}, r: {sleep: 1d}, s: {call: lock}}}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut stage = with_crew(&project);
    stage.finish("lock", json!({}));
    stage.pass(10);
    assert_eq!(stage.in_flight(), ["undo"]);
    stage.finish("undo", json!({}));
    assert_eq!((stage.waits_with(), stage.rehearsal.run().line().waiting.len()), (Some(908), 1));
    assert_replays(&stage, &project);
}

#[test]
fn a_workflow_that_has_begun_to_pay_may_finish_but_asks_no_model_until_a_person_allows_it() {
    let supervisor =
        "{call: pay}, transitions: [{target: b}]}\n- {name: b, on_enter: {call: judge}";
    let project = project_with("tools: [supervisor], budget: {time: 10s}", supervisor);
    let mut stage = with_crew(&project);
    stage.pass(10);
    stage.finish("pay", json!({}));
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0));
    stage.resolve(Answer::Retry);
    assert_eq!(stage.in_flight(), ["judge"]);
    assert_replays(&stage, &project);
}

#[test]
fn a_call_that_reports_no_tokens_is_a_step_too() {
    let supervisor = "{for_each: '${[1, 2, 3, 4, 5, 6]}', do: {call: judge}}";
    let project = project_with("tools: [supervisor], budget: {steps: 3}", supervisor);
    let mut stage = with_crew(&project);
    stage.report("judge", Outcome::Fault(belay_protocol::Code::Timeout.error("slow")), json!({}));
    stage.report("judge", verdict(), json!({}));
    stage.pass(60);
    assert_eq!((stage.waits_with(), stage.tasks.len()), (Some(908), 0));
    assert_replays(&stage, &project);
}
