//! Reading and changing the rows that nodes keep in the log for each other.

use belay_core::Refusal;
use belay_core::order::OrderCommand;
use belay_core::shared_row::{RowChange, SHARED_ROWS, SharedRow};
use belay_orchestrator::Until;
use belay_protocol::Json;
use serde::Serialize;

use super::Node;
use crate::error::Error;

/// What became of a change to a shared row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Made,
    /// The row had another version.
    Overtaken,
    /// It is in the log, and no orchestrator has read it yet.
    Queued,
}

/// Returns the key of a row of one kind. With an empty id, it is the prefix of them all.
pub(super) fn key_of(kind: &str, id: &str) -> String {
    format!("{SHARED_ROWS}{kind}/{id}")
}

impl Node {
    /// Writes a row in place of the version that `row` names. A value of `None` deletes it.
    pub(super) async fn change_row(
        &self,
        key: &str,
        row: SharedRow<Option<impl Serialize>>,
    ) -> Result<Change, Error> {
        let change = RowChange { replaces: row.version, value: Json::of(&row.value) };
        // An owner answers that the key is no run. Only a timeout gives a line.
        Ok(match self.send(key, OrderCommand::Row(change).into(), Until::Durable).await? {
            Err(Refusal::NoSuchRun(_)) => Change::Made,
            Err(_) => Change::Overtaken,
            Ok(_) => Change::Queued,
        })
    }
}
