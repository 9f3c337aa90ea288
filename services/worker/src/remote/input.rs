//! A remote process's standard input, which its worker fetches piece by piece.

use std::collections::VecDeque;

use belay_protocol::Attempt;
use tokio::sync::mpsc;

use super::RemoteError;
use crate::process::{Calls, ProcessContext, ProcessEvent};

/// A piece must cross a slow link well within a lease.
const PIECE_BYTES: usize = 256 << 10;

/// The lines for one process. Bytes are kept until the worker asks for those after them, so a
/// response that is lost can be sent again.
pub(super) struct Input {
    /// No byte of these has left the node.
    queued: mpsc::UnboundedReceiver<Calls>,
    offered: VecDeque<u8>,
    /// The place of the first byte of `offered` in the stream.
    offset: u64,
}

impl Input {
    pub fn new(queued: mpsc::UnboundedReceiver<Calls>) -> Self {
        Self { queued, offered: VecDeque::new(), offset: 0 }
    }

    /// Forgets the bytes before `offset`, which the worker has.
    pub fn acknowledge(&mut self, offset: u64) -> Result<(), RemoteError> {
        let count = offset.checked_sub(self.offset).filter(|it| *it <= self.offered.len() as u64);
        self.offered.drain(..count.ok_or(RemoteError::WrongOffset(self.offset))? as usize);
        self.offered.shrink_to(PIECE_BYTES.max(2 * self.offered.len()));
        self.offset = offset;
        Ok(())
    }

    /// Waits for the next piece, or returns None once the pool has closed the input. Dropping the
    /// future loses nothing.
    pub async fn next_piece(&mut self, context: &ProcessContext) -> Option<Vec<u8>> {
        while self.offered.is_empty()
            || (self.offered.len() < PIECE_BYTES && !self.queued.is_empty())
        {
            let Calls { lines, attempts } = self.queued.recv().await?;
            // On Kafka, this node may have lost its own lease on a task while that was queued.
            if context.start_deadlines.as_ref().is_none_or(|deadlines| deadlines.allow(&attempts)) {
                self.offered.extend(lines);
            } else {
                let context = context.clone();
                tokio::spawn(async move { context.report(ProcessEvent::Unsent(attempts)).await });
            }
        }
        Some(self.offered.iter().take(PIECE_BYTES).copied().collect())
    }

    /// Ends the input, and returns the attempts that the worker was never offered.
    pub fn close(&mut self) -> Vec<Attempt> {
        self.queued.close();
        std::iter::from_fn(|| self.queued.try_recv().ok()).flat_map(|it| it.attempts).collect()
    }
}
