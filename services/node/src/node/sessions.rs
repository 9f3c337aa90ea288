//! The console's sessions that were ended before their time, which every node must refuse.

use belay_core::shared_row::SharedRow;
use belay_orchestrator::now_ms;
use belay_protocol::Millis;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::Node;
use super::shared_rows::key_of;
use crate::error::Error;

const KIND: &str = "ended-session";
/// A session is kept this long after it has expired, since nodes' clocks differ.
const MARGIN_MS: Millis = 3_600_000;

#[derive(Serialize, Deserialize)]
struct EndedSession {
    id: String,
    expires_at_ms: Millis,
}

impl Node {
    /// Records that a session is over, and forgets those that have expired anyway.
    pub async fn end_session(&self, id: &str, expires_at_ms: Millis) -> Result<(), Error> {
        let known = self.read(|views| views.shared_rows::<EndedSession>(&key_of(KIND, ""))).await?;
        let expired = known.into_iter().filter(|it| it.value.expires_at_ms + MARGIN_MS < now_ms());
        let deletions =
            expired.map(|it| (it.value.id, SharedRow { version: it.version, value: None }));
        let value = Some(EndedSession { id: id.to_owned(), expires_at_ms });
        let changes = deletions.chain([(id.to_owned(), SharedRow { version: 0, value })]);
        let sent =
            changes.map(|(id, row)| async move { self.change_row(&key_of(KIND, &id), row).await });
        try_join_all(sent).await.map(drop)
    }

    /// Whether a session was ended. It fails if that cannot be known now.
    pub async fn has_session_ended(&self, id: &str) -> Result<bool, Error> {
        if !self.is_ready() {
            return Err(Error::Unavailable("this node is catching up with the log".to_owned()));
        }
        Ok(self.store().row_of::<SharedRow<EndedSession>>(&key_of(KIND, id)).await?.is_some())
    }
}
