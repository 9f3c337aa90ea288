//! Says what this process holds, and sets its partitions' threads to what the placement asks.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use belay_orchestrator::Supervisor;
use belay_orchestrator::placement::{Duty, Member, MemberKind, Placement, Stage};
use belay_orchestrator::replica::ReplicaConfig;

use super::Peers;
use super::membership::Membership;
use crate::lock;
use crate::partition::{self, Host, Orders};

impl Peers {
    /// Sends a status if a beat is due, or if the node has begun to leave.
    pub(super) fn beat(&self, is_leaving: bool) {
        let now = Instant::now();
        let mut membership = lock(&self.membership);
        let was_leaving = std::mem::replace(&mut membership.own.is_leaving, is_leaving);
        if membership.take_beat(now) || was_leaving != is_leaving {
            self.announce(&mut membership);
        }
    }

    fn announce(&self, membership: &mut Membership) {
        let is_current = membership.is_current(Instant::now());
        let holdings = (0..self.cluster.partitions()).filter_map(|partition| {
            let own_offset = || self.own_offset(partition);
            Some((partition, self.copy(partition).holding(own_offset, is_current)?))
        });
        membership.own.holdings = holdings.collect();
        self.send_status(&membership.status(self.address().inbox, false));
    }

    /// Acts on the statuses so far. It goes by this process's own as the others have heard it.
    pub(super) fn take_up_duties(self: &Arc<Self>, supervisor: &Supervisor) -> Result<()> {
        let id = &self.cluster.node_id;
        let partitions = self.cluster.partitions();
        let mut membership = lock(&self.membership);
        let own = membership.live().find(|member| member.id == *id);
        let Some(own) = own.filter(|_| membership.is_current(Instant::now())) else {
            return Ok(());
        };
        let placement = Placement::of(membership.live());
        for partition in 0..partitions {
            let copy = self.copy(partition);
            let duty = placement.duty(own, partition);
            let holdings = membership.live().filter_map(|it| it.holdings.get(&partition));
            let other = placement.keeper_to_ask(id, partition).map(|(_, holding)| *holding);
            copy.obey(Orders {
                duty,
                needs_check: placement.has_spare_copy(partition),
                waits_for_history: own.kind == MemberKind::Command,
                latest_offset: holdings.map(|holding| holding.offset).max().unwrap_or(-1),
                other,
            });
            self.choose_source(partition);
            if matches!(duty, Duty::Follow | Duty::Lead) && !copy.is_running() {
                self.keep(partition, supervisor)?;
            }
            let is_lacked = |it: &Member| {
                it.holding(partition, Stage::Whole).is_none_or(|it| !it.leads && !it.is_in_step)
            };
            let recent_changes = &self.config.waiters.recent_changes;
            match copy.has_reached(Stage::Current) && membership.live().any(is_lacked) {
                true => recent_changes.start(&self.config.store, partition)?,
                false => recent_changes.stop(partition),
            }
        }
        if placement.is_ready(own, partitions) {
            self.ready.cancel();
        }
        let layout = placement.layout_by(id, membership.own.layout.clone(), partitions);
        if layout != membership.own.layout {
            membership.own.layout = layout;
            self.announce(&mut membership);
        }
        Ok(())
    }

    /// Starts the thread that keeps a partition.
    pub(super) fn keep(self: &Arc<Self>, partition: u16, supervisor: &Supervisor) -> Result<()> {
        let config = ReplicaConfig { cluster_store: Some(self.store()), ..self.config.clone() };
        let copy = self.copy(partition).clone();
        partition::keep(&self.cluster, partition, config, copy, self.clone(), supervisor)
    }

    /// Turns the reads of a partition to this process's own copy, or away from it.
    fn choose_source(&self, partition: u16) {
        if self.copy(partition).update_is_read() {
            self.note_seen(partition, self.own_offset(partition));
        }
    }
}

impl Host for Peers {
    fn copy_changed(&self, partition: u16) {
        self.choose_source(partition);
        self.announce(&mut lock(&self.membership));
    }

    fn copy_given_up(&self, partition: u16) {
        self.copy_changed(partition);
        self.replies.stop_following(partition);
        self.config.waiters.recent_changes.stop(partition);
    }

    fn is_current(&self) -> bool {
        lock(&self.membership).is_current(Instant::now())
    }
}
