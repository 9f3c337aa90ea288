//! What a run's events say to a person who looks into it afterwards.
//!
//! Invariant: whatever leaves this module is masked with every secret of the whole history, also
//! those that were noted only later.

mod changes;
pub(crate) mod chronicle;
mod conversations;
mod diff;
pub(crate) mod entry;
mod outcomes;
mod steps;
mod story;

use serde_json::Value;

pub(crate) use changes::changes;
pub use diff::{Diff, Difference};
pub use outcomes::Outcome;

use crate::{Event, Fact, Plan, Secrets};

/// All the events of one run, from its first.
pub struct History<'a> {
    pub(crate) events: &'a [Event],
    /// The run's own. Without it, versions and prompts are not known.
    pub(crate) plan: Option<&'a Plan>,
    pub(crate) secrets: Secrets,
}

impl<'a> History<'a> {
    pub fn new(events: &'a [Event], plan: Option<&'a Plan>) -> Self {
        let mut secrets = Secrets::default();
        for event in events {
            if let Fact::SecretsNoted { values } = &event.fact {
                secrets.add(values);
            }
        }
        Self { events, plan, secrets }
    }

    /// As [`Event::to_json`], and masked.
    pub fn event(&self, event: &Event) -> Value {
        self.masked(event.to_json())
    }

    fn masked(&self, mut record: Value) -> Value {
        self.secrets.mask_record(&mut record);
        record
    }

    fn run_id(&self) -> &str {
        self.events.first().map_or("", |event| &event.run_id)
    }

    pub(crate) fn version_of(&self, agent: &str) -> Option<&str> {
        self.plan?.version_of(agent)
    }
}
