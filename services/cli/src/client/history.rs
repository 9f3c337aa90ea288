//! Listing runs, looking into them and forking them, wherever they are.

use anyhow::{Context, Result};
use belay_core::history::{Diff, RunAtEvent, Visit};
use belay_core::{ForkRequest, RunLine};
use belay_node::{Export, Listed, Page, Plans, Range, Replayed, RunView, Sweep};
use belay_orchestrator::Until;
use belay_protocol::Json;
use belay_store::Filter;

use super::{Access, Call, Client};

impl Client {
    pub async fn runs(
        &self,
        filter: &Filter,
        range: &Range,
        how: &Listed,
    ) -> Result<Page<RunView, String>> {
        let call = || Call::get(&["runs"]).query(filter).query(range).query(how);
        self.read(call, |views| views.runs(filter, range, how)).await
    }

    pub async fn visits(
        &self,
        run_id: &str,
        state: &str,
        visit: Option<u32>,
    ) -> Result<Vec<Visit>> {
        let call = || Call::get(&["runs", run_id, "steps", state]).query(&[("visit", visit)]);
        self.read(call, |views| views.visits(run_id, state, visit)).await
    }

    pub async fn at(&self, run_id: &str, seq: i64) -> Result<RunAtEvent> {
        let call = || Call::get(&["runs", run_id, "events", &seq.to_string()]);
        self.read(call, |views| views.at(run_id, seq)).await
    }

    pub async fn diff(&self, a: &str, b: &str) -> Result<Diff> {
        self.read(|| Call::get(&["runs", a, "diff", b]), |views| views.diff(a, b)).await
    }

    pub async fn export(
        &self,
        filter: &Filter,
        range: &Range,
        what: &Export,
    ) -> Result<Sweep<Json>> {
        let call = || Call::get(&["export"]).query(filter).query(range).query(what);
        self.read(call, |views| views.export(filter, range, what)).await
    }

    /// `today` is empty for `--server`, which goes by its own files.
    pub async fn replay(
        &self,
        filter: &Filter,
        range: &Range,
        today: &Plans,
    ) -> Result<Sweep<Replayed>> {
        let definitions: Vec<_> = today.values().map(|plan| plan.definition()).collect();
        let call = || Call::post(&["replay"]).query(filter).query(range).json(&definitions);
        self.read(call, |views| views.replay(filter, range, today)).await
    }

    /// Returns once the fork is at rest. Asking again gives the same run.
    pub async fn fork(&self, run_id: &str, request: &ForkRequest, by: &str) -> Result<RunLine> {
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => {
                    let call = Call::post(&["runs", run_id, "fork"]);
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
