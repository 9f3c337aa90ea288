//! Which attempts may stream their text.

use belay_protocol::delta::StreamPosition;

use super::Decider;
use crate::StepId;

impl Decider<'_> {
    /// Where the deltas of the attempt that has just started belong. It is None if the text may
    /// become a sensitive value, since nobody could mask that before it is known.
    pub(super) fn stream_position(&self, step: StepId) -> Option<StreamPosition> {
        let mut flows = self.run.lineage(step).filter_map(|id| self.run.steps[&id].as_flow());
        let may_become_secret = !self.plan.sensitive().is_empty()
            && (self.plan.may_mark_output(&self.call(step).first_agent)
                || flows.any(|flow| self.plan.may_mark_result(&flow.workflow, &flow.state)));
        (!may_become_secret).then_some(StreamPosition { step, seq: self.run.seq })
    }
}
