//! How long a lease lasts when its worker dies together with the partition's owner.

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
const TAKEOVER_AT_MS: Millis = 14_000;

/// Returns when the attempt is lost, if its worker sends its last heartbeat at this time.
fn lost_at_ms(last_heartbeat_ms: Millis) -> Millis {
    let broker = Broker::new(Rc::new(SeededRng::new(0)), Scenario::Healthy);
    let mut clients = Clients::new(broker.clone(), 1);
    let replica = |number| {
        let log = Rc::new(Connection(broker.clone()));
        Replica::new(log, 0, config_of(number, 1000)).unwrap()
    };
    let [mut owner, mut standby] = [0, 1].map(replica);
    for now_ms in (0..60_000).step_by(TURN_MS as usize) {
        let task = broker.committed.borrow().iter().find_map(|it| it.tasks.first().cloned());
        match task {
            None => clients.act(),
            Some(task) if now_ms % 1000 == 0 && now_ms <= last_heartbeat_ms => {
                let beat = Report::new(task.attempt, Outcome::Heartbeat { worker: "w".into() });
                broker.send_command(versioned(&Message::from(Envelope::from(beat))));
            }
            Some(_) => {}
        }
        if now_ms < KILLED_AT_MS {
            owner = owner.step(true, &|| now_ms).unwrap();
        }
        standby = standby.step(now_ms >= TAKEOVER_AT_MS, &|| now_ms).unwrap();
        let latest = Vec::from_iter(broker.committed.borrow().iter().flat_map(invariants::events));
        if latest.iter().any(|it| matches!(it.fact, Fact::AttemptLost { .. })) {
            return now_ms;
        }
    }
    panic!("the lease never ends");
}

#[test]
fn a_heartbeat_that_was_left_unread_counts_from_when_it_came() {
    for last_ms in [KILLED_AT_MS, 12_000, TAKEOVER_AT_MS, 20_000] {
        let lasted_ms = lost_at_ms(last_ms) - last_ms;
        assert!((LEASE_MS..LEASE_MS + 1500).contains(&lasted_ms), "{last_ms}: {lasted_ms}");
    }
}
