//! Reads the tasks whose content is in other topics, on threads of their own.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use belay_orchestrator::replica::records::read_versioned;
use belay_protocol::Task;
use tokio::runtime::Handle;

use crate::{Cluster, RETRY_PAUSE, is_fatal};

pub(super) struct TaskLoader {
    pub cluster: Cluster,
    runtime: Handle,
}

impl TaskLoader {
    pub fn new(cluster: &Cluster) -> Arc<Self> {
        Arc::new(Self { cluster: cluster.clone(), runtime: Handle::current() })
    }

    /// Tries until the task is read or the loader is dropped, and then unparks the calling thread.
    pub fn load(
        self: &Arc<Self>,
        record: Vec<u8>,
        location: String,
    ) -> Receiver<Result<Option<Task>>> {
        let (loaded, outcome) = channel();
        let cluster = self.cluster.clone();
        let loader = Arc::downgrade(self);
        let waiter = std::thread::current();
        self.runtime.spawn_blocking(move || {
            while loader.strong_count() > 0 {
                match read_task(&cluster, &record, || location.clone()) {
                    Err(error) if !is_fatal(&error) => {
                        tracing::warn!("the task at {location} is read again: {error:#}");
                        std::thread::sleep(RETRY_PAUSE);
                    }
                    task => {
                        let _ = loaded.send(task);
                        return waiter.unpark();
                    }
                }
            }
        });
        outcome
    }
}

fn read_task(
    cluster: &Cluster,
    record: &[u8],
    location: impl FnOnce() -> String,
) -> Result<Option<Task>> {
    // A task whose parts are gone is skipped as unreadable, and its owner sends it again.
    let whole = cluster.resolve_offloaded(record)?.unwrap_or_default();
    Ok(read_versioned(&whole, location)?)
}
