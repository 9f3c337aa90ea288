//! Has a run's history written to a shared log again, a page in each commit.

use anyhow::Result;
use belay_core::{Command, Refusal};
use belay_store::StoreError;

use super::Engine;
use crate::{Envelope, Outgoing, Reply};

impl Engine {
    /// The caller is answered with the last page.
    pub(super) fn carry(
        &mut self,
        run_id: String,
        (from_seq, before): (i64, i64),
        reply_to: Option<String>,
    ) -> Result<()> {
        let mut refusal = None;
        if self.lacks_history()? {
            refusal = Some(Refusal::NotAllowed(StoreError::HistoryPending(run_id).to_string()));
        } else if let Some(from_seq) = self.buffer.carry(&run_id, from_seq, before)? {
            let next = Envelope::new(run_id, Command::Carry { from_seq, before });
            self.forward(Envelope { reply_to, ..next });
            return Ok(());
        }
        self.outgoing.extend(reply_to.map(|token| Outgoing::Reply(Reply { token, refusal })));
        Ok(())
    }
}
