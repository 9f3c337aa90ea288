//! Sessions with an MCP server. A session is a process of the pool that serves one run only.
//!
//! Invariant: a process that has served one run never serves another, so no state of the server's
//! passes between runs.

use std::collections::VecDeque;
use std::time::Duration;

use belay_protocol::Task;
use tokio::time::Instant;

/// A session is closed after this long without a call, in case its run's end was not heard of.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// While other runs wait for a session, one is closed after this long without a call.
const CONTENDED_IDLE_TIMEOUT: Duration = Duration::from_secs(2 * 60);

/// The tie between a process and its run.
pub(super) struct Session {
    pub run_id: String,
    /// The run's tasks that wait for room in the process. They bypass the backlog, whose first task
    /// may be waiting for this very session to end.
    pub waiting: VecDeque<Task>,
    /// When the process last had a call.
    pub used_at: Instant,
    /// The run waits for a person or a signal, which may take days.
    pub is_run_waiting: bool,
}

impl Session {
    pub fn new(run_id: String, waiting: VecDeque<Task>, now: Instant) -> Self {
        Self { run_id, waiting, used_at: now, is_run_waiting: false }
    }

    /// When the session is to be closed if it gets no call. `is_contended` says that another run
    /// waits for its place.
    pub fn expires_at(&self, is_contended: bool) -> Instant {
        match (is_contended, self.is_run_waiting) {
            (true, true) => self.used_at,
            (true, false) => self.used_at + CONTENDED_IDLE_TIMEOUT,
            (false, _) => self.used_at + IDLE_TIMEOUT,
        }
    }
}
