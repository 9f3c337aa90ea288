//! Pausing, resuming and listing queues, wherever the runs are.

use anyhow::Result;
use belay_core::order::Pause;
use belay_node::{Pace, PauseResult};
use serde_json::json;

use super::{Access, ApiRequest, Client};

impl Client {
    /// Pauses or resumes a workflow or an agent.
    pub async fn set_pause(&self, pause: &Pause) -> Result<PauseResult> {
        self.attempt(|access| async move {
            let Access::Remote(remote) = &*access else {
                return Ok(access.owner()?.node.set_pause(pause.clone()).await?);
            };
            let folder = format!("{}s", pause.kind.name());
            let action = if pause.is_paused { "pause" } else { "resume" };
            let request =
                ApiRequest::post(&[&folder, &pause.name, action]).query(&[("by", &pause.by)]);
            remote.send(request.json(&json!({"reason": pause.reason})), true).await
        })
        .await
    }

    /// Lists the pauses and the queues. It has the rate limits only if another process answers.
    pub async fn pace(&self) -> Result<Pace> {
        self.read(|| ApiRequest::get(&["pace"]), |views| views.pace([])).await
    }
}
