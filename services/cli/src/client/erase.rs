//! Erasing a subject, wherever its runs are.

use anyhow::Result;
use belay_core::erasure::Erasure;
use serde_json::json;

use super::transport::ApiRequest;
use super::{Access, Client};

impl Client {
    /// Erases a subject, and returns once that is done or held up.
    pub async fn erase(&self, subject: &str, by: &str) -> Result<Erasure> {
        self.attempt(|access| async move {
            let Access::Remote(remote) = &*access else {
                return Ok(access.owner()?.node.erase(subject, by.to_owned()).await?);
            };
            let request = ApiRequest::post(&["erasures"]).query(&[("by", by)]);
            remote.send(request.json(&json!({"subject": subject})), true).await
        })
        .await
    }

    /// Lists the erasures, latest first.
    pub async fn erasures(&self) -> Result<Vec<Erasure>> {
        self.read(|| ApiRequest::get(&["erasures"]), |views| views.erasures()).await
    }
}
