//! Decides which nodes keep each partition, and which of them leads it.
//!
//! Each node says what it holds, and all hear that in one order. The oldest keeper makes a
//! [`Layout`] whenever the keepers change, and each node works out its own [`Duty`] from that.
//! Safety never depends on their agreeing, since a takeover fences the former owner.
//!
//! Invariant: a partition is led only from a copy that has caught up, and a copy is given up only
//! once both of the nodes that are to keep the partition have checked their own.

mod layout;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use belay_protocol::Millis;
use serde::{Deserialize, Serialize};

pub use layout::Layout;

/// The owner and one standby.
const COPIES: usize = 2;

/// What a process can do for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberKind {
    Orchestrator,
    /// It stands by only while there are fewer than two orchestrators.
    Api,
    /// A one-off command. It copies the log for itself, and only if no node is up.
    Command,
}

/// How far a node's copy of a partition has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Restoring,
    /// It has the state of every run, and so can lead.
    Current,
    /// It has what the log has of their histories too.
    Whole,
    /// It has been found to lack no run's history.
    Checked,
}

/// One node's copy of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub stage: Stage,
    pub leads: bool,
    /// Whether it has lately been close behind the other copies.
    pub is_in_step: bool,
    /// The offset of the last commit that it has.
    pub offset: i64,
}

/// What a process says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub id: String,
    pub kind: MemberKind,
    pub started_at_ms: Millis,
    pub is_leaving: bool,
    pub holdings: BTreeMap<u16, Holding>,
    /// Only the oldest keeper has one.
    pub layout: Option<Layout>,
}

/// What a node is to do about a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    /// It is to have no copy.
    Release,
    /// It follows the log if it has a copy, and makes none otherwise.
    Hold,
    Follow,
    Lead,
}

/// The members that are up, as one of them sees them.
pub struct Placement<'a> {
    members: Vec<&'a Member>,
    /// The members that are to keep partitions, oldest first.
    keepers: Vec<&'a Member>,
    layout: Option<&'a Layout>,
}

impl Holding {
    /// A copy that is just begun, or that a node has found in its store.
    pub const RESTORING: Self =
        Self { stage: Stage::Restoring, leads: false, is_in_step: false, offset: -1 };
}

impl Member {
    /// Returns the member's copy of a partition, if that has come as far as `stage`.
    pub fn holding(&self, partition: u16, stage: Stage) -> Option<&Holding> {
        self.holdings.get(&partition).filter(|holding| holding.stage >= stage)
    }

    fn leads(&self, partition: u16) -> bool {
        self.holdings.get(&partition).is_some_and(|holding| holding.leads)
    }
}

impl<'a> Placement<'a> {
    /// Takes the latest word of each member that is up.
    pub fn of(members: impl IntoIterator<Item = &'a Member>) -> Self {
        let mut members = Vec::from_iter(members);
        members.retain(|member| member.kind != MemberKind::Command);
        members.sort_by_key(|member| (member.started_at_ms, &member.id));
        let staying =
            |kind| members.iter().copied().filter(move |it| it.kind == kind && !it.is_leaving);
        let mut keepers: Vec<_> = staying(MemberKind::Orchestrator).collect();
        keepers.extend(staying(MemberKind::Api).take(COPIES.saturating_sub(keepers.len())));
        let layout = keepers.first().and_then(|oldest| oldest.layout.as_ref());
        let layout = layout.filter(|layout| layout.is_for(&keepers));
        Self { members, keepers, layout }
    }

    /// Returns the layout that a member is to announce, given the one that it has announced.
    pub fn layout_by(&self, id: &str, own: Option<Layout>, partitions: u16) -> Option<Layout> {
        self.keepers.first().filter(|oldest| oldest.id == id)?;
        let current = own.filter(|layout| layout.is_for(&self.keepers));
        Some(current.unwrap_or_else(|| Layout::new(&self.keepers, partitions)))
    }

    /// Says what a member is to do about a partition.
    pub fn duty(&self, member: &Member, partition: u16) -> Duty {
        if member.kind == MemberKind::Command {
            return if self.members.is_empty() { Duty::Follow } else { Duty::Hold };
        }
        let is_own = |other: &&Member| other.id == member.id;
        // The former owner steps down first, so that none of its commits is fenced.
        let is_free = member.leads(partition) || !self.members.iter().any(|it| it.leads(partition));
        if is_free && self.owner(partition).as_ref().is_some_and(is_own) {
            return Duty::Lead;
        }
        let planned = self.planned(partition);
        let is_checked = |it: &&Member| it.holding(partition, Stage::Checked).is_some();
        let is_replaced = planned.len() == COPIES && planned.iter().all(is_checked);
        if planned.iter().any(is_own) {
            Duty::Follow
        } else if is_replaced && !member.is_leaving && !member.leads(partition) {
            Duty::Release
        } else {
            Duty::Hold
        }
    }

    /// Whether a node has a copy of the partition that it is to give up, once the others are checked.
    pub fn has_spare_copy(&self, partition: u16) -> bool {
        let planned = self.planned(partition);
        let is_spare =
            |it: &&Member| !it.is_leaving && planned.iter().all(|keeper| keeper.id != it.id);
        planned.len() == COPIES
            && self
                .members
                .iter()
                .copied()
                .filter(is_spare)
                .any(|it| it.holdings.contains_key(&partition))
    }

    /// Whether every partition can be read, and a member has whole copies of those that it is to keep.
    pub fn is_ready(&self, member: &Member, partitions: u16) -> bool {
        let is_whole = |it: &Member, partition| it.holding(partition, Stage::Whole).is_some();
        (member.kind == MemberKind::Command || self.layout.is_some())
            && (0..partitions).all(|partition| match self.duty(member, partition) {
                Duty::Follow | Duty::Lead => is_whole(member, partition),
                Duty::Hold | Duty::Release => self.members.iter().any(|it| is_whole(it, partition)),
            })
    }

    /// Chooses the node, other than `asker`, that answers best for a partition.
    pub fn keeper_to_ask(&self, asker: &str, partition: u16) -> Option<(&'a Member, &'a Holding)> {
        let others = self.members.iter().filter(|it| it.id != asker);
        let copies = others.filter_map(|it| Some((*it, it.holding(partition, Stage::Current)?)));
        copies.max_by_key(|(_, it)| (it.stage >= Stage::Whole, it.leads, it.is_in_step))
    }

    /// The layout's owner takes over only once that costs no time. Until then the present owner
    /// stays, or else the best copy leads.
    fn owner(&self, partition: u16) -> Option<&'a Member> {
        let planned = self.planned(partition);
        let able = self.keepers.iter().filter(|it| it.kind == MemberKind::Orchestrator);
        let copies = able.filter_map(|it| Some((*it, it.holding(partition, Stage::Current)?)));
        let best = copies.max_by_key(|(member, holding)| {
            let seat = planned.iter().position(|it| it.id == member.id);
            let is_whole = holding.stage >= Stage::Whole;
            let is_due = seat == Some(0) && is_whole && (holding.is_in_step || holding.leads);
            (is_due, holding.leads, is_whole, holding.is_in_step, seat == Some(0), seat.is_some())
        });
        best.map(|(member, _)| member)
    }

    /// Lists the owner and the standby that the layout gives a partition.
    fn planned(&self, partition: u16) -> Vec<&'a Member> {
        let seats = self.layout.into_iter().flat_map(|layout| layout.seats(partition));
        seats.filter_map(|index| self.keepers.get(*index).copied()).collect()
    }
}
