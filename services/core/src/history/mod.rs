//! What a run's events say to a person who looks into it afterwards.
//!
//! Invariant: whatever leaves this module is masked with every secret of the whole history, also
//! those that were noted only later.

mod changes;
mod conversations;
mod diff;
pub(crate) mod entry;
mod outcomes;
mod steps;
mod story;
pub(crate) mod timeline;

use std::collections::HashMap;
use std::sync::OnceLock;

use belay_spec::Plan;
use serde_json::Value;

use crate::secrets::Provenance;
use crate::{Event, Fact, Run, Secrets, StepId};

pub(crate) use changes::changes;
pub use diff::{Diff, Difference};
pub use outcomes::AttemptSummary;

/// All the events of one run, from its first.
pub struct History<'a> {
    pub(crate) events: &'a [Event],
    /// The run's own. Without it, versions and prompts are not known.
    pub(crate) plan: Option<&'a Plan>,
    pub(crate) secrets: Secrets,
    keys: OnceLock<HashMap<StepId, String>>,
}

impl<'a> History<'a> {
    pub fn new(events: &'a [Event], plan: Option<&'a Plan>) -> Self {
        let mut secrets = Secrets::default();
        for event in events {
            match &event.fact {
                Fact::SecretsNoted { values } => secrets.add(values),
                Fact::SecretsTraced { holders, coincidences } => {
                    secrets.add_provenance(&Provenance::of(holders, coincidences));
                }
                _ => {}
            }
        }
        Self { events, plan, secrets, keys: OnceLock::new() }
    }

    /// As [`Event::to_json`], and masked.
    pub fn event(&self, event: &Event) -> Value {
        self.masked(event.to_json())
    }

    fn masked(&self, mut record: Value) -> Value {
        self.secrets.mask_record(&mut record);
        record
    }

    /// The idempotency key that a step had.
    fn key(&self, step: StepId) -> Option<&String> {
        let keys = self.keys.get_or_init(|| {
            let mut run = None;
            let opened = self.events.iter().filter_map(|event| {
                Run::apply(&mut run, event).ok()?;
                let Fact::StepOpened { step, .. } = event.fact else { return None };
                Some((step, run.as_ref()?.key(step)))
            });
            opened.collect()
        });
        keys.get(&step)
    }

    fn run_id(&self) -> &str {
        self.events.first().map_or("", |event| &event.run_id)
    }

    pub(crate) fn version_of(&self, agent: &str) -> Option<&str> {
        self.plan?.version_of(agent)
    }
}
