//! Gives `belay run` and `belay export` each report as it stands after its reviews.

use std::cell::OnceCell;

use anyhow::Result;
use belay_cli::{Client, Global, Reviser};
use belay_node::{ListOptions, Pagination};
use belay_protocol::Json;
use belay_store::Filter;
use belay_triage::History;
use futures_util::future::LocalBoxFuture;

use super::commands::first_input;
use super::review::CORRECT;
use super::{Ticket, WORKFLOW};
use crate::cases;

/// The reviews of one command's reports. Nothing is read until a report is printed.
pub struct Reviews {
    global: Global,
    has_any: tokio::sync::OnceCell<bool>,
    history: OnceCell<History>,
}

impl Reviews {
    /// Reads nothing yet.
    pub fn new(global: &Global) -> Self {
        Self { global: global.clone(), has_any: Default::default(), history: OnceCell::new() }
    }

    async fn revised(&self, client: &Client, run_id: &str, output: &Json) -> Result<Option<Json>> {
        let is_ticket = run_id.split_once(':').is_some_and(|(workflow, _)| workflow == WORKFLOW);
        // A plant without a review is spared the reading of its whole history.
        if !is_ticket
            || !*self.has_any.get_or_try_init(|| has_any_review(client)).await?
            || output.value().get("recommendation").is_none()
        {
            return Ok(None);
        }
        if self.global.server.is_some() {
            let report: Json = client.get(&["maintenance", "tickets", run_id, "report"]).await?;
            return Ok(report.value().get("reviews").is_some().then_some(report));
        }
        let history = match self.history.get() {
            Some(history) => history,
            None => cases::history(&self.global).map(|it| self.history.get_or_init(|| it))?,
        };
        let run = client.run(run_id).await?;
        let ticket = Ticket::of(&run, &first_input(client, run_id).await?, history);
        Ok(ticket.and_then(|it| history.revised_report(&it.key, output.value())).map(Json::from))
    }
}

impl Reviser for Reviews {
    fn revise<'a>(
        &'a self,
        client: &'a Client,
        run_id: &'a str,
        output: &'a Json,
    ) -> LocalBoxFuture<'a, Result<Option<Json>>> {
        Box::pin(self.revised(client, run_id, output))
    }
}

async fn has_any_review(client: &Client) -> Result<bool> {
    let filter = Filter { workflow: Some(CORRECT.to_owned()), ..Filter::default() };
    let first = Pagination { limit: Some(1), ..Pagination::default() };
    Ok(!client.runs(&filter, &first, &ListOptions::default()).await?.lines.is_empty())
}
