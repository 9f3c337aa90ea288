//! Previewing a redo and steering its jobs, wherever the runs are.

use anyhow::Result;
use belay_core::RedoPreview;
use belay_core::redo::CodeHashes;
use belay_node::{NewRedo, Pagination, Plans, RedoJob, RedoResult, RedoSelection, ScanPage};

use super::{Access, ApiRequest, Client};

impl Client {
    /// Previews the redo of one page of runs. A process that has the runs goes by its own files, as
    /// its job would, and not by `plans` and `code`.
    pub async fn preview_redo(
        &self,
        selection: &RedoSelection,
        pagination: &Pagination,
        plans: &Plans,
        code: &CodeHashes,
    ) -> Result<ScanPage<RedoPreview>> {
        let call = || choosing(ApiRequest::get(&["redo", "preview"]), selection).query(pagination);
        self.read(call, |views| views.preview_redo(selection, pagination, plans, code)).await
    }

    /// Starts a job. It must have a key, since it may be sent again.
    pub async fn start_redo(&self, new: &NewRedo) -> Result<RedoResult> {
        self.attempt(|access| async move {
            let Access::Remote(remote) = &*access else {
                return Ok(access.owner()?.node.start_redo(new.clone()).await?);
            };
            let more =
                [("times", new.times.as_ref()), ("key", new.key.as_ref()), ("by", Some(&new.by))];
            let request = choosing(ApiRequest::post(&["redo", "jobs"]), &new.selection);
            remote.send(request.query(&new.pagination).query(&more), true).await
        })
        .await
    }

    /// Resumes a job, or stops it.
    pub async fn set_redo_running(
        &self,
        id: &str,
        is_running: bool,
        by: &str,
    ) -> Result<RedoResult> {
        self.attempt(|access| async move {
            let Access::Remote(remote) = &*access else {
                let node = &access.owner()?.node;
                return Ok(node.set_redo_running(id, is_running, by.to_owned()).await?);
            };
            let action = if is_running { "resume" } else { "stop" };
            let request = ApiRequest::post(&["redo", "jobs", id, action]);
            remote.send(request.query(&[("by", by)]), true).await
        })
        .await
    }

    /// Describes a job that this command follows.
    pub async fn redo_job(&self, id: &str) -> Result<RedoJob> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => {
                    remote.send(ApiRequest::get(&["redo", "jobs", id]), true).await
                }
                local => Ok(local.owner()?.node.redo_job(id).await?),
            }
        })
        .await
    }

    /// Lists the jobs, newest first.
    pub async fn redo_jobs(&self) -> Result<Vec<RedoJob>> {
        self.read(|| ApiRequest::get(&["redo", "jobs"]), |views| views.redo_jobs()).await
    }
}

fn choosing(request: ApiRequest, selection: &RedoSelection) -> ApiRequest {
    let RedoSelection { filter, search, target } = selection;
    request.query(filter).query(target).query(&[("search", search)])
}
