//! What a run's events say to a person who looks into it afterwards.
//!
//! Invariant: whatever leaves this module is masked with every secret of the whole history, also
//! those that were noted only later.

mod changes;
mod code;
mod conversations;
mod diff;
mod effects;
pub(crate) mod entry;
mod error;
mod events;
mod forecast;
mod mask;
mod outcomes;
mod remarks;
mod step_view;
mod steps;
mod story;
mod threads;
pub(crate) mod timeline;

use std::collections::HashMap;
use std::sync::OnceLock;

use belay_spec::Plan;

use crate::secrets::Provenance;
use crate::{Event, Fact, Run, Secrets, StepId};
use mask::Mask;

pub(crate) use changes::changes;
pub use code::CodeUsed;
pub use diff::{Diff, Difference};
pub use effects::RemainingEffect;
pub use error::HistoryError;
pub use events::EventView;
pub use forecast::{Assumption, EffectForecast, ForecastError};
pub use outcomes::AttemptSummary;
pub use remarks::{Remark, RemarkKind};
pub use step_view::{ActionName, AttemptOutcome, AttemptView, RequestRecord, StepStatus, StepView};
pub use steps::{ExportedStep, ExpressionContext, RunAtEvent, StepTree, Visit};
pub use story::{Story, StoryRequest, StoryStep, StorySteps};
pub use threads::{MessageKind, ThreadMessage, ThreadUse, thread_messages};

/// All the events of one run, from its first.
pub struct History<'a> {
    pub(crate) events: &'a [Event],
    /// The run's own plan. Without it, versions and prompts are not known.
    pub(crate) plan: Option<&'a Plan>,
    /// Every sensitive value that the run has had.
    pub secrets: Secrets,
    /// Whether the run has a fork other than its redo, which its own events do not show.
    pub is_forked: bool,
    keys: OnceLock<HashMap<StepId, String>>,
}

impl<'a> History<'a> {
    /// Collects the secrets of all the events, so that each view can mask them.
    pub fn new(events: &'a [Event], plan: Option<&'a Plan>) -> Self {
        let mut secrets = Secrets::default();
        for event in events {
            match &event.fact {
                Fact::SecretsNoted { values } => secrets.add(values),
                Fact::SecretsTraced { holders, coincidences } => {
                    secrets.add_provenance(&Provenance::of(
                        holders.as_slice(),
                        coincidences.as_slice(),
                    ));
                }
                _ => {}
            }
        }
        Self { events, plan, secrets, is_forked: false, keys: OnceLock::new() }
    }

    /// Masks an event or a view. A run without secrets is shown whole, with its hashes.
    fn masked<T: Mask>(&self, mut value: T) -> T {
        if !self.secrets.is_empty() {
            value.mask(&self.secrets);
        }
        value
    }

    /// Returns the idempotency key that a step had.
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

    pub(crate) fn run_id(&self) -> &str {
        self.events.first().map_or("", |event| &event.run_id)
    }

    pub(crate) fn version_of(&self, agent: &str) -> Option<&str> {
        self.plan?.version_of(agent)
    }
}
