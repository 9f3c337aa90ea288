//! Sends a reply with a large output by way of the chunks that its run has on the brokers already.

use std::sync::Arc;

use tokio::task::block_in_place;

use super::Peers;
use super::message::{Address, Message, Reply};
use crate::values::MIN_SHARED_BYTES;

impl Peers {
    pub(super) async fn send_reply(&self, to: &Address, run_id: &str, reply: Box<Reply>) {
        let line = reply.outcome.iter().flatten().next();
        let is_large = line.is_some_and(|line| line.output.text().len() >= MIN_SHARED_BYTES);
        let share = || self.cluster.share_values(run_id, &serde_json::to_vec(&reply).ok()?).ok()?;
        match is_large.then(|| block_in_place(share)).flatten() {
            Some(list) => self.send(to, &Message::LargeReply, &list).await,
            None => self.send(to, &Message::Reply(reply), &[]).await,
        }
    }

    /// Reading the chunks must not delay the statuses. A reply that cannot be read is asked for again.
    pub(super) fn take_large_reply(self: &Arc<Self>, list: Vec<u8>) {
        let peers = self.clone();
        self.runtime.spawn_blocking(move || {
            let whole = peers.cluster.with_values(list).ok()??;
            serde_json::from_slice(&whole).ok().map(|reply| peers.take_reply(reply))
        });
    }
}
