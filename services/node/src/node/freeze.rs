//! The node's part in a backup.

use belay_orchestrator::now_ms;

use super::Node;
use crate::error::Error;

const FROZEN: &str = "frozen-";
const LONGEST_BACKUP_MS: i64 = 12 * 3_600_000;

impl Node {
    /// Leaves a copy of the store in the data folder, for `belay backup` to take. Returns its name.
    pub async fn freeze(&self) -> Result<String, Error> {
        let data = self.scratch_space.lock().await;
        // A backup that was killed may have left its copy behind.
        for old in data.read_dir().into_iter().flatten().flatten() {
            let made_ms =
                old.file_name().to_str().and_then(|name| name.strip_prefix(FROZEN)?.parse().ok());
            if made_ms.is_some_and(|made_ms: i64| made_ms < now_ms() - LONGEST_BACKUP_MS) {
                let _ = std::fs::remove_dir_all(old.path());
            }
        }
        let name = format!("{FROZEN}{}", now_ms());
        tokio::task::block_in_place(|| self.store().own().freeze(&data.join(&name)))?;
        Ok(name)
    }
}
