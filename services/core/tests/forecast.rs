//! What a run says it will undo, before a person cancels it or answers it.

use belay_core::history::{Assumption, ForecastError, History, RemainingEffect};
use belay_core::{Answer, AnswerKind, Command};
use belay_protocol::{Code, Outcome};
use belay_spec::Catalog;
use serde_json::json;

use crate::safety::{Driver, project};

const BOOKING: &str = "
- {name: a, on_enter: {call: lock}, transitions: [{target: b}]}
- {name: b, on_enter: {call: pay}, transitions: [{target: c}]}
- {name: c, on_enter: {call: lock}, transitions: [{target: d}]}
- {name: d, on_enter: {call: lock}, transitions: [{target: e}]}
- {name: e, on_enter: {wait: end}, end: succeeded}";

fn answer(answer: AnswerKind) -> Option<Assumption> {
    Some(Assumption::Answer { request: None, answer })
}

fn cancel(run: &mut Driver) {
    run.send(Command::Cancel { by: "p".into(), reason: None }).unwrap();
}

/// Gives the ending, and the states that are undone, to undo, perhaps to undo and not undone.
fn forecast(run: &Driver, files: &Catalog, assumed: Option<Assumption>) -> String {
    let history = History::new(run.in_memory.history(), Some(&files.plans["w"]));
    let it = history.forecast(assumed.as_ref()).unwrap();
    let state = |it: &RemainingEffect| it.state.clone() + if it.uncertain { "?" } else { "" };
    let lists = [it.undone, it.to_undo, it.may_undo, it.not_undone];
    let lists = lists.map(|list| list.iter().map(state).collect::<String>());
    format!("{}: {}", it.ends_as.map_or("goes on", |status| status.name()), lists.join("|"))
}

#[test]
fn a_payment_keeps_the_steps_before_it_and_a_failed_undo_can_be_skipped() {
    let files = project("", BOOKING);
    let mut run = Driver::start(&files, json!({"id": 1}));
    run.finish(json!({}));
    let cancelling = Some(Assumption::Cancel);
    assert_eq!(forecast(&run, &files, cancelling.clone()), "cancelled: |a||");
    (0..3).for_each(|_| drop(run.finish(json!({}))));
    assert_eq!(forecast(&run, &files, None), "goes on: |||");
    assert_eq!(forecast(&run, &files, cancelling), "cancelled: |cd||ab");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Fail)), "failed: |cd||ab");

    cancel(&mut run);
    let undo = run.tasks.remove(0);
    run.report(&undo, Outcome::Error { code: 102, message: "no".into() });
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Retry)), "cancelled: |cd||ab");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Output)), "cancelled: |cd||ab");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Fail)), "cancelled: |c||abd");
    let history = History::new(run.in_memory.history(), Some(&files.plans["w"]));
    let refused = history.forecast(answer(AnswerKind::Approve).as_ref());
    assert!(matches!(refused, Err(ForecastError::Refused(_))), "{refused:?}");

    run.resolve(Answer::Fail);
    run.finish(json!({}));
    assert_eq!(forecast(&run, &files, None), "cancelled: c|||abd");
}

#[test]
fn a_payment_in_flight_or_in_doubt_leaves_it_open_whether_earlier_steps_are_undone() {
    let files = project("", BOOKING);
    let mut run = Driver::start(&files, json!({"id": 1}));
    run.finish(json!({}));
    let pay = run.begin();
    assert_eq!(forecast(&run, &files, Some(Assumption::Cancel)), "cancelled: ||a|b?");
    run.report(&pay, Outcome::Fault(Code::Crashed.error("gone")));
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Retry)), "goes on: |||");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Fail)), "failed: |a||b?");

    cancel(&mut run);
    assert_eq!(forecast(&run, &files, None), "cancelled: ||a|b?");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Output)), "cancelled: |||ab");
    assert_eq!(forecast(&run, &files, answer(AnswerKind::Retry)), "cancelled: |a||");
    run.resolve(Answer::Retry);
    assert_eq!(run.agents(), ["undo"]);
    run.finish(json!({}));
    assert_eq!(forecast(&run, &files, None), "cancelled: a|||");
}
