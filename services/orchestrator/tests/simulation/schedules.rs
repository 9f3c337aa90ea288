//! A schedule whose runs publish records, and the invariants of both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use belay_authoring::check::{SourceFile, Sources, check};
use belay_core::schedule::{ScheduleState, Uptime};
use belay_core::{Command, Fact, Work};
use belay_orchestrator::replica::Stream;
use belay_orchestrator::replica::records::{LogRecord, versioned};
use belay_orchestrator::{Envelope, Message};
use belay_protocol::Millis;
use belay_spec::Catalog;
use belay_spec::trigger::write_time;
use belay_store::Store;

use crate::broker::{Broker, Transaction};
use crate::invariants::events;

const EVERY_MS: Millis = 20_000;
/// If the brokers refuse the first record of a pair, the second is stopped before it is written.
const WORKFLOW: &str = r#"
name: timed
version: 1
triggers: [{name: often, cron: "*/20 * * * * *", missed: all}]
initial_state: pair
states:
  - name: pair
    on_enter:
      parallel: {a: {publish: t, value: "${run.id} a"}, b: {publish: t, value: "${run.id} b"}}
    transitions: [{target: nap}]
    on_error: [{target: nap}]
  - {name: nap, on_enter: {sleep: 1s}, transitions: [{target: last}]}
  - {name: last, on_enter: {publish: t, value: "${run.id} last"}, end: succeeded, on_error: [{target: lost}]}
  - {name: lost, end: failed}
"#;

static PROJECT: LazyLock<Catalog> = LazyLock::new(|| {
    let workflows = vec![SourceFile { path: "workflows/timed.yaml".into(), text: WORKFLOW.into() }];
    check(&Sources { contracts: Vec::new(), workflows }, None, &[]).unwrap()
});

pub fn define(broker: &Broker) {
    broker.send_command(versioned(&Message::Define(PROJECT.plans["timed"].definition().clone())));
}

/// Sends the update that a node would, from a store that may lag and by a clock that may be wrong.
pub fn send_update(broker: &Broker, store: &Store, now_ms: Millis) {
    let id = ScheduleState::id_of("timed");
    let uptime = Uptime { since_ms: 0, now_ms };
    let schedules = &PROJECT.triggers["timed"].schedules;
    let state = store.schedule_state(&id).unwrap();
    if let Some(update) = state.update(&PROJECT.plans["timed"], schedules, uptime) {
        let envelope = Envelope::new(id, Command::Schedule(Box::new(update)));
        broker.send_command(versioned(&Message::from(envelope)));
    }
}

/// Whether each run that the schedule has sent a start for has ended.
pub fn is_done(broker: &Broker) -> bool {
    let log = broker.committed.borrow();
    starts(&log).len() <= results(&log).len()
}

pub fn check_invariants(broker: &Broker) {
    let log = broker.committed.borrow();
    each_time_is_run_once(&log, broker);
    each_record_is_written_with_its_step(&log, broker);
}

fn starts(log: &[Transaction]) -> BTreeSet<&String> {
    sent(log).collect()
}

fn sent(log: &[Transaction]) -> impl Iterator<Item = &String> {
    let commands = log.iter().flat_map(|transaction| &transaction.commands);
    commands.map(|envelope| &envelope.run_id).filter(|id| id.starts_with("timed:"))
}

fn results(log: &[Transaction]) -> Vec<&String> {
    let ended = log.iter().flat_map(|transaction| &transaction.ended);
    ended.filter_map(|line| line.run_id.as_ref()).filter(|id| id.starts_with("timed:")).collect()
}

/// A run's id would hide a second start, so the starts that were sent are counted too.
fn each_time_is_run_once(log: &[Transaction], broker: &Broker) {
    let records = log.iter().flat_map(|it| &it.records).filter(|it| it.0 == Stream::Events);
    let passed = records.filter_map(|(_, _, bytes)| match LogRecord::decode(bytes).unwrap() {
        LogRecord::Schedules(state) => Some(state.schedules["often"].through_ms),
        _ => None,
    });
    let passed: Vec<_> = passed.collect();
    let (Some(first), Some(last)) = (passed.first(), passed.last()) else { return };
    let times = (first / EVERY_MS + 1..=last / EVERY_MS).map(|count| count * EVERY_MS);
    let expected: Vec<_> = times.map(|at| format!("timed:often-{}", write_time(at))).collect();
    expected.iter().for_each(|_| broker.rng.count("scheduled run"));
    assert!(sent(log).eq(&expected), "the starts are {:?}", Vec::from_iter(sent(log)));
    let mut results = results(log);
    results.sort();
    assert_eq!(results, Vec::from_iter(&expected), "a time has no run, or two");
}

fn each_record_is_written_with_its_step(log: &[Transaction], broker: &Broker) {
    let mut open = BTreeMap::new();
    let mut written = BTreeSet::new();
    for transaction in log {
        let mut succeeded = Vec::new();
        for event in events(transaction).filter(|event| event.run_id.starts_with("timed:")) {
            match event.fact {
                Fact::StepOpened { step, work: Work::Call { input, .. }, .. } => {
                    open.insert((event.run_id, step), input.value()["value"].to_string());
                }
                Fact::StepSucceeded { step, .. } => {
                    succeeded.extend(open.remove(&(event.run_id, step)))
                }
                Fact::StepStopped { .. } => broker.rng.count("publish stopped"),
                _ => {}
            }
        }
        let values = transaction.published.iter().flat_map(|record| record.value.clone());
        let mut values: Vec<_> = values.map(|bytes| String::from_utf8(bytes).unwrap()).collect();
        values.sort();
        succeeded.sort();
        assert_eq!(values, succeeded, "a record and its step are not in one transaction");
        assert!(
            values.into_iter().all(|value| written.insert(value)),
            "a record was written twice"
        );
    }
}
