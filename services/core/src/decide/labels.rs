//! Keeps a run's labels equal to what their expressions give.

use belay_protocol::text::shorten;

use super::Decider;
use super::place::scope_of;
use crate::{Fact, ROOT};

const MAX_LABEL_BYTES: usize = 256;

impl Decider<'_> {
    /// An expression that fails has no value yet, as when it reads a step that is still to come.
    pub(super) fn update_labels(&mut self) {
        let plan = self.plan;
        let labels = &plan.root().labels;
        if labels.is_empty() || self.run.has_ended() || self.decision.events.is_empty() {
            return;
        }
        for (name, template) in labels {
            let value = template.text_unless_null(&scope_of(self.run, ROOT)).ok().flatten();
            let value = value.map(|text| {
                shorten(self.run.secrets.mask_text(&text).into_owned(), MAX_LABEL_BYTES)
            });
            if self.run.labels.get(name) != value.as_ref() {
                self.record(Fact::LabelSet { name: name.clone(), value });
            }
        }
    }
}
