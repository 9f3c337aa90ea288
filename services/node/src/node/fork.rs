//! Starting a run from an earlier one.

use std::sync::Arc;

use belay_core::{ForkRequest, RunLine, Start, Status};
use belay_orchestrator::Until;
use belay_protocol::{Json, MAX_VALUE_BYTES};

use super::Node;
use crate::error::Error;
use crate::views::Plans;

impl Node {
    pub async fn todays_plans(&self) -> Result<Plans, Error> {
        self.reload().await.map_err(|error| Error::Refused(format!("{error:#}")))?;
        Ok(self.project().catalog.plans.clone())
    }

    /// Any node has every run's history, so what the fork inherits goes with its start.
    pub async fn fork(
        self: &Arc<Self>,
        source: &str,
        request: &ForkRequest,
        by: String,
        until: Until,
    ) -> Result<RunLine, Error> {
        let views = self.views().await;
        let plans = self.todays_plans().await?;
        let workflow = views.run(source)?.workflow;
        self.workflow(&workflow)?;
        let today = plans.get(&workflow).ok_or_else(|| {
            Error::Unavailable("the project's files are changing; try again".to_owned())
        })?;
        let (fork, input) = views.fork(source, today, request, by)?;

        let limit = MAX_VALUE_BYTES;
        let run_id = Start::admit(&workflow, &input, Some(&request.id), limit, |_| String::new())
            .map_err(|error| Error::Refused(error.message))?;
        let bytes = Json::of(&fork).text().len() + input.text().len();
        if bytes > limit {
            return Err(Error::Refused(format!(
                "the fork would inherit {bytes} bytes, and the limit is {limit}; \
                 name an early state with --from"
            )));
        }
        let start = Start::new(today.hash().to_owned(), input, format!("a fork of {source}"));
        match self.begin(run_id, Start { fork: Some(Arc::new(fork)), ..start }, until).await? {
            RunLine { status: Status::Rejected, error: Some(error), .. } => {
                Err(Error::Refused(error.message))
            }
            line => Ok(line),
        }
    }
}
