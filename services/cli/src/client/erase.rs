//! Erasing a subject, wherever its runs are.

use anyhow::Result;
use belay_core::erasure::{Erasure, subject_hash};
use belay_node::{Page, Pagination, RunView};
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

    /// Lists one page of the runs that an erasure would take.
    pub async fn runs_to_erase(
        &self,
        subject: &str,
        pagination: &Pagination,
    ) -> Result<Page<RunView, String>> {
        let body = json!({"subject": subject});
        let call = || ApiRequest::post(&["erasures", "preview"]).query(pagination).json(&body);
        self.read(call, |views| views.runs_to_erase(&subject_hash(subject), pagination)).await
    }

    /// Lists the erasures, latest first.
    pub async fn erasures(&self) -> Result<Vec<Erasure>> {
        self.read(|| ApiRequest::get(&["erasures"]), |views| views.erasures()).await
    }
}
