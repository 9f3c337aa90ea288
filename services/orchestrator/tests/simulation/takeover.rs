//! What an owner makes of the last moments of a node that has gone.

use std::rc::Rc;

use belay_core::Fact;
use belay_orchestrator::replica::Replica;
use belay_orchestrator::replica::records::versioned;
use belay_orchestrator::{Envelope, LEASE_MS, Message};
use belay_protocol::{Millis, Outcome, Report};

use crate::broker::{Broker, Connection, Scenario};
use crate::clients::Clients;
use crate::cluster::config_of;
use crate::invariants;
use crate::rng::SeededRng;

const TURN_MS: Millis = 50;
const KILLED_AT_MS: Millis = 10_000;
const READ_AGAIN_AT_MS: Millis = 14_000;

/// Why no command is read for a while after the kill.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Gap {
    Takeover,
    OpenTransaction,
}

fn replicas(broker: &Rc<Broker>) -> [Replica; 2] {
    [0, 1].map(|number| {
        let log = Rc::new(Connection(broker.clone()));
        Replica::new(log, 0, config_of(number, 1000)).unwrap()
    })
}

/// Returns when the attempt is lost, if its worker sends its last heartbeat at this time.
fn lost_at_ms(last_heartbeat_ms: Millis, gap: Gap) -> Millis {
    let broker = Broker::new(Rc::new(SeededRng::new(0)), Scenario::Healthy);
    let mut clients = Clients::new(broker.clone(), 1);
    let [mut owner, mut standby] = replicas(&broker);
    for now_ms in (0..60_000).step_by(TURN_MS as usize) {
        let is_in_gap = (KILLED_AT_MS..READ_AGAIN_AT_MS).contains(&now_ms);
        broker.hide_commands(gap == Gap::OpenTransaction && is_in_gap);
        let task = broker.committed.borrow().iter().find_map(|it| it.tasks.first().cloned());
        match task {
            None => clients.act(),
            Some(task) if now_ms % 1000 == 0 && now_ms <= last_heartbeat_ms => {
                let beat = Report::new(task.attempt, Outcome::Heartbeat { worker: "w".into() });
                broker.send_command(versioned(&Message::from(Envelope::from(beat))));
            }
            Some(_) => {}
        }
        if now_ms < KILLED_AT_MS || gap == Gap::OpenTransaction {
            owner = owner.step(true, &|| now_ms).unwrap();
        }
        let takes_over = gap == Gap::Takeover && now_ms >= READ_AGAIN_AT_MS;
        standby = standby.step(takes_over, &|| now_ms).unwrap();
        let latest = Vec::from_iter(broker.committed.borrow().iter().flat_map(invariants::events));
        if latest.iter().any(|it| matches!(it.fact, Fact::AttemptLost { .. })) {
            return now_ms;
        }
    }
    panic!("the lease never ends");
}

#[test]
fn a_heartbeat_that_was_left_unread_counts_from_when_it_came() {
    for gap in [Gap::Takeover, Gap::OpenTransaction] {
        for last_ms in [KILLED_AT_MS, 12_000, READ_AGAIN_AT_MS, 20_000] {
            let lasted_ms = lost_at_ms(last_ms, gap) - last_ms;
            assert!(
                (LEASE_MS..LEASE_MS + 1500).contains(&lasted_ms),
                "{gap:?} {last_ms}: {lasted_ms}"
            );
        }
    }
}

#[test]
fn a_standby_that_is_a_few_commits_behind_has_no_torn_transaction_to_look_for() {
    let broker = Broker::new(Rc::new(SeededRng::new(0)), Scenario::Healthy);
    let mut clients = Clients::new(broker.clone(), 3);
    let [mut owner, mut standby] = replicas(&broker);
    for _ in 0..5 {
        standby = standby.step(false, &|| 0).unwrap();
    }
    while broker.committed.borrow().len() < 4 {
        clients.act();
        owner = owner.step(true, &|| 0).unwrap();
    }
    let last_of_owner = broker.last_commit.get();

    standby.step(true, &|| 0).unwrap();

    assert_eq!(Some(broker.settled_since.get()), last_of_owner);
}
