//! Waits for a run that stands in its key's queue.
//!
//! Such a run is at rest for as long as the run that holds the key is. Telling every run in a queue
//! of that would take time in proportion to the queue, so those who wait look for themselves.

use std::time::Duration;

use belay_core::order::KeyQueue;
use belay_core::{Command, RunLine};
use belay_orchestrator::{Envelope, Until};
use belay_store::StoreError;

use super::Node;
use crate::backend::Reply;
use crate::error::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Node {
    pub(super) async fn may_await_key(
        &self,
        run_id: &str,
        command: &Command,
    ) -> Result<bool, Error> {
        if !matches!(command, Command::Start(_)) {
            // The command is kept for its owner even while no node answers for the run.
            let Ok(store) = self.store().with_run_at_hand(run_id).await else { return Ok(true) };
            return Ok(store.local_run(run_id)?.is_some_and(|run| run.awaits_key()));
        }
        let workflow = run_id.split_once(':').map_or("", |(workflow, _)| workflow);
        Ok(self.project().catalog.plans.get(workflow).is_some_and(|plan| plan.root().key.is_some()))
    }

    /// Sends a command, and waits until its run or the holder of that run's key is at rest.
    pub(super) async fn send_behind_key(
        &self,
        run_id: &str,
        command: Command,
    ) -> Result<Reply, Error> {
        let send =
            |command, until| self.backend.send(Envelope::new(run_id.to_owned(), command), until);
        // A wake could overtake a start that no orchestrator has taken yet.
        let again =
            if matches!(command, Command::Start(_)) { command.clone() } else { Command::Wake };
        match send(command, Until::Durable).await? {
            Ok(line) if !line.is_at_rest() => tokio::select! {
                reply = send(again, Until::AtRest) => reply,
                line = self.until_blocked(run_id) => line.map(Ok),
            },
            reply => Ok(reply),
        }
    }

    async fn until_blocked(&self, run_id: &str) -> Result<RunLine, Error> {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
            let Ok(store) = self.store().with_run_at_hand(run_id).await else { continue };
            let Some(run) = store.local_run(run_id)? else { continue };
            let Some(key) = run.key_id().filter(|_| run.awaits_key()) else {
                return std::future::pending().await;
            };
            match self.is_holder_at_rest(key).await {
                Ok(true) => return Ok(run.line()),
                Ok(false) | Err(StoreError::Unavailable(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn is_holder_at_rest(&self, key: &str) -> Result<bool, StoreError> {
        let Some(KeyQueue { holder, .. }) = self.store().row_of(key).await? else {
            return Ok(false);
        };
        let holder = self.store().with_run_at_hand(&holder).await?.local_run(&holder)?;
        Ok(holder.is_some_and(|it| it.is_at_rest() && !it.has_ended()))
    }
}
