//! The invariants that must hold at the end of every simulation.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use belay_core::{Event, Fact, Status};
use belay_orchestrator::replica::records::LogRecord;
use belay_orchestrator::replica::{Rebuild, Stream, restore};
use belay_protocol::Code;
use belay_spec::SideEffect;
use belay_store::{Audit, Store};

use crate::broker::{Broker, Connection, Transaction};
use crate::clients::{Clients, PAY_INTERVAL_MS, key_of};

pub fn check<'a>(broker: &Rc<Broker>, clients: &Clients, stores: impl Iterator<Item = &'a Store>) {
    let log = broker.committed.borrow();
    each_ticket_has_one_right_result(&log, clients);
    no_task_is_sent_twice_or_after_its_step_finished(&log);
    each_command_counts_once(&log);
    runs_of_a_key_go_one_at_a_time_in_their_order(&log);
    // The nodes' clocks must agree for their events' times to be compared.
    if !broker.rng.seen.borrow().contains_key("clock jumped") {
        payments_keep_to_their_rate(&log);
    }
    let mut keys = HashSet::new();
    assert!(
        clients.payments.iter().all(|paid| keys.insert(&paid.key)),
        "an irreversible step ran twice"
    );
    every_store_is_what_the_log_leads_to(broker, stores);

    for event in log.iter().flat_map(events) {
        match event.fact {
            Fact::AttemptLost { reason, .. } if reason.contains("stopped answering") => {
                broker.rng.count("lease ran out")
            }
            Fact::AttemptFailed { error, .. } if error.is(Code::InDoubt) => {
                broker.rng.count("step in doubt")
            }
            Fact::CallQueued { agent, .. } if agent == "count" => broker.rng.count("agent full"),
            _ => {}
        }
    }
}

pub fn events(transaction: &Transaction) -> impl Iterator<Item = Event> {
    let records = transaction.records.iter().filter(|(stream, ..)| *stream == Stream::Events);
    records.filter_map(|(_, _, bytes)| match LogRecord::decode(bytes).unwrap() {
        LogRecord::Event(event) => Some(event),
        _ => None,
    })
}

fn each_ticket_has_one_right_result(log: &[Transaction], clients: &Clients) {
    for ticket in 0..clients.tickets {
        let run_id = format!("w:{ticket}");
        let lines = log.iter().flat_map(|transaction| &transaction.ended);
        let lines: Vec<_> = lines.filter(|line| line.run_id.as_ref() == Some(&run_id)).collect();
        let [line] = lines[..] else { panic!("{run_id} has {} results", lines.len()) };
        let is_right = match line.status {
            Status::Succeeded => *line.output.value() == ticket * 10 + 3,
            Status::Cancelled => clients.cancelled.contains(&run_id),
            _ => line.error.as_ref().is_some_and(|error| error.is(Code::InDoubt)),
        };
        assert!(is_right, "a wrong result: {line:?}");
    }
}

/// Tickets are sent in the order of their numbers.
fn runs_of_a_key_go_one_at_a_time_in_their_order(log: &[Transaction]) {
    let mut holder = None;
    let mut latest = None;
    for Event { run_id, fact, .. } in log.iter().flat_map(events) {
        let ticket = run_id.strip_prefix("w:").map(|it| it.parse::<usize>().unwrap());
        match fact {
            _ if ticket.and_then(key_of).is_none() => {}
            Fact::StateEntered { .. } if holder != ticket => {
                assert_eq!(holder, None, "{run_id} began beside another run of its key");
                assert!(latest < ticket, "{run_id} began after a run that came later");
                holder = ticket;
                latest = ticket;
            }
            Fact::RunEnded { .. } if holder == ticket => holder = None,
            _ => {}
        }
    }
}

fn payments_keep_to_their_rate(log: &[Transaction]) {
    let of_tickets = log.iter().flat_map(events).filter(|event| event.run_id.starts_with("w:"));
    let times = of_tickets.filter_map(|event| match event.fact {
        Fact::AttemptStarted { effect: SideEffect::Irreversible, .. } => Some(event.at_ms),
        _ => None,
    });
    let times: Vec<_> = times.collect();
    assert!(times.is_sorted_by(|one, next| next - one >= PAY_INTERVAL_MS), "too fast: {times:?}");
}

fn no_task_is_sent_twice_or_after_its_step_finished(log: &[Transaction]) {
    let mut sent = HashSet::new();
    let mut finished = HashSet::new();
    for transaction in log {
        // A key does not name its step, but each run's tasks are sent in the order of their events.
        let mut started: Vec<_> = events(transaction)
            .filter_map(|event| match event.fact {
                Fact::AttemptStarted { step, attempt, .. } => Some((event.run_id, attempt, step)),
                _ => None,
            })
            .collect();
        for attempt in transaction.tasks.iter().map(|task| &task.attempt) {
            let index = started.iter().position(|(run_id, ..)| *run_id == attempt.run_id);
            let (_, number, step) = started.remove(index.expect("a task has no event"));
            assert_eq!(number, attempt.number);
            assert!(sent.insert(attempt), "{attempt:?} was sent twice");
            assert!(
                !finished.contains(&(attempt.run_id.clone(), step)),
                "{attempt:?} had finished"
            );
        }
        for event in events(transaction) {
            if let Fact::StepSucceeded { step, .. } = event.fact {
                assert!(finished.insert((event.run_id, step)), "a step finished twice");
            }
        }
    }
}

/// Relies on each result naming its attempt, and on each run being sent one signal.
fn each_command_counts_once(log: &[Transaction]) {
    let mut in_flight = HashMap::new();
    let mut signalled = HashSet::new();
    for Event { run_id, fact, .. } in log.iter().flat_map(events) {
        let (step, answered) = match fact {
            Fact::AttemptStarted { step, attempt, .. } => {
                in_flight.insert((run_id, step), u64::from(attempt));
                continue;
            }
            Fact::SignalReceived { .. } => {
                assert!(signalled.insert(run_id), "a signal was received twice");
                continue;
            }
            Fact::StepSucceeded { step, output, .. } => (step, output.value()["attempt"].as_u64()),
            Fact::AttemptFailed { step, error, .. } => (step, error.message.parse().ok()),
            _ => continue,
        };
        if let Some((started, answered)) = in_flight.remove(&(run_id, step)).zip(answered) {
            assert_eq!(answered, started, "one attempt's answer was taken for another's");
        }
    }
}

fn every_store_is_what_the_log_leads_to<'a>(
    broker: &Rc<Broker>,
    stores: impl Iterator<Item = &'a Store>,
) {
    let log = Connection(broker.clone());
    let rebuilt = Arc::new(Store::in_memory().unwrap());
    let mut audit = Audit::default();
    Rebuild::new(&log, rebuilt.clone(), 0).unwrap().through(i64::MAX, &mut audit).unwrap();
    for store in stores {
        store.compare(&rebuilt, &|_| true, &mut audit).unwrap();
        store.audit(1, &mut audit).unwrap();
    }
    let restored = Arc::new(Store::in_memory().unwrap());
    restore(&log, &restored, 0, None).unwrap();
    restored.compare_restored(&rebuilt, false, &mut audit).unwrap();
    assert!(audit.problems.is_empty(), "{:#?}", audit.problems);
}
