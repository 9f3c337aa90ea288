//! This process's copy of one partition, as its own thread and the rest of the node both see it.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use belay_orchestrator::placement::{Duty, Holding, Stage};

use crate::lock;

/// A copy is in step if it reaches the others' latest offset within this time.
const STEP_TIME: Duration = Duration::from_millis(1500);

/// What the placement and the other nodes' statuses mean for a copy.
#[derive(Clone, Copy)]
pub(crate) struct Orders {
    pub duty: Duty,
    /// Whether another node waits for this copy's check, to give its own up.
    pub needs_check: bool,
    /// Whether reads wait for the copy's histories. A command has no later chance to read them.
    pub waits_for_history: bool,
    /// The furthest that any copy is known to have come.
    pub latest_offset: i64,
    /// The best copy on another node.
    pub other: Option<Holding>,
}

pub(crate) struct LocalCopy {
    state: Mutex<State>,
    /// Whether this process reads the partition from its own store.
    is_read: AtomicBool,
    /// An offset that the store is known to have come to.
    reached: AtomicI64,
}

struct State {
    orders: Orders,
    is_running: bool,
    /// It is `None` while there is no copy, or while that is being deleted.
    stage: Option<Stage>,
    leads: bool,
    /// It is `None` until the copy has been timed.
    is_in_step: Option<bool>,
    /// The offset that the copy is being timed to, and since when.
    goal: Option<(i64, Instant)>,
}

/// The partitions that the placement has given to this node to lead.
#[derive(Clone)]
pub struct Assignment(pub(crate) Arc<[Arc<LocalCopy>]>);

impl Assignment {
    /// Whether this node should lead the partition.
    pub fn owns(&self, partition: u16) -> bool {
        self.0[usize::from(partition)].orders().duty == Duty::Lead
    }
}

impl Default for LocalCopy {
    fn default() -> Self {
        let orders = Orders {
            duty: Duty::Hold,
            needs_check: false,
            waits_for_history: false,
            latest_offset: -1,
            other: None,
        };
        let state = State {
            orders,
            is_running: false,
            stage: None,
            leads: false,
            is_in_step: None,
            goal: None,
        };
        Self { state: state.into(), is_read: false.into(), reached: (-1).into() }
    }
}

impl LocalCopy {
    pub fn obey(&self, orders: Orders) {
        let mut state = lock(&self.state);
        let latest_offset = orders.latest_offset.max(state.orders.latest_offset);
        state.orders = Orders { latest_offset, ..orders };
    }

    pub(super) fn orders(&self) -> Orders {
        lock(&self.state).orders
    }

    pub fn latest_offset(&self) -> i64 {
        self.orders().latest_offset
    }

    /// Whether a thread is making, following or deleting the copy.
    pub fn is_running(&self) -> bool {
        lock(&self.state).is_running
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        lock(&self.state).stage >= Some(stage)
    }

    /// Describes the copy for a status. `is_current` says whether the orders are up to date.
    pub fn holding(&self, offset: impl FnOnce() -> i64, is_current: bool) -> Option<Holding> {
        let mut state = lock(&self.state);
        let stage = state.stage?;
        let offset = offset();
        if let Some((goal, set_at)) = state.goal {
            let is_late = set_at.elapsed() > STEP_TIME;
            if is_late || offset >= goal {
                state.is_in_step = Some(!is_late);
                state.goal = None;
            }
        }
        if is_current && stage >= Stage::Current && state.goal.is_none() {
            state.goal = Some((state.orders.latest_offset, Instant::now()));
        }
        let is_in_step = is_current && state.is_in_step == Some(true);
        Some(Holding { stage, leads: state.leads, is_in_step, offset })
    }

    /// Decides whether this process reads its own copy, and returns whether it has just stopped to.
    pub fn update_is_read(&self) -> bool {
        let state = lock(&self.state);
        let better = state.orders.other.filter(|other| other.stage >= Stage::Whole);
        let is_read = match state.stage {
            None | Some(Stage::Restoring) => false,
            Some(Stage::Current) => better.is_none() && !state.orders.waits_for_history,
            Some(_) => {
                state.is_in_step != Some(false) || state.leads || !better.is_some_and(|it| it.leads)
            }
        };
        self.is_read.swap(is_read, Ordering::SeqCst) && !is_read
    }

    pub fn is_read(&self) -> bool {
        self.is_read.load(Ordering::SeqCst)
    }

    /// Whether this process reads its own copy, and that has come to an offset.
    pub fn is_read_at(&self, least: i64, offset: impl FnOnce() -> i64) -> bool {
        self.is_read() && {
            if self.reached.load(Ordering::SeqCst) < least {
                self.reached.fetch_max(offset(), Ordering::SeqCst);
            }
            self.reached.load(Ordering::SeqCst) >= least
        }
    }

    pub(super) fn set_running(&self, is_running: bool) {
        lock(&self.state).is_running = is_running;
    }

    pub(super) fn set_stage(&self, stage: Option<Stage>) {
        let mut state = lock(&self.state);
        state.stage = stage;
        if stage <= Some(Stage::Restoring) {
            state.is_in_step = None;
            state.goal = None;
            self.reached.store(-1, Ordering::SeqCst);
        }
    }

    pub(super) fn leads(&self) -> bool {
        lock(&self.state).leads
    }

    /// Returns whether that is a change.
    pub(super) fn set_leads(&self, leads: bool) -> bool {
        std::mem::replace(&mut lock(&self.state).leads, leads) != leads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_reads_its_own_copy_only_once_that_has_the_histories() {
        for (waits_for_history, expected) in [(false, [true, true]), (true, [false, true])] {
            let copy = LocalCopy::default();
            copy.obey(Orders { waits_for_history, ..copy.orders() });
            let is_read = [Stage::Current, Stage::Whole].map(|stage| {
                copy.set_stage(Some(stage));
                copy.update_is_read();
                copy.is_read()
            });
            assert_eq!(is_read, expected);
        }
    }
}
