//! Sending one command to many runs, wherever they are.

use anyhow::Result;
use belay_core::Command;
use belay_node::{BulkLine, Page, Selection};
use belay_orchestrator::Until;

use super::remote::command_request;
use super::{Access, Client};

impl Client {
    /// Sends a command to one page of runs. It must have a key, since it may be sent again.
    pub async fn command_many(
        &self,
        selection: &Selection,
        command: &Command,
        until: Until,
    ) -> Result<Page<BulkLine, String>> {
        let Selection { filter, pagination, options } = selection;
        self.attempt(|access| async move {
            match &*access {
                Access::Remote(remote) => {
                    let request = command_request(&[], command, until)?;
                    remote.send(request.query(filter).query(pagination).query(options), true).await
                }
                Access::Own(owner) => {
                    Ok(owner.node.command_many(selection, command, until).await?)
                }
                Access::Snapshot(views) => Ok(views.preview(selection, command)?),
            }
        })
        .await
    }
}
