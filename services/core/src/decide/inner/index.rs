//! Finds an open inner step by its agent's id for it, without a search for each report.

use std::collections::HashMap;

use crate::{Run, StepId};

/// It lasts for one decision, and catches up with the steps that have opened since it was last asked.
#[derive(Default)]
pub(in crate::decide) struct StepIndex {
    by_call: HashMap<StepId, HashMap<String, StepId>>,
    /// The first step that it has not seen. A step's number is never used again.
    next: StepId,
}

impl StepIndex {
    pub fn find(&mut self, run: &Run, call: StepId, id: &str) -> Option<StepId> {
        for (number, step) in run.steps.range(self.next..) {
            if let Some((parent, link)) = step.parent.zip(step.link()) {
                self.by_call.entry(parent).or_default().insert(link.id.clone(), *number);
            }
        }
        self.next = run.next_step;
        self.by_call.get(&call)?.get(id).copied().filter(|step| run.steps.contains_key(step))
    }
}
