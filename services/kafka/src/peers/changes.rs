//! Brings the changes of the partitions that this process does not keep to those who watch here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_orchestrator::Changes;
use belay_orchestrator::cluster_store::Keepers;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Peers;
use super::message::Request;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A busy partition's changes gather for this long between two questions.
const BATCH_TIME: Duration = Duration::from_millis(50);

impl Peers {
    /// Follows each partition that is kept elsewhere, for as long as anyone watches.
    pub(super) async fn follow_changes(self: Arc<Self>, stop: CancellationToken) {
        let waiters = &self.config.waiters;
        let mut followers = BTreeMap::<u16, JoinHandle<_>>::new();
        let mut was_watched = false;
        loop {
            let _ = tokio::time::timeout(LOOK_EVERY, waiters.new_watcher()).await;
            let is_watched = waiters.is_watched();
            for partition in 0..self.partitions() {
                let is_needed = is_watched && !self.copy(partition).is_read();
                if is_needed == followers.contains_key(&partition) {
                    continue;
                }
                if let Some(follower) = followers.remove(&partition) {
                    follower.abort();
                } else {
                    let follower =
                        self.clone().follow_partition(partition, self.known_offset(partition));
                    let follower = stop.clone().run_until_cancelled_owned(follower);
                    followers.insert(partition, tokio::spawn(follower));
                }
                // The changes now come from another store, which may be a little further on.
                if was_watched {
                    waiters.announce(None);
                }
            }
            was_watched = is_watched;
        }
    }

    async fn follow_partition(self: Arc<Self>, partition: u16, mut after: i64) {
        let waiters = &self.config.waiters;
        loop {
            let answer =
                self.gather(vec![partition], Request::Changes { after }).await.answers.pop();
            let Some(answer) = answer else {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            };
            if let Ok(Some(Changes { updates, through })) = serde_json::from_slice(&answer) {
                after = through;
                match updates {
                    Some(updates) => updates.into_iter().for_each(|it| waiters.announce(Some(it))),
                    None => waiters.announce(None),
                }
                tokio::time::sleep(BATCH_TIME).await;
            }
        }
    }
}
