//! Pauses and resumes workflows and agents.

use belay_core::order::{OrderCommand, Pause, PauseKind};
use belay_orchestrator::{Until, now_ms};
use belay_protocol::text::shorten;
use belay_spec::suggest::choose_among;
use futures_util::future::try_join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Node;
use crate::error::Error;

const MAX_TEXT_BYTES: usize = 1024;

/// A pause or a resumption that is durable.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PauseResult {
    #[serde(flatten)]
    pub pause: Pause,
    /// Whether every partition obeys it already. If not, each does once an orchestrator reads it.
    pub is_in_effect: bool,
}

impl Node {
    /// Tells every partition of a pause or a resumption. This node sets its time.
    pub async fn set_pause(&self, pause: Pause) -> Result<PauseResult, Error> {
        let known = self.views().await.pauses()?;
        let earlier = known.iter().find(|it| it.row_key() == pause.row_key());
        // What was once paused may have left the project, and still have runs.
        if earlier.is_none() {
            self.require_in_project(pause.kind, &pause.name)?;
        }
        let pause = Pause {
            by: shorten(pause.by, MAX_TEXT_BYTES),
            reason: pause.reason.map(|reason| shorten(reason, MAX_TEXT_BYTES)),
            at_ms: now_ms().max(earlier.map_or(0, |it| it.at_ms + 1)),
            ..pause
        };
        let addresses = self.backend.partition_addresses();
        let sent = (addresses.iter())
            .map(|id| self.send(id, OrderCommand::Pause(pause.clone()).into(), Until::Durable));
        // An owner answers that the address is no run. Only a timeout gives a line.
        let is_in_effect = try_join_all(sent).await?.iter().all(Result::is_err);
        let Pause { name, is_paused, by, .. } = &pause;
        tracing::info!(kind = pause.kind.name(), name, is_paused, by, "a pause was set");
        Ok(PauseResult { pause, is_in_effect })
    }

    fn require_in_project(&self, kind: PauseKind, name: &str) -> Result<(), Error> {
        let catalog = &self.project().catalog;
        match kind {
            PauseKind::Workflow => Ok(catalog.plan(name).map(drop)?),
            PauseKind::Agent if catalog.contracts.contains_key(name) => Ok(()),
            PauseKind::Agent => {
                let choices = choose_among(name, catalog.contracts.keys().map(String::as_str));
                Err(Error::NotFound(format!("there is no agent `{name}`; {choices}")))
            }
        }
    }
}
