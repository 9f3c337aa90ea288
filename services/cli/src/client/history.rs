//! Listing runs, looking into them and forking them, wherever they are.

use anyhow::{Context, Result};
use belay_core::ForkRequest;
use belay_core::history::{Diff, RunAtEvent, Visit};
use belay_node::{
    CommandResult, ExportOptions, ListOptions, Page, Pagination, Plans, ReplayResult, RunView,
    ScanPage,
};
use belay_orchestrator::Until;
use belay_protocol::Json;
use belay_store::Filter;

use super::{Access, ApiRequest, Client};

impl Client {
    /// Lists one page of the runs that match.
    pub async fn runs(
        &self,
        filter: &Filter,
        pagination: &Pagination,
        options: &ListOptions,
    ) -> Result<Page<RunView, String>> {
        let call = || ApiRequest::get(&["runs"]).query(filter).query(pagination).query(options);
        self.read(call, |views| views.runs(filter, pagination, options)).await
    }

    /// Like [`Self::runs`], but goes on without the partitions that no node answers for.
    pub async fn available_runs(
        &self,
        filter: &Filter,
        pagination: &Pagination,
        options: &ListOptions,
    ) -> Result<belay_node::RunPage> {
        let list = || ApiRequest::get(&["runs"]).query(filter).query(pagination).query(options);
        let call = || list().query(&[("partial", true)]);
        self.read(call, |views| views.available_runs(filter, pagination, options)).await
    }

    /// Shows the latest visits to a state, or only one of them.
    pub async fn visits(
        &self,
        run_id: &str,
        state: &str,
        visit: Option<u32>,
    ) -> Result<Vec<Visit>> {
        let call = || ApiRequest::get(&["runs", run_id, "steps", state]).query(&[("visit", visit)]);
        self.read(call, |views| views.visits(run_id, state, visit)).await
    }

    /// Shows a run as it stood after an event.
    pub async fn at(&self, run_id: &str, seq: i64) -> Result<RunAtEvent> {
        let call = || ApiRequest::get(&["runs", run_id, "events", &seq.to_string()]);
        self.read(call, |views| views.at(run_id, seq)).await
    }

    /// Finds where two runs differ.
    pub async fn diff(&self, a: &str, b: &str) -> Result<Diff> {
        self.read(|| ApiRequest::get(&["runs", a, "diff", b]), |views| views.diff(a, b)).await
    }

    /// Exports one run, or one page of runs.
    pub async fn export(
        &self,
        run: Option<&str>,
        filter: &Filter,
        pagination: &Pagination,
        options: &ExportOptions,
    ) -> Result<ScanPage<Json>> {
        let call = || {
            ApiRequest::get(&["export"])
                .query(&[("run", run)])
                .query(filter)
                .query(pagination)
                .query(options)
        };
        self.read(call, |views| views.export(run, filter, pagination, options)).await
    }

    /// Replays one run, or one page of runs. `plans` is empty for `--server`, which goes by its own
    /// files.
    pub async fn replay(
        &self,
        run: Option<&str>,
        filter: &Filter,
        pagination: &Pagination,
        plans: &Plans,
    ) -> Result<ScanPage<ReplayResult>> {
        let definitions: Vec<_> = plans.values().map(|plan| plan.definition()).collect();
        let call = || {
            ApiRequest::post(&["replay"])
                .query(&[("run", run)])
                .query(filter)
                .query(pagination)
                .json(&definitions)
        };
        self.read(call, |views| views.replay(run, filter, pagination, plans)).await
    }

    /// Starts a fork, and returns once it is at rest. Asking again gives the same run.
    pub async fn fork(
        &self,
        run_id: &str,
        request: &ForkRequest,
        by: &str,
    ) -> Result<CommandResult> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => {
                    let call = ApiRequest::post(&["runs", run_id, "fork"]);
                    remote
                        .send(call.query(&[("wait", "true"), ("by", by)]).json(request), true)
                        .await
                }
                local => {
                    let node =
                        &local.owner().with_context(|| format!("there is no run `{run_id}`"))?.node;
                    Ok(node.fork(run_id, request, by.to_owned(), Until::AtRest).await?)
                }
            }
        })
        .await
    }
}
