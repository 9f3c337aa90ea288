//! `now`: the clock is read into an event before any expression that needs it.
//!
//! So an expression rests only on the run's state, and gives the same value when an amendment or a
//! fork evaluates it again.

use belay_protocol::json::digest;
use belay_spec::plan::Action;

use super::Decider;
use super::place::Place;
use crate::event::Reusable;
use crate::{Fact, StepId};

impl Decider<'_> {
    /// Reads the clock if an action's expressions need it. Returns whether the reading was reused
    /// from before an amendment or a fork.
    pub(super) fn read_clock_to_open(
        &mut self,
        parent: StepId,
        branch: Option<&str>,
        action: &Action,
    ) -> bool {
        action.reads_the_clock() && {
            let place = Place::under(self.run, parent, branch);
            self.read_clock(place.flow_step(), digest(&["opening", &place.address()]))
        }
    }

    /// Reads the clock for a state's conditions or its output.
    pub(super) fn read_clock_to_leave(&mut self, flow: StepId) {
        let address = Place::under(self.run, flow, None).address();
        self.read_clock(flow, digest(&["leaving", &address]));
    }

    fn read_clock(&mut self, flow: StepId, address: String) -> bool {
        let earlier = self.reusable_reading(&address).and_then(|reusable| {
            match self.fact_at(reusable.seq)? {
                Fact::ClockRead { time_ms, .. } => Some(time_ms),
                Fact::Inherited { value, .. } => value.value().as_i64(),
                _ => None,
            }
        });
        let time_ms = earlier.unwrap_or(self.now_ms);
        self.record(Fact::ClockRead { step: flow, address, time_ms });
        earlier.is_some()
    }

    /// Finds an earlier reading. A fork that has called or waited no longer uses its source's.
    fn reusable_reading(&self, address: &str) -> Option<Reusable> {
        let fork = self.run.fork.as_ref().filter(|_| self.run.next_request == 1);
        self.run.reusable.get(address).or_else(|| fork?.result(address, crate::ROOT)).cloned()
    }
}
