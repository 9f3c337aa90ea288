//! Nodes that crash, lose their disks, freeze, disagree on who leads, and have wrong clocks.
//!
//! With an even seed, who leads is arbitrary. With an odd one, the placement says who leads and who
//! keeps a copy.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_orchestrator::placement::Duty;
use belay_orchestrator::replica::{Backfill, Replica, ReplicaConfig, Superseded};
use belay_protocol::{Json, Millis};
use belay_store::{Store, StoreError};

use crate::broker::{Broker, Connection, Outage, Scenario};
use crate::clients::Clients;
use crate::placement::{Seat, Status, delete_copy};
use crate::rng::SeededRng;
use crate::{invariants, schedules};

const CHAOS_TURNS: usize = 200;
const MAX_TURNS: usize = 20_000;
/// This is just before a time of the schedule, so that even a short simulation has one.
const START_MS: Millis = 1_016_000;
const TURN_MS: Millis = 250;
const LONGEST_JUMP_MS: usize = 60_000;

pub struct SimulationResult {
    pub seen: BTreeMap<&'static str, usize>,
    pub commits: usize,
    pub log: Vec<Vec<u8>>,
}

struct Node {
    config: ReplicaConfig,
    replica: Option<Replica>,
    believes_it_leads: bool,
    frozen_turns: usize,
    skew_ms: Millis,
    has_caught_up: bool,
    /// It is `None` unless the node goes by the placement.
    seat: Option<Seat>,
}

pub fn simulate(seed: u64, scenario: Scenario) -> SimulationResult {
    let rng = Rc::new(SeededRng::new(seed));
    let broker = Broker::new(rng.clone(), scenario);
    let is_chaos = broker.is_chaotic.get();
    let snapshot_every = 10 + rng.below(60) as i64;
    let mut clients = Clients::new(broker.clone(), if is_chaos { 5 } else { 3 });
    schedules::define(&broker);
    let is_placed = is_chaos && seed % 2 == 1;
    let count = if is_chaos { 3 + usize::from(is_placed) } else { 1 };
    let mut nodes: Vec<_> = (0..count).map(|n| Node::new(n, snapshot_every, is_placed)).collect();
    let mut statuses = Vec::new();

    for turn in 0.. {
        assert!(
            turn < MAX_TURNS,
            "it never comes to rest: {:#?}",
            nodes.iter().map(Node::describe).collect::<Vec<_>>()
        );
        if turn == if is_chaos { CHAOS_TURNS } else { 0 } {
            broker.is_chaotic.set(false);
            let leader = rng.below(nodes.len());
            nodes.iter_mut().enumerate().for_each(|(n, node)| node.believes_it_leads = n == leader);
        }
        if broker.injects(10) {
            disrupt_node(&mut nodes, &rng);
        }
        broker.pass_time();
        clients.act();
        let now_ms = START_MS + turn as Millis * TURN_MS;
        if turn < CHAOS_TURNS && rng.one_in(4) {
            let node = &nodes[rng.below(nodes.len())];
            schedules::send_update(&broker, &node.config.store, now_ms + node.skew_ms);
        }
        for node in &mut nodes {
            node.take_duty(&mut statuses, &broker, turn);
            node.work(&broker, now_ms);
        }
        let keepers = || nodes.iter().filter(|node| node.has_copy());
        if !broker.is_chaotic.get()
            && (!is_placed || keepers().count() == 2)
            && clients.is_done()
            && nodes
                .iter()
                .all(|node| node.config.store.all_rows::<Json>("key/").unwrap().is_empty())
            && schedules::is_done(&broker)
            && broker
                .settled_at()
                .is_some_and(|end| keepers().all(|node| node.complete_until() == Some(end)))
        {
            break;
        }
    }

    let keepers = nodes.iter().filter(|node| node.has_copy());
    invariants::check(&broker, &clients, keepers.map(|node| &*node.config.store));
    schedules::check_invariants(&broker);
    let records = broker.committed.take().into_iter().flat_map(|transaction| transaction.records);
    SimulationResult {
        seen: rng.seen.take(),
        commits: broker.commits.get(),
        log: records.map(|(_, _, bytes)| bytes).collect(),
    }
}

fn disrupt_node(nodes: &mut [Node], rng: &SeededRng) {
    let victim = rng.below(nodes.len());
    match rng.below(12) {
        // The other nodes may hear of the new leader late, and continue as zombies.
        0..=4 => {
            nodes.iter_mut().for_each(|node| node.believes_it_leads &= rng.one_in(2));
            nodes[victim].believes_it_leads = true;
        }
        5 | 6 => nodes[victim].crash(rng, false),
        7 => nodes[victim].crash(rng, true),
        8 | 9 => nodes[victim].frozen_turns = rng.below(40),
        _ => {
            rng.count("clock jumped");
            nodes[victim].skew_ms =
                (rng.below(2 * LONGEST_JUMP_MS) as Millis) - LONGEST_JUMP_MS as Millis;
        }
    }
}

pub fn config_of(number: usize, snapshot_every: i64) -> ReplicaConfig {
    ReplicaConfig {
        node_id: format!("node{number}"),
        store: Arc::new(Store::in_memory().unwrap()),
        cluster_store: None,
        waiters: Arc::default(),
        limits: crate::clients::limits(),
        max_value_bytes: 100_000,
        max_record_bytes: 100_000,
        snapshot_every,
    }
}

impl Node {
    fn new(number: usize, snapshot_every: i64, is_placed: bool) -> Self {
        let config = config_of(number, snapshot_every);
        let believes_it_leads = number == 0;
        Self {
            seat: is_placed.then(|| Seat::new(config.node_id.clone(), 0, &config.store)),
            config,
            replica: None,
            believes_it_leads,
            frozen_turns: 0,
            skew_ms: 0,
            has_caught_up: false,
        }
    }

    fn crash(&mut self, rng: &SeededRng, loses_disk: bool) {
        rng.count("node crashed");
        self.replica = None;
        if loses_disk {
            self.config.store = Arc::new(Store::in_memory().unwrap());
            self.has_caught_up = false;
        }
        if let Some(seat) = &mut self.seat {
            let started_at_ms = rng.below(100) as Millis;
            *seat = Seat::new(self.config.node_id.clone(), started_at_ms, &self.config.store);
            self.has_caught_up = false;
        }
    }

    fn has_copy(&self) -> bool {
        self.seat.as_ref().is_none_or(Seat::has_copy)
    }

    fn take_duty(&mut self, statuses: &mut Vec<Status>, broker: &Broker, turn: usize) {
        let Some(seat) = self.seat.as_mut().filter(|_| self.frozen_turns == 0) else { return };
        let store = &self.config.store;
        let had_copy = seat.has_copy();
        let duty = seat.exchange(statuses, (store, self.has_caught_up), broker, turn);
        self.believes_it_leads = duty == Duty::Lead;
        if had_copy && !seat.has_copy() {
            self.replica = None;
            self.has_caught_up = false;
            if broker.injects(3) {
                broker.rng.count("deletion cut short");
                store.mark_unfinished(0).unwrap();
                self.crash(&broker.rng, false);
            } else {
                delete_copy(store);
            }
        }
    }

    fn work(&mut self, broker: &Rc<Broker>, now_ms: Millis) {
        if self.frozen_turns > 0 {
            self.frozen_turns -= 1;
            return;
        }
        if !self.has_copy() {
            return;
        }
        match self.step(broker, now_ms + self.skew_ms) {
            Ok(()) => {}
            Err(error) if error.is::<Outage>() => self.crash(&broker.rng, broker.rng.one_in(12)),
            Err(error) if error.is::<Superseded>() => broker.rng.count("idle zombie noticed"),
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::HistoryPending(_))) => {}
            Err(error) => panic!("{} stops: {error:#}", self.config.node_id),
        }
    }

    fn step(&mut self, broker: &Rc<Broker>, now_ms: Millis) -> Result<()> {
        let log = Rc::new(Connection(broker.clone()));
        let store = self.config.store.clone();
        if self.has_caught_up
            && broker.rng.one_in(25)
            && let Some(mut backfill) = Backfill::new(&*log, &store, 0)?
            && backfill.advance(Duration::ZERO)?
        {
            broker.rng.count("restored from a snapshot");
        }
        for _ in 0..=broker.rng.below(3) {
            let replica = match self.replica.take() {
                Some(replica) => replica,
                None => Replica::new(log.clone(), 0, self.config.clone())?,
            };
            let replica = replica.step(self.believes_it_leads, &|| now_ms)?;
            self.has_caught_up |= replica.has_caught_up();
            self.replica = Some(replica);
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let store = &self.config.store;
        let live =
            store.live_runs(0, None, 10).unwrap().into_iter().map(|((_, id), _)| store.run(&id));
        format!(
            "at {:?}, lacking {:?}, with {:?}",
            store.position(0),
            store.gap(0),
            live.collect::<Vec<_>>()
        )
    }

    /// Returns the offset up to which the node's store is complete.
    fn complete_until(&self) -> Option<i64> {
        let position = self.config.store.position(0).unwrap()?;
        (!self.config.store.has_gaps().unwrap()).then_some(position.offset)
    }
}
