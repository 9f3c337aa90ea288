//! Nodes that take their duties from the real placement, by statuses that reach them late.

use belay_orchestrator::placement::{Duty, Holding, Member, MemberKind, Placement, Stage};
use belay_protocol::{Json, Millis};
use belay_store::{Filter, Order, Store};

use crate::broker::Broker;

/// A node that has been silent for this many turns counts as gone.
const SILENT_TURNS: usize = 4;

/// A node's status, with whether its store really had a complete copy when it sent that.
#[derive(Clone)]
pub struct Status {
    member: Member,
    is_complete: bool,
    turn: usize,
}

/// One node's part in the placement.
pub struct Seat {
    own: Member,
    heard: Vec<Status>,
}

impl Seat {
    pub fn new(id: String, started_at_ms: Millis, store: &Store) -> Self {
        let holdings = store.holds(0).unwrap().then_some((0, Holding::RESTORING));
        let own = Member {
            id,
            kind: MemberKind::Orchestrator,
            started_at_ms,
            is_leaving: false,
            holdings: holdings.into_iter().collect(),
            layout: None,
        };
        Self { own, heard: Vec::new() }
    }

    pub fn has_copy(&self) -> bool {
        !self.own.holdings.is_empty()
    }

    /// Sends a status and reads the others', unless that is delayed. Returns the node's duty.
    pub fn exchange(
        &mut self,
        statuses: &mut Vec<Status>,
        (store, has_caught_up): (&Store, bool),
        broker: &Broker,
        turn: usize,
    ) -> Duty {
        let position = store.position(0).unwrap();
        let is_complete = has_caught_up && position.is_some() && !store.has_gaps().unwrap();
        if let Some(holding) = self.own.holdings.get_mut(&0) {
            holding.offset = position.map_or(-1, |at| at.offset);
            holding.is_in_step = !broker.injects(4);
            holding.stage = match (has_caught_up, is_complete) {
                (_, true) if store.has_histories(&|_| true).unwrap() => Stage::Checked,
                (true, _) => Stage::Current,
                (false, _) => Stage::Restoring,
            };
        }
        statuses.retain(|it| it.member.id != self.own.id && turn - it.turn < SILENT_TURNS);
        statuses.push(Status { member: self.own.clone(), is_complete, turn });
        if !broker.injects(3) {
            self.heard.clone_from(statuses);
        }

        let placement = Placement::of(self.heard.iter().map(|status| &status.member));
        self.own.layout = placement.layout_by(&self.own.id, self.own.layout.take(), 1);
        let Some(own) = self.heard.iter().find(|it| it.member.id == self.own.id) else {
            return Duty::Hold;
        };
        let duty = placement.duty(&own.member, 0);
        match duty {
            Duty::Release if self.own.holdings.remove(&0).is_some() => {
                let others = self.heard.iter().filter(|it| it.member.id != self.own.id);
                let copies = others.filter(|it| it.is_complete).count();
                assert!(copies >= 2, "a copy was given up while there were {copies} others");
                broker.rng.count("copy given up");
            }
            Duty::Follow | Duty::Lead if !self.has_copy() => {
                self.own.holdings.insert(0, Holding::RESTORING);
            }
            _ => {}
        }
        let leads = duty == Duty::Lead;
        for holding in self.own.holdings.values_mut() {
            if leads && !holding.leads && turn > 0 && own.is_complete {
                broker.rng.count("standby took over");
            }
            holding.leads = leads;
        }
        duty
    }
}

/// Deletes a copy as a node does, and checks that nothing of it is left.
pub fn delete_copy(store: &Store) {
    store.forget(0, &|_| true).unwrap();
    let waiting = Filter { workflow: Some("w".into()), ..Filter::default() };
    let runs = |filter: &Filter| store.search(filter, Order::Oldest, None, 1).unwrap();
    assert!(runs(&Filter::default()).is_empty() && runs(&waiting).is_empty(), "runs are left");
    assert!(store.all_rows::<Json>("").unwrap().is_empty(), "rows are left");
    assert!(store.schedule_states().unwrap().is_empty() && !store.holds(0).unwrap());
}
