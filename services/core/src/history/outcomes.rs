//! How each attempt of a run ended.

use belay_protocol::{Millis, StepError};
use schemars::JsonSchema;
use serde::Serialize;

use super::timeline::Timeline;
use super::{AttemptOutcome, History};

/// One attempt that succeeded or failed, for the health of its agent.
#[derive(Serialize, JsonSchema)]
pub struct AttemptSummary {
    pub run_id: String,
    pub agent: String,
    pub at_ms: Millis,
    /// This includes the wait for a worker.
    pub duration_ms: Millis,
    pub error: Option<StepError>,
}

impl History<'_> {
    /// Returns the attempts that succeeded or failed. A stopped or lost one says nothing of its
    /// agent.
    pub fn outcomes(&self) -> Vec<AttemptSummary> {
        let attempts = Timeline::of(self.events).entries.into_iter().flat_map(|it| it.attempts);
        let answered = attempts.filter(|it| {
            matches!(it.outcome, Some(AttemptOutcome::Succeeded | AttemptOutcome::Failed))
        });
        let outcomes = answered.filter_map(|attempt| {
            Some(AttemptSummary {
                run_id: self.run_id().to_owned(),
                at_ms: attempt.ended_at_ms?,
                duration_ms: attempt.ended_at_ms? - attempt.started_at_ms,
                error: attempt.error.map(|error| self.secrets.mask_error(error)),
                agent: attempt.agent,
            })
        });
        outcomes.collect()
    }
}
